"""`--backend auto`, and what `muster agent` refuses at its start."""

import pytest

from tests.support.processes import Process, eventually
from tests.support.vulkan import vulkan_environment


def available(server, name):
    return {x.name for x in server.client.devices() if x.name.startswith(name) and x.status == "AVAILABLE"}


@pytest.fixture
def two_runtimes(tmp_path, monkeypatch):
    """OpenVINO and PyTorch crash, and the only GPU is a program."""
    for module in ("openvino", "torch"):
        (tmp_path / f"{module}.py").write_text("import os; os._exit(9)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    for key, value in vulkan_environment().items():
        monkeypatch.setenv(key, value)


@pytest.mark.usefixtures("two_runtimes")
def test_an_agent_attaches_what_works_and_outlasts_a_refusal(sqlite_server, name, tmp_path):
    access = {"url": sqlite_server.url, "token": sqlite_server.token("agent", f"{name}-onnx*")}
    with Process(tmp_path, "agent", "--name", name, "--backend", "auto", "--option", "threads=2", **access) as agent:
        eventually(lambda: available(sqlite_server, name) and f"{name}-litert has stopped" in agent.log, 90)
        assert available(sqlite_server, name) == {f"{name}-onnxruntime"}
        assert "threads=2" in sqlite_server.client.device(f"{name}-onnxruntime").driver_version
        agent.process.terminate()
        assert agent.process.wait(10) == 0
    left_out = dict(line.split(": ", 1) for line in agent.log.splitlines() if line.startswith("Left out"))
    assert "status 9" in left_out["Left out openvino"]
    assert "status 9" in left_out["Left out executorch"]
    assert "program on the CPU" in left_out["Left out litert:gpu"]
    assert "program on the CPU" in left_out["Left out onnxruntime:WebGpu"]


@pytest.mark.usefixtures("two_runtimes")
def test_workers_join_together_and_stop_together(process_server, name, tmp_path):
    access = {"url": process_server.url, "token": process_server.token("worker")}
    with Process(tmp_path, "worker", "--name", name, "--backend", "auto", "--quick", **access) as worker:
        eventually(lambda: available(process_server, name) == {f"{name}-litert", f"{name}-onnxruntime"}, 90)
        worker.process.terminate()
        assert worker.process.wait(30) == 0
    eventually(lambda: not available(process_server, name))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--backend auto --vary xnnpack=true,false", "For 'xnnpack', name the back end"),
        ("--backend onnxruntime --vary nonsense=a,b", "has no option 'nonsense'"),
        ("--backend litert --vary precision=float32,flaot16", "--vary precision=flaot16 does not work"),
        ("--backend litert --vary cores=all,999", "this process may use"),
    ],
)
def test_a_wrong_setting_stops_the_agent_at_its_start(sqlite_server, flags, words):
    done = sqlite_server.cli("agent", "--once", *flags.split())
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
