import tempfile
import uuid
from pathlib import Path

import pytest

from tests.support.in_process import InProcessServer
from tests.support.processes import Postgres, Server


@pytest.fixture(scope="session", autouse=True)
def own_measuring_locks(tmp_path_factory):
    """They lie in the temporary folder. With one for all, each worker's measurements would wait for the others'."""
    tmp_path_factory.getbasetemp()  # It stays where it is.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, pytest.MonkeyPatch.context() as patch:
        Path(folder).chmod(0o755)  # PostgreSQL runs as another user.
        patch.setenv("TMPDIR", folder)
        patch.setattr("tempfile.tempdir", folder)
        yield


@pytest.fixture(autouse=True)
def no_terminal_width(monkeypatch):
    """The CLI wraps its tables to COLUMNS, which readline sets to 80 for pytest's workers."""
    monkeypatch.delenv("COLUMNS", raising=False)


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as running:
        yield running


@pytest.fixture(scope="session")
def sqlite_server(tmp_path_factory):
    with InProcessServer(tmp_path_factory.mktemp("sqlite")) as running:
        yield running


@pytest.fixture(scope="session")
def postgres_server(tmp_path_factory, postgres):
    with InProcessServer(tmp_path_factory.mktemp("postgres"), database_url=postgres.new_database()) as running:
        yield running


@pytest.fixture(scope="session")
def process_server(tmp_path_factory):
    """`muster serve` itself, with its Dask worker."""
    with Server(tmp_path_factory.mktemp("process")) as running:
        yield running


@pytest.fixture(params=["sqlite", "postgres"])
def server(request):
    """A shared server in this process, with one worker, once on each database. Tests keep apart by using `name`."""
    return request.getfixturevalue(f"{request.param}_server")


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/test.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def name():
    return f"t{uuid.uuid4().hex[:10]}"
