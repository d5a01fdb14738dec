import pytest

from app.client import Client
from app.errors import Invalid
from app.settings import Settings

KUBERNETES_LINK = "tcp://127.0.0.1:8470"


def test_the_variables_that_kubernetes_sets_for_a_service_are_ignored(monkeypatch, sqlite_server):
    for variable in ("MUSTER_PORT", "MUSTER_CLUSTER_PORT"):
        monkeypatch.setenv(variable, KUBERNETES_LINK)
    assert (Settings.load().port, Settings.load().cluster_port, Settings.load(port=9).port) == (8470, 0, 9)
    assert sqlite_server.cli("devices", port=KUBERNETES_LINK).returncode == 0


def test_any_other_bad_port_is_still_refused(monkeypatch):
    monkeypatch.setenv("MUSTER_PORT", "eighty")
    with pytest.raises(Invalid, match="MUSTER_PORT"):
        Settings.load()


def test_a_client_reads_no_setting_that_it_does_not_need(monkeypatch):
    monkeypatch.setenv("MUSTER_WORKERS", "many")
    monkeypatch.setenv("MUSTER_URL", "http://127.0.0.1:1")
    assert Client().url == "http://127.0.0.1:1"
    monkeypatch.setenv("MUSTER_PORT", "eighty")
    assert Client("http://127.0.0.1:2", "token").url == "http://127.0.0.1:2"
