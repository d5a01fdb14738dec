"""The layout of docker-compose.yml, as processes: two replicas, PostgreSQL, a scheduler and a remote worker."""

import contextlib
import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from app import __version__
from app.api import examples
from app.client import outputs_of
from app.errors import NoDevice, VersionMismatch
from tests.support.documents import capabilities
from tests.support.processes import Process, Server, eventually, free_port
from tests.support.work import A_SECOND_OR_TWO, counted, counting


@contextlib.contextmanager
def other_machine():
    """Our address, and a command prefix that runs in a network namespace of its own. Without the right to make
    one, the worker shares our loopback."""
    name, net = f"muster{os.getpid()}", f"198.18.{os.getpid() % 250}"
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", name], capture_output=True).returncode:
        yield "127.0.0.1", ()
        return
    try:
        for command in (
            f"link add {name} type veth peer name eth0 netns {name}",
            *(f"addr add {net}.1/30 dev {name}", f"link set {name} up"),
            *(f"-n {name} addr add {net}.2/30 dev eth0", f"-n {name} link set eth0 up", f"-n {name} link set lo up"),
        ):
            subprocess.run(["ip", *command.split()], check=True)
        yield f"{net}.1", ("ip", "netns", "exec", name)
    finally:
        subprocess.run(["ip", "netns", "delete", name], check=True)


@pytest.fixture(scope="module")
def lab(tmp_path_factory, postgres):
    folder, port = tmp_path_factory.mktemp("lab"), free_port()
    with contextlib.ExitStack() as stack:
        address, prefix = stack.enter_context(other_machine())
        shared = {"cluster_dir": folder / "cluster", "files_url": folder / "files", "scheduler": f"{address}:{port}"}
        scheduler = stack.enter_context(Process(folder / "s", "scheduler", "--host", address, "--port", port, **shared))
        shared |= {"database_url": postgres.new_database(), "workers": 0, "host": address}
        replicas = [Server(folder / name, **shared) for name in "ab"]
        for replica in replicas:
            stack.callback(replica.kill)
        list(ThreadPoolExecutor().map(Server.start, replicas))  # Together, on an empty database.
        joining = [
            "--url",
            replicas[1].url,
            "--token",
            replicas[0].token("worker", "board"),
            "--name",
            "board",
            "--host",
            "rack-1",
            "--quick",
        ]
        worker = stack.enter_context(Process(folder / "w", "worker", *joining, prefix=prefix))
        eventually(lambda: all(map(has_worker, replicas)), 60)
        yield *replicas, scheduler, worker


def has_worker(replica):
    return any(worker.name == "board" for worker in replica.client.workers())


def test_each_replica_sees_what_the_other_stored(lab):
    a, b, _, _ = lab
    a.client.add_model("shift", json.dumps(examples.GRAPH).encode())
    for number in range(1, 4):
        a.add(f"d{number}", capabilities(1e-3 / number))
        assert b.client.place(model="shift").device == f"d{number}"
    run = b.client.run({"x": [-5, 0, 5]}, model="shift", require_worker=True).run
    assert (outputs_of(a.client.get_run(run.id))["y"].tolist(), run.steps[0].worker) == ([0, 1, 6], "board")
    assert a.client.device("board").host == "rack-1"
    runs = [counting(replica, 2000, require_worker=True) for replica in (a, b) * 3]
    assert [counted(a, run) for run in runs] == [2000] * 6


def test_the_cluster_lets_in_no_stranger_and_no_other_version(lab):
    a, _, scheduler, _ = lab
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    address = scheduler.settings["scheduler"].split(":")
    with pytest.raises(OSError), context.wrap_socket(socket.create_connection(address, 5)) as stranger:
        if not stranger.recv(1):
            raise ConnectionResetError
    with pytest.raises(VersionMismatch, match=r"has Muster 0\.0\.1.* run: pip install '\.\[worker\]' 'distributed==\d"):
        a.client.join(name="old", type="CPU", public_key="", version="0.0.1", dask_version="1")
    with pytest.raises(VersionMismatch, match=r"On the worker, run: pip install 'distributed==\d"):
        a.client.join(name="old", type="CPU", public_key="", version=__version__, dask_version="1")


def test_a_run_outlives_its_replica_and_the_scheduler(lab):
    a, b, scheduler, _ = lab
    run = counting(a, A_SECOND_OR_TWO, require_worker=True)
    a.kill()
    scheduler.kill()
    scheduler.start()
    assert counted(b, run) == A_SECOND_OR_TWO


def test_sigterm_drains_and_a_frozen_worker_leaves_placement(lab):
    _, b, _, worker = lab
    eventually(lambda: has_worker(b), 60)
    counting(b, 1, wait=True, require_worker=True)
    run = counting(b, A_SECOND_OR_TWO, require_worker=True)
    eventually(lambda: b.client.device("board").status == "BUSY")
    time.sleep(0.2)
    worker.process.send_signal(signal.SIGTERM)
    assert (counted(b, run), worker.process.wait(30)) == (A_SECOND_OR_TWO, 0)
    eventually(lambda: not has_worker(b))
    worker.start()
    eventually(lambda: has_worker(b), 60)
    for process in worker.process.children(recursive=True):
        process.suspend()
    eventually(lambda: b.client.device("board").status == "OFFLINE")
    with pytest.raises(NoDevice, match="offline"):
        b.client.place(graph=examples.GRAPH, devices=["board"])
