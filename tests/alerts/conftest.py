import pytest

from tests.support.in_process import InProcessServer
from tests.support.receiver import Receiver


@pytest.fixture(autouse=True)
def quick_chores(monkeypatch):
    monkeypatch.setattr("app.server.LOOK_SECONDS", 0.03)
    monkeypatch.setattr("app.server.CHECK_SECONDS", 0.05)
    monkeypatch.setattr("app.server._MEMBERSHIP_POLL_SECONDS", 0.05)


@pytest.fixture
def new_server(tmp_path, database_url):
    """Makes replicas of one store, which no other test's events reach."""
    return lambda **settings: InProcessServer(tmp_path, **{"database_url": database_url, "workers": 0, **settings})


@pytest.fixture
def server(new_server):
    with new_server() as running:
        yield running


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running
