"""Stores as people really set them up."""

import psycopg
import pytest
import sqlalchemy as sa
from fsspec.implementations.memory import MemoryFileSystem

from app.errors import Unavailable
from app.store.files import Files
from tests.support.documents import capabilities
from tests.support.in_process import InProcessServer


def test_postgresql_in_sql_ascii(postgres, tmp_path):
    url = sa.make_url(postgres.new_database()).set(drivername="postgresql")
    with psycopg.connect(url.render_as_string(hide_password=False), autocommit=True) as connection:
        connection.execute("CREATE DATABASE plain ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0")
    database_url = url.set(database="plain").render_as_string(hide_password=False)
    with InProcessServer(tmp_path, database_url=database_url) as server:
        server.add("board", capabilities(driverVersion="版本 1"), host="Büro")
        found = server.client.device("board")
        assert (found.host, found.driver_version) == ("Büro", "版本 1")


def test_an_object_stores_own_errors_are_outages(tmp_path, monkeypatch):
    class EndpointError(Exception):
        pass

    def fail(*_, **__):
        raise EndpointError("https://key:secret@store")

    files = Files(f"memory://{tmp_path.name}", tmp_path)
    for method in ("put_file", "get_file"):
        monkeypatch.setattr(MemoryFileSystem, method, fail)
    for call in (lambda: files.put(b"a"), lambda: files.get("0" * 64)):
        with pytest.raises(Unavailable, match=r"failed \(EndpointError\)"):
            call()
