"""Nothing that a guarded child starts outlives its parent."""

import contextlib
import os
import signal
import subprocess
import time
from functools import partial
from pathlib import Path

import psutil

from app.measuring.isolation import Limits, run_isolated
from tests.support.agents import relu_graph
from tests.support.processes import Server, eventually


def start_a_program():
    yield subprocess.Popen(["sleep", "60"]).pid
    time.sleep(60)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def measuring_process_of(parent):
    """Once it has been at work for a while."""
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in parent.children(recursive=True):
            is_child = "isolation" in str(process.cmdline()) and process.parent() != parent
            if is_child and process.cpu_times().user > 0.2:
                return process
    return None


def surroundings():
    yield os.environ.get("COLOUR"), Path.cwd(), os.getppid()


def test_each_child_starts_in_our_present_surroundings_even_after_its_nursery_died(tmp_path, monkeypatch):
    assert next(run_isolated(surroundings, Limits(60)))[0] is None
    monkeypatch.setenv("COLOUR", "green")
    monkeypatch.chdir(tmp_path)
    values = run_isolated(surroundings, Limits(60))
    colour, folder, keeper = next(values)
    assert (colour, folder) == ("green", tmp_path)
    psutil.Process(keeper).parent().kill()
    values.close()
    eventually(lambda: has_ended(keeper), 10)
    assert next(run_isolated(surroundings, Limits(60)))[0] == "green"


def test_a_childs_programs_end_with_the_call():
    values = run_isolated(start_a_program, Limits(60))
    pid = next(values)
    values.close()
    eventually(lambda: has_ended(pid), 10)


def test_a_childs_programs_end_when_its_parent_is_killed():
    # The inner child has a process group of its own, so only the loss of its parent can end it.
    values = run_isolated(partial(run_isolated, start_a_program, Limits(60)), Limits(60))
    pid = next(values)
    values.close()
    eventually(lambda: has_ended(pid), 10)


def test_a_server_stops_at_once_in_the_middle_of_its_own_measurement(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # A machine lock of its own.
    with Server(tmp_path) as server:
        server.client.add_model("m", relu_graph())
        server.client.start_benchmark(["m"], devices=["local-0"], seconds=60)
        child = eventually(lambda: measuring_process_of(server.process))
        child.suspend()
        server.process.send_signal(signal.SIGINT)
        server.process.wait(20)
        eventually(lambda: has_ended(child.pid), 10)
        assert "Traceback" not in server.log
