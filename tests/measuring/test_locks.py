"""Measurements overlap unless they share something."""

import socket
from pathlib import Path
from types import SimpleNamespace

import pytest

from app.backends.interface import BackendConfig, Hardware
from app.backends.table import open_for_measuring
from app.measuring.locks import USING_THE_CORES, Locks, claims_of


@pytest.fixture(autouse=True)
def own_locks(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


def local(kind="CPU", bus=None):
    backend = open_for_measuring(BackendConfig("numpy"))
    backend.hardware = Hardware(kind, "Test", "1", pci_bus_id=bus)
    return claims_of(backend, None)


def remote(board, host=None, target="board"):
    link = SimpleNamespace(target=target) if board else None
    return claims_of(SimpleNamespace(hardware=None, is_local=False, link=link, board=board), host)


def is_taken_at_once(locks, claims):
    return next(locks.take(claims), "taken") == "taken"


THIS_MACHINE = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
CASES = {
    "two runtimes on the CPU": (local(), local(), False),
    "the CPU and its own GPU": (local(), local("GPU"), False),
    "the CPU and a card's driver": (local(), local("GPU", "0000:3b:00.0"), False),
    "two cards": (local("GPU", "0000:3b:00.0"), local("GPU", "0000:4c:00.0"), True),
    "two runtimes on one card": (local("GPU", "0000:3b:00.0"), local("GPU", "00000000:3B:00.0"), False),
    "two boards": (remote("a"), remote("b"), True),
    "a board and the CPU": (remote("a"), local(), True),
    "two ways to one board": (remote("a"), remote("a", target="alias"), False),
    "ssh to this machine": (remote(THIS_MACHINE), local(), False),
    "an emulator": (remote("a", target="emulator-5554"), local(), False),
    "two commands": (remote(None), remote(None), False),
    "a command that runs here": (remote(None, socket.gethostname()), local(), False),
    "commands for two boards": (remote(None, "left"), remote(None, "right"), True),
    "a command and ssh for one board": (remote(None, "left"), remote("a", "left"), False),
}


@pytest.mark.parametrize(("first", "second", "overlap"), CASES.values(), ids=CASES)
def test_only_what_is_shared_takes_turns(first, second, overlap):
    with Locks() as held, Locks() as wanted:
        assert is_taken_at_once(held, first)
        assert is_taken_at_once(wanted, second) == overlap
    with Locks() as wanted:
        assert is_taken_at_once(wanted, second)


def test_those_that_share_the_cores_cannot_starve_one_that_times_them():
    with Locks() as first, Locks() as timing, Locks() as later:
        assert is_taken_at_once(first, [USING_THE_CORES])
        waiting = timing.take(local())
        next(waiting)
        assert not is_taken_at_once(later, [USING_THE_CORES])
        first.close()
        assert list(waiting) == []
