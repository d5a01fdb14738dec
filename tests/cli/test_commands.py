import json
import re
import signal
import subprocess
import sys

import psutil
import pytest

from app.api import examples
from tests.support.documents import capabilities
from tests.support.processes import TOKEN, Server, environment, eventually, free_port


def test_upload_list_show_and_remove(sqlite_server, name, tmp_path):
    cli, file = sqlite_server.cli, tmp_path / "device.json"
    file.write_text(json.dumps(capabilities(driverVersion="[bold]1\x1b[2J")), encoding="utf-16")
    assert cli("upload", name, file, "--type", "gpu", "--label", f"{name}=1").returncode == 0
    assert json.loads(cli("devices", "--selector", name, "--json").stdout)[0]["type"] == "GPU"
    assert "[bold]1\\x1b[2J" in cli("devices", "show", name).stdout
    assert cli("devices", "remove", name).stdout == f"Removed {name}.\n"


def test_exit_statuses(sqlite_server, name):
    refused = sqlite_server.cli("upload", name, "-", stdin=json.dumps(capabilities(0)))
    assert (refused.returncode, "execTime" in refused.stderr) == (2, True)
    assert sqlite_server.http.get(f"/v1/devices/{name}").status_code == 404
    assert sqlite_server.cli("devices", url=f"http://127.0.0.1:{free_port()}").returncode == 3


def test_a_probe_that_fails_leaves_no_new_file_and_spares_an_old_one(sqlite_server, tmp_path):
    (tmp_path / "old.json").write_text("{}")
    for file in ("new.json", "old.json"):
        assert sqlite_server.cli("probe", "--backend", "nonesuch", "-o", tmp_path / file).returncode == 2
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old.json": "{}"}


def test_a_gate_on_a_mistyped_name_says_that_it_compared_nothing(process_server, name):
    process_server.add(f"{name}-board", capabilities())
    done = process_server.cli(
        "upload", f"{name}-bord", "-", "--fail-on", "regression", stdin=json.dumps(capabilities())
    )
    assert "nothing to compare" in done.stdout
    assert f"Did you mean '{name}-board'?" in done.stderr
    assert "Warning:" not in process_server.log


def test_a_mistake_is_named_before_any_work(sqlite_server, name, tmp_path):
    for content, more, words in (
        (json.dumps(examples.GRAPH), (), "muster models add"),
        ('{"operandPerformance": [],\n}', (), "Remove the comma"),
        (json.dumps(capabilities()), ("--report", tmp_path / "no/gate.xml"), "there is no folder"),
    ):
        refused = sqlite_server.cli("upload", name, "-", *more, stdin=content)
        assert (refused.returncode, words in refused.stderr) == (2, True), refused.stderr
    assert sqlite_server.http.get(f"/v1/devices/{name}").status_code == 404


@pytest.mark.parametrize("more", [[], ["--json"]])
def test_a_reader_that_leaves_early_is_no_failure(sqlite_server, more):
    command, env = [sys.executable, "-m", "app", "devices", *more], environment(url=sqlite_server.url, token=TOKEN)
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert process.returncode == 0


def test_help_loads_nothing_heavy():
    script = "import sys, app.cli.main; print({'numpy', 'pydantic', 'httpx', 'onnx'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_the_demo_needs_no_setup_and_ctrl_c_leaves_nothing_behind(tmp_path):
    with Server(tmp_path, "demo", admin_token=None) as demo:
        eventually(lambda: "Muster is ready" in demo.log, 120)
        assert re.search(r"cnn-int8@1 +local-litert +~?[\d.]+ [µm]s", demo.log)
        assert re.search(r"cnn-onnx@1 +local-onnxruntime +~?[\d.]+ [µm]s", demo.log)
        assert re.search(r"cnn-int8@1 +ethos-u55 +est\. [\d.]+ [µm]s", demo.log)
        assert re.search(r"local-litert +\w+ +cnn-float32@1 .* dB", demo.log)
        assert re.search(r"Best: local-litert, [\d.]+ [µm]s \(measured\)", demo.log)
        assert (tmp_path / "data/admin-token").stat().st_mode & 0o777 == 0o600
        assert "local-litert" in demo.cli("devices", url=None, token=None).stdout
        link = re.search(r"http\S+sign-in\S+", demo.log)[0]
        assert [demo.http.get(link).status_code for _ in range(2)] == [303, 401]
        children = demo.process.children(recursive=True)
        for process in [demo.process, *children]:
            process.send_signal(signal.SIGINT)
        demo.process.wait(30)
        eventually(lambda: not any(x.is_running() and x.status() != psutil.STATUS_ZOMBIE for x in children))
        assert "Traceback" not in demo.log
