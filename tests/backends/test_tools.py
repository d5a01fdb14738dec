"""The back ends `command`, `ssh` and `adb`."""

import hashlib
import re
import shlex
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from onnx import TensorProto, helper

from app.backends.interface import BackendConfig
from app.backends.table import open_backend, open_for_measuring
from app.base.file_cache import PART, FileCache
from app.base.manifest import Manifest
from app.errors import DeviceOffline, Invalid, RunFailed
from app.schemas.agents import Task, TaskInput
from tests.formats.test_compiled import FILES
from tests.support import boards
from tests.support.ethos import pooling
from tests.support.parts import part
from tests.support.processes import Process, eventually
from tests.support.tool_logs import LOGS

TIMINGS = "Inference timings in us: Init: 1, First inference: 2, Warmup (avg): 3, Inference (avg): 4"


def tool(backend, limit_seconds=60, **options):
    texts = {key: str(value) for key, value in options.items()}
    return open_for_measuring(BackendConfig(backend, options=texts, time_limit_seconds=limit_seconds))


def measure(opened, path, shape=(1, 16, 16, 8), resized=False, name="x"):
    inputs = [TaskInput(name=name, dtype="float32", shape=list(shape), resized=resized)]
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    fixed = {"outputs": [], "own_inputs": False, "reduced_precision": False, "seconds": 0.1}
    return opened.benchmark(path, Task(digest=digest, format=path.suffix[1:], inputs=inputs, **fixed))


def shell(text, *arguments):
    return shlex.join(["sh", "-c", text, "{model}", *arguments])


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "it's a $(model).tflite"
    path.write_bytes(pooling())
    return path


@pytest.fixture
def program(tmp_path):
    return boards.script(tmp_path / "the lab's tools" / "arm64_benchmark_model", boards.BENCHMARK_MODEL)


@pytest.fixture
def board(tmp_path):
    with boards.board(tmp_path) as (daemon, options):
        yield daemon, options | {"folder": tmp_path / "a $folder"}


@pytest.fixture(params=["ssh", "dropbear", "adb"])
def remote(request, tmp_path, monkeypatch, program):
    """The device's daemon, and a function that opens the back end."""
    with boards.device(request.param, tmp_path, monkeypatch) as (backend, daemon, options):
        options |= {"tool": program, "folder": tmp_path / "a $folder"}
        yield daemon, lambda **more: tool(backend, **options | more)


def test_a_command_gets_the_path_and_the_shapes_as_single_arguments(model, program):
    opened = tool("command", run=shlex.join([str(program), "--graph={model}", "{inputs}", "{shapes}"]), driver="r1")
    result = measure(opened, model, (2, 3), resized=True, name="a {model}")
    assert (result.latency.median_us, result.load_us, result.first_us) == (model.stat().st_size, 12, 90)
    assert Path(f"{program}.arguments").read_text().splitlines() == [f"--graph={model}", "a {model}", "2,3"]
    assert opened.hardware.driver_version == "r1"


@pytest.mark.parametrize(
    ("text", "status", "code", "words"),
    [
        ("seq 9999; echo out of luck >&2; exit 3", "FAILED", "RUNTIME_ERROR", "out of luck"),
        ("echo all is well", "FAILED", "RUNTIME_ERROR", "no time"),
        ("kill -SEGV $$", "FAILED", "CRASHED", "signal 11"),
        ("echo 'Graph: [m]'; echo Failed to allocate tensors; exit 1", "UNSUPPORTED", "REFUSED", "allocate"),
        (f"echo 'Input shapes: [9]'; echo '{TIMINGS}'", "FAILED", "RUNTIME_ERROR", "[[9]]"),
        (f"echo '{TIMINGS}'; echo '{TIMINGS}'", "FAILED", "RUNTIME_ERROR", "2 benchmarks"),
    ],
)
def test_a_commands_failure_is_a_result(model, text, status, code, words):
    result = measure(tool("command", run=shell(text)), model)
    assert (result.status, result.error.code, result.latency) == (status, code, None)
    assert words in result.error.detail


def test_a_command_that_is_not_told_the_shapes_does_not_time_others(model):
    with pytest.raises(RunFailed, match="other shapes"):
        measure(tool("command", run=shell("true")), model, resized=True)


@pytest.mark.parametrize("argument", ["swordfish", "--key=swordfish", "https://me:swordfish@lab/", "Bearer swordfish"])
def test_a_secret_that_the_command_repeats_is_hidden(model, argument):
    printer = boards.script(model.with_name("fail"), '#!/bin/sh\necho "$@"; echo swordfish was refused; exit 1')
    opened = tool("command", run=shlex.join([str(printer), argument, "{model}"]))
    said = f"{measure(opened, model)} {opened.hardware}"
    assert "was refused" in said
    assert "swordfish" not in said


@pytest.mark.parametrize(
    "options",
    [
        {"run": shell("exit 75")},
        {"run": shell("echo \"adb: device 'X1' not found\"; exit 1")},
        {"run": shell("exit 1"), "ready": "false"},
    ],
)
def test_a_command_can_say_that_its_device_is_away(model, options):
    with pytest.raises(DeviceOffline):
        measure(tool("command", **options), model)


@pytest.mark.parametrize(
    ("backend", "options", "words"),
    [
        ("command", {}, "needs the option 'run'"),
        ("command", {"run": "true swordfish"}, "must hold {model}"),
        ("command", {"run": "swordfish {model}"}, "no program"),
        ("command", {"run": "true 'swordfish {model}"}, "No closing quotation"),
        ("command", {"run": "true {model}", "drivr": "1"}, "Did you mean 'driver'"),
        ("ssh", {"tool": "benchmark_model", "target": "-V"}, "cannot start with a dash"),
        ("ssh", {"tool": "benchmark_model", "delegate": "tpu"}, "xnnpack, cpu, gpu"),
        ("adb", {"tool": "stopwatch"}, "onnxruntime_perf_test"),
    ],
)
def test_bad_options_are_explained(backend, options, words):
    with pytest.raises(Invalid, match=words) as caught:
        tool(backend, **options)
    assert "swordfish" not in caught.value.detail


def test_a_tool_is_no_worker():
    with pytest.raises(Invalid, match="muster agent"):
        open_backend(BackendConfig("command", options={"run": "true {model}"}))


def test_a_device_gets_the_file_once_and_its_arguments_as_they_are(remote, model, program, tmp_path):
    _, open_tool = remote
    opened = open_tool(delegate="gpu", flags="'--note=a b; $(false)'")
    result = measure(opened, model, (2, 3), resized=True, name="it's `x`")
    (copy,) = (tmp_path / "a $folder" / "muster-models").iterdir()
    arguments = Path(f"{program}.arguments").read_text().splitlines()
    assert (result.latency.median_us, opened.hardware.type) == (model.stat().st_size, "GPU")
    assert {"--note=a b; $(false)", "--input_layer=it's `x`", "--input_layer_shape=2,3"} < set(arguments)
    assert ("kite/kite:14/UP1, " if opened.name == "adb" else "Linux ") in opened.hardware.driver_version

    inode = copy.stat().st_ino
    Path(f"{program}.no-gpu").touch()
    assert measure(opened, model).status == "UNSUPPORTED"
    assert copy.stat().st_ino == inode
    copy.write_bytes(b"damaged")
    measure(open_tool(), model)
    assert copy.read_bytes() == model.read_bytes()


def test_the_time_limit_reaches_the_device_and_an_absence_is_no_result(remote, model, program):
    daemon, open_tool = remote
    with pytest.raises(Invalid, match="has no program"):
        open_tool(tool="/nowhere/benchmark_model")
    Path(f"{program}.hang").touch()
    opened = open_tool(limit_seconds=2)
    error = measure(opened, model).error
    assert (error.code, error.detail.splitlines()[-1]) == ("TIMED_OUT", "still warming up")
    eventually(lambda: boards.has_ended(Path(f"{program}.pid")))
    daemon.stop()
    with pytest.raises(DeviceOffline):
        measure(opened, model)


def test_litert_s_own_tool_over_ssh(board, model):
    opened = tool("ssh", **board[1], tool=Path(sys.executable).with_name("litert-benchmark"), flags="--num_runs=7")
    model.write_bytes(pooling(side=128))
    result = measure(opened, model)
    assert (result.status, result.latency.runs, opened.hardware.type) == ("SUCCEEDED", 7, "CPU")
    assert f"ai_edge_litert-{version('ai-edge-litert')}, " in opened.hardware.driver_version


def test_an_upgrade_behind_a_launcher_is_a_new_driver(remote, tmp_path):
    _, open_tool = remote
    prefix = tmp_path / "a venv"
    package = prefix / "lib/python3.11/site-packages/runtime-1.0.dist-info"
    package.mkdir(parents=True)
    (package / "RECORD").write_text("../../../bin/litert-benchmark,sha256=x,1\n")
    link = tmp_path / "litert-benchmark"
    link.symlink_to(boards.script(prefix / "bin" / "litert-benchmark", "#!/bin/sh\n"))
    assert ", runtime-1.0, " in open_tool(tool=link).hardware.driver_version
    package.rename(package.with_name("runtime-1.1.dist-info"))
    assert ", runtime-1.1, r7, " in open_tool(tool=link, driver="r7").hardware.driver_version
    assert re.search(r"benchmark_model \w{8}, delegate=", open_tool().hardware.driver_version)


def test_an_unauthorized_phone_is_explained(tmp_path, monkeypatch, program):
    with boards.phone(tmp_path, monkeypatch, "--unauthorized") as (_, options), pytest.raises(DeviceOffline) as caught:
        tool("adb", **options, tool=program)
    assert re.search(r"Unlock the phone.*device unauthorized.*confirmation dialog", caught.value.detail)
    assert "\n" not in caught.value.detail


def test_an_unknown_host_key_is_explained(board, program, tmp_path):
    (tmp_path / "known_hosts").write_text("")
    with pytest.raises(DeviceOffline, match="Log in once by hand"):
        tool("ssh", **board[1], tool=program)


def test_perf_test_is_given_open_sizes_by_name(board, tmp_path):
    placed = "All nodes placed on [NnapiExecutionProvider]. Number of nodes: 1\n"
    text = f'#!/bin/sh\necho "$@" > "$0.arguments"\necho "{placed}{LOGS["onnxruntime-perf-test"]}"'
    program = boards.script(tmp_path / "onnxruntime_perf_test", text)
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", None, 3])
    path = tmp_path / "open.onnx"
    path.write_bytes(helper.make_model(helper.make_graph([], "g", [x], [x])).SerializeToString())
    opened = tool("ssh", **board[1], tool=program, delegate="nnapi")
    assert measure(opened, path, (5, 1, 3), resized=True).latency.median_us == 2500
    assert Path(f"{program}.arguments").read_text().startswith("-e nnapi -v -x 1 -I -s -m duration -t 1 -f batch:5 /")
    with pytest.raises(RunFailed, match="a name of its own"):
        measure(opened, path, (5, 2, 3), resized=True)


@pytest.mark.parametrize(("help_text", "is_added"), [("--includeDataTransfers", True), ("--noDataTransfers", False)])
def test_trtexec_times_the_copies_in_every_version(board, tmp_path, help_text, is_added):
    text = (
        f'#!/bin/sh\ntest "$1" = --help && exec echo {help_text}\necho "$@" > "$0.arguments"\necho "{LOGS["trtexec"]}"'
    )
    program = boards.script(tmp_path / "trtexec", text)
    (path := tmp_path / "net.onnx").write_bytes(b"net")
    assert measure(tool("ssh", **board[1], tool=program), path).latency.median_us == 2500
    assert ("--includeDataTransfers" in Path(f"{program}.arguments").read_text()) == is_added


@pytest.mark.parametrize(
    ("printed", "code", "words"),
    [
        (TIMINGS, "REFUSED", "the CPU ran"),
        (f"Unconsumed cmdline flags: --use_gpu=true\n{TIMINGS}", "REFUSED", "took none"),
        (LOGS["onnxruntime-perf-test"], "RUNTIME_ERROR", "with -v"),
        (LOGS["trtexec"] + "Input binding for x with dimensions 64x3 is created.", "RUNTIME_ERROR", "[64, 3]"),
    ],
)
def test_a_commands_time_must_be_of_its_device_and_its_case(model, printed, code, words):
    (log := model.with_name("log")).write_text(printed)
    error = measure(tool("command", run=shell('cat "$1"', str(log)), type="GPU"), model).error
    assert error.code == code
    assert words in error.detail


def agent(server, folder, name, backend, /, **options):
    flags = [word for key, value in options.items() for word in ("--option", f"{key}={value}")]
    access = {"url": server.url, "token": server.token("agent", name)}
    return Process(folder, "agent", "--name", name, "--backend", backend, *flags, **access)


def start_benchmark(server, name):
    def status():
        return server.http.get(f"/v1/devices/{name}").json().get("status")

    eventually(lambda: status() == "AVAILABLE", 60)
    benchmark = server.http.post("/v1/benchmarks", json={"models": [name], "devices": [name]}).json()["id"]
    return benchmark, status


def test_a_board_that_is_unplugged_in_a_measurement_is_waited_for(sqlite_server, board, program, name, tmp_path):
    daemon, options = board
    sqlite_server.client.add_model(name, pooling())
    Path(f"{program}.hang").touch()
    with agent(sqlite_server, tmp_path / "agent", name, "ssh", **options, tool=program):
        benchmark, status = start_benchmark(sqlite_server, name)

        def measurement():
            return sqlite_server.http.get(f"/v1/benchmarks/{benchmark}").json()["measurements"][0]

        eventually(Path(f"{program}.pid").exists, 60)
        daemon.stop()
        eventually(lambda: status() == "OFFLINE", 60)
        assert measurement()["status"] == "QUEUED"
        Path(f"{program}.hang").unlink()
        daemon.start()
        eventually(lambda: measurement()["status"] == "SUCCEEDED", 60)
        assert status() == "AVAILABLE"


def test_a_commands_children_end_with_a_cancel_and_with_the_agent(sqlite_server, program, name, tmp_path):
    sqlite_server.client.add_model(name, pooling())
    pid_file = Path(f"{program}.pid")
    Path(f"{program}.hang").touch()
    run = shlex.join([str(program), "--token=swordfish", "{model}"])
    with agent(sqlite_server, tmp_path / "agent", name, "command", run=run) as running:
        for end in (sqlite_server.client.cancel_benchmark, lambda _: running.process.kill()):
            pid_file.write_text("")
            benchmark, _ = start_benchmark(sqlite_server, name)
            eventually(pid_file.read_text, 60)
            end(benchmark)
            eventually(lambda: boards.has_ended(pid_file))
        assert "swordfish" not in running.log + sqlite_server.http.get(f"/v1/devices/{name}").text


def test_a_compiled_file_is_measured_on_its_board(sqlite_server, board, program, name, tmp_path):
    sqlite_server.client.add_model(name, FILES["vela"])
    with agent(sqlite_server, tmp_path / "agent", name, "ssh", **board[1], tool=program):
        benchmark, _ = start_benchmark(sqlite_server, name)
        eventually(lambda: sqlite_server.http.get(f"/v1/benchmarks/{benchmark}").json()["finished"], 60)
    (found,) = sqlite_server.http.get(f"/v1/benchmarks/{benchmark}").json()["measurements"]
    assert (found["status"], found["verdict"]["outcome"]) == ("SUCCEEDED", "NO_BASELINE")


def test_a_device_gets_a_models_parts_and_unchanged_ones_once(remote, program, tmp_path):
    _, open_tool = remote
    cache, copies = FileCache(tmp_path / "cache", 2**20), []
    for main in (b"first", b"second"):
        contents = {"net's.tflite": main, "a $folder/weights": b"the same"}
        manifest = Manifest.parse({"main": "net's.tflite", "parts": [part(*each) for each in contents.items()]})
        for each in manifest.parts:
            cache.fetch(each.digest, PART, lambda _, content=contents[each.path]: [content])
        local = cache.laid_out(manifest)
        fixed = {"inputs": [], "outputs": [], "own_inputs": False, "reduced_precision": False, "seconds": 0.1}
        task = Task(digest=part("", manifest.encode())["digest"], format="tflite", main=manifest.main, **fixed)
        assert open_tool().benchmark(local.path, task).latency.median_us == len(main)
        arguments = Path(f"{program}.arguments").read_text().splitlines()
        graph = next(x.removeprefix("--graph=") for x in arguments if x.startswith("--graph="))
        copies.append(Path(graph).parent / "a $folder/weights")
    assert copies[0] != copies[1] and copies[0].samefile(copies[1]) and copies[1].read_bytes() == b"the same"
