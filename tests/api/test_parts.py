"""Large and many-file models. The sizes that count as large are lowered, so that small files take the same paths."""

import io
import tarfile
from datetime import timedelta
from unittest import mock

import httpx
import numpy as np
import openvino
import pytest
from openvino import opset13

from app.backends.interface import BackendConfig
from app.client import Client, outputs_of
from app.errors import Conflict, Forbidden, Invalid, Malformed, NotFound, NotRunnable, TooLarge
from app.formats.external import gathered
from app.measuring.agent import Agent
from app.measuring.http_source import HttpSource
from app.measuring.measurer import Measurer
from app.settings import Settings
from app.store.database import now
from app.store.opening import open_store
from app.store.upkeep import backup, damage, expiry
from tests.support.agents import ManualAgent
from tests.support.in_process import InProcessServer
from tests.support.parts import X, part, save_onnx, save_package
from tests.support.processes import TOKEN
from tests.support.runtimes import backend


@pytest.fixture(autouse=True)
def in_parts(monkeypatch):
    monkeypatch.setattr("app.formats.sending._ONE_BODY_BYTES", 0)
    monkeypatch.setattr("app.store.files.ALWAYS_HASHED_BYTES", 100_000)


class Line(httpx.HTTPTransport):
    """It notes each upload's offset and size, and loses the connection in the middle of the first `cuts`."""

    def __init__(self, cuts=0):
        super().__init__()
        self.cuts, self.uploads = cuts, []

    def handle_request(self, request):
        if request.method != "PUT" or "/uploads/" not in request.url.path:
            return super().handle_request(request)
        body = request.read()
        self.uploads.append((int(request.url.params["offset"]), len(body)))
        if len(body) < 10_000 or not self.cuts:
            return super().handle_request(request)
        self.cuts -= 1
        headers = {"Authorization": request.headers["Authorization"]}
        super().handle_request(httpx.Request("PUT", request.url, headers=headers, content=body[:100_000])).close()
        raise httpx.WriteError("Cut.")


def seed_of(name):
    return int(name[1:], 16)


def measured(server, folder, name, start, backend_name, options=None, **settings):
    """Starts a benchmark once a real agent has registered, and returns its measurements."""
    loaded = Settings.load(data_dir=folder / "agent", **settings)
    measurer = Measurer.of(loaded, BackendConfig.of(loaded, backend_name, {"meter": "none", **(options or {})}))
    agent = Agent(HttpSource(server.client, name), measurer, once=True)
    # A machine lock of its own, so that these tests do not wait for others.
    with mock.patch("tempfile.tempdir", str(folder)):
        agent.run()
        started = start()
        agent.run()
    return server.client.benchmark(started.id).measurements


def bench(server, name):
    return lambda: server.client.start_benchmark([name], devices=[name], seconds=0.1)


def test_a_cut_upload_resumes_and_unchanged_weights_are_sent_once(server, name, tmp_path):
    line = Line(cuts=2)
    with Client(server.url, TOKEN, line) as client:
        client.retry_pauses = (0.01,)
        first = client.add_model(name, save_onnx(tmp_path, seed=seed_of(name))[0])
        assert line.uploads[-3:] == [(0, 360_000), (100_000, 260_000), (200_000, 160_000)]
        line.uploads.clear()
        assert client.add_model(name, tmp_path / "net.onnx") == first and line.uploads == []
        second = client.add_model(name, save_onnx(tmp_path, "Abs", seed_of(name))[0])
        assert second.version == 2 and sum(nbytes for _, nbytes in line.uploads) < 1000
    assert (second.main, second.operators, second.outputs[0].shape) == ("net.onnx", {"MatMul": 1, "Abs": 1}, [1, 300])
    with tarfile.open(fileobj=io.BytesIO(server.client.model_file(name))) as archive:
        assert {x.name: archive.extractfile(x).read() for x in archive} == {
            x.path: (tmp_path / x.path).read_bytes() for x in second.parts
        }
    rest = server.client.download(f"/v1/models/{name}/file", 359_990, params={"part": "data/onnx::weights"})
    assert b"".join(rest) == (tmp_path / "data/onnx::weights").read_bytes()[-10:]


def test_one_file_keeps_its_own_digest_and_a_gathered_model_stays_the_same(sqlite_server, name, tmp_path):
    client, (path, _) = sqlite_server.client, save_onnx(tmp_path)
    (tmp_path / "whole.onnx").write_bytes(whole := gathered(path))
    stored = client.add_model(name, tmp_path / "whole.onnx")
    assert (stored.digest, stored.parts) == (part("", whole)["digest"], [])
    assert client.add_model(name, path) == stored and client.add_draft(path, name).stored_version == 1


def test_workers_run_a_model_in_parts(sqlite_server, name, tmp_path, monkeypatch):
    monkeypatch.setattr("app.services.runs.execution.ALWAYS_HASHED_BYTES", 1000)
    monkeypatch.setattr("app.services.runs.execution._PIECE_BYTES", 100_000)
    client, (path, product) = sqlite_server.client, save_onnx(tmp_path)
    client.add_model(name, path)
    runs = [client.run({"x": X}, model=name, require_worker=True, verify=True).run]
    with sqlite_server.worker(name, backend("onnxruntime:CPU")):
        runs.append(client.run({"x": X}, model=name, devices=[name], fallback=False).run)
    assert all(np.allclose(outputs_of(run)["y"], np.maximum(product, 0), atol=1e-4) for run in runs)
    assert not any(step.reexported for run in runs for step in run.steps)


def test_beyond_the_engines_size_no_weights_are_read_and_only_a_runtime_runs_it(
    sqlite_server, name, tmp_path, monkeypatch
):
    monkeypatch.setattr("app.services.models.graphs.MAX_ENGINE_BYTES", 100_000)
    client, (path, product) = sqlite_server.client, save_onnx(tmp_path, seed=seed_of(name))
    client.add_model(name, path)
    assert client.place(model=name).estimated_us > 0
    with pytest.raises(NotRunnable, match="engine takes"):
        client.run({"x": X}, model=name, require_worker=True)
    with sqlite_server.worker(name, backend("onnxruntime:CPU")):
        run = client.run({"x": X}, model=name, devices=[name]).run
        assert np.allclose(outputs_of(run)["y"], np.maximum(product, 0), atol=1e-4)
        with pytest.raises(NotRunnable, match="engine takes"):
            client.run({"x": X}, model=name, devices=[name], verify=True)


def test_an_agent_measures_profiles_and_diffs_a_model_in_parts(sqlite_server, name, tmp_path):
    client = sqlite_server.client
    sound = client.add_draft(client.add_model(name, save_onnx(tmp_path)[0]).manifest)
    changed = client.add_draft(save_onnx(tmp_path, seed=2)[0])

    def start():
        return client.start_check(changed.id, against_draft=sound.id, layers=True, devices=[name], seconds=0.1)

    _, result = measured(sqlite_server, tmp_path, name, start, "onnxruntime:CPU")
    assert result.accuracy.passed and result.operations[0].us and result.metrics["fileBytes"] == changed.bytes
    assert result.diff.worst_layer.op == "MatMul"


def test_openvinos_ir_is_read_measured_and_served(sqlite_server, name, tmp_path):
    late, early = opset13.parameter([-1, 300], np.float32, name="z"), opset13.parameter([1], np.int32, name="a")
    weights = np.eye(300, dtype=np.float32) * 2
    product = opset13.matmul(late, opset13.constant(weights), False, False, name="product")
    outputs = [opset13.negative(early, name="negated"), product]
    openvino.save_model(openvino.Model(outputs, [late, early]), tmp_path / "net.xml", compress_to_fp16=False)
    client = sqlite_server.client
    with pytest.raises(Invalid, match="in another file"):
        client.add_model(name, (tmp_path / "net.xml").read_bytes())
    model = client.add_model(name, tmp_path / "net.xml")
    tensors = [(x.name, x.dtype, x.shape) for x in (*model.inputs, *model.outputs)]
    assert tensors[:2] == [("z", "float32", [None, 300]), ("a", "int32", [1])] and not model.has_graph
    assert [x[1:] for x in tensors[2:]] == [("int32", [1]), ("float32", [None, 300])]
    (result,) = measured(sqlite_server, tmp_path, name, bench(sqlite_server, name), "openvino:CPU")
    assert result.accuracy.passed and next(x.us for x in result.operations if x.name == "product")
    with sqlite_server.worker(f"{name}-w", backend("openvino:CPU")):
        run = client.run({"z": X, "a": np.array([3], np.int32)}, model=name, devices=[f"{name}-w"]).run
    negated, doubled = outputs_of(run).values()
    assert negated == -3 and np.allclose(doubled, 2 * X, atol=0.05)


def test_a_folder_reaches_a_command_as_it_was(sqlite_server, name, tmp_path):
    package = save_package(tmp_path)
    assert "with --format NAME" in sqlite_server.cli("models", "add", package).stderr
    added = sqlite_server.cli("models", "add", package, "--name", name, "--format", "CoreML")
    assert "coreml, 9 B in 3 files" in added.stdout
    script = f'case $0 in *.mlpackage) diff -r -x .DS_Store $0 {package} && echo {{\\"medianUs\\": 7}};; esac'
    options = {"format": "coreml", "run": f"sh -c '{script}' {{model}}"}
    (result,) = measured(sqlite_server, tmp_path, name, bench(sqlite_server, name), "command", options)
    assert result.latency.median_us == 7


def test_a_vendors_file_is_the_same_model_by_any_way_in(sqlite_server, name, tmp_path):
    client = sqlite_server.client
    (tmp_path / "a.rknn").write_bytes(content := name.encode())
    with pytest.raises(Invalid, match="give --format"):
        client.add_model(name, tmp_path / "a.rknn")
    stored = client.add_model(name, content, format="rknn")
    assert client.add_model(name, tmp_path / "a.rknn", format="rknn") == stored
    assert (client.model_file(name), stored.file_digest) == (content, part("", content)["digest"])
    with pytest.raises(Invalid, match="given as tflite, and the file is onnx"):
        client.add_model(name, gathered(save_onnx(tmp_path)[0]), format="tflite")
    with pytest.raises(Invalid, match="empty"):
        client.add_model(name, b"", format="rknn")


def test_a_model_too_large_for_a_device_is_not_downloaded(sqlite_server, name, tmp_path):
    with (tmp_path / "large.onnx").open("wb") as file:
        file.write(gathered(save_onnx(tmp_path)[0]))
    sqlite_server.client.add_model(name, tmp_path / "large.onnx")
    manual = ManualAgent(sqlite_server, name)
    bench(sqlite_server, name)()
    work = manual.take()
    assert work.task.bytes == (tmp_path / "large.onnx").stat().st_size
    settings = Settings.load(data_dir=tmp_path / "agent")
    measurer = Measurer.of(settings, BackendConfig("onnxruntime:CPU"))
    for changes, code in (({}, "OUT_OF_MEMORY"), ({"format": "rknn"}, "REFUSED")):
        task = work.task.model_copy(update={"bytes": settings.max_run_bytes + 1, **changes})
        assert measurer.take(work.model_copy(update={"task": task}), manual.source).error.code == code
    assert not settings.downloads_dir.exists()


def test_no_link_leads_out_of_a_models_folder(sqlite_server, name, tmp_path):
    package, (path, _) = save_package(tmp_path / "in"), save_onnx(tmp_path / "in")
    (tmp_path / "private").write_bytes(bytes(360_000))
    for link in (package / "link", tmp_path / "in/data/onnx::weights"):
        link.unlink(missing_ok=True)
        link.symlink_to(tmp_path / "private")
    for content, stated in ((package, "coreml"), (path, None)):
        with pytest.raises(Invalid, match="leads away"):
            sqlite_server.client.add_model(name, content, format=stated)


def test_only_what_was_sent_for_a_model_can_be_claimed(sqlite_server, name, tmp_path):
    client = sqlite_server.client
    np.savez(data := io.BytesIO(), x=np.random.default_rng(seed_of(name)).random(3))
    client.add_data_set(data.getvalue())
    graph = save_onnx(tmp_path)[0].read_bytes()

    def upload(content, claimed=None, sender=client, offset=0):
        path = f"/v1/uploads/{part('', claimed or content)['digest']}"
        sender.request("PUT", path, params={"bytes": len(content) + offset, "offset": offset}, content=content)

    def store(*parts, **more):
        manifest = {"main": parts[0]["path"], "parts": parts, **more}
        client.request("PUT", f"/v1/models/{name}", params={"manifest": True}, json=manifest)

    with pytest.raises(Conflict, match="is not here"):
        store(part("m", data.getvalue()), format="raw")
    with pytest.raises(Malformed, match="does not match"):
        upload(b"other", data.getvalue())
    with pytest.raises(Conflict, match="Only 0 bytes"):
        upload(b"other", offset=5)
    with pytest.raises(Forbidden):
        upload(graph, sender=sqlite_server.client_with(sqlite_server.token("read")))
    upload(graph)
    with pytest.raises(Invalid, match="in another file"):
        store(part("m", graph), part("other", graph))
    with pytest.raises(Invalid, match="too short"):
        store(part("m", graph), part("data/onnx::weights", graph))
    with pytest.raises(Invalid, match="the manifest says 1"):
        store(part("m", graph) | {"bytes": 1})
    with pytest.raises(Invalid, match="not inside"):
        store(part("m", graph), part("../m", graph))
    with pytest.raises(TooLarge, match="MUSTER_MAX_MODEL_BYTES"):
        client.request("POST", "/v1/uploads", json={"main": "m", "parts": [part("m", graph) | {"bytes": 2**40}]})
    client.add_model(name, tmp_path / "net.onnx")
    agent = ManualAgent(sqlite_server, name)
    bench(sqlite_server, name)()
    with pytest.raises(NotFound):
        list(agent.source.download(agent.take(), part("", data.getvalue())["digest"]))


def test_upkeep_knows_the_parts(tmp_path, database_url):
    with InProcessServer(tmp_path, workers=0, database_url=database_url) as server:
        client, (database, files) = server.client, open_store(Settings.load(**server.settings))
        first = client.add_model("m", save_onnx(tmp_path / "1")[0])
        second = client.add_model("m", save_onnx(tmp_path / "2", seed=2)[0])
        weights = tmp_path / "data/files" / first.parts[0].digest
        weights.write_bytes(bytes(360_000))
        (found,) = database.fetch(lambda x: damage.damage_among(x, damage.file_states(x, files)))
        assert "part 'data/onnx::weights' of the model 'm' (version 1) is damaged" in found.detail
        assert client.add_model("m", tmp_path / "1/net.onnx") == first and client.model("m") == second

        backup.back_up(database, files, tmp_path / "backup.zip")
        other_database, other_files = open_store(Settings.load(data_dir=tmp_path / "restored"))
        assert backup.restore(other_database, other_files, tmp_path / "backup.zip").left_out == []
        assert other_files.is_intact(weights.name)

        client.remove_model("m", 1)
        with database.write() as connection:
            expiry.expire(connection, now())
        files.remove_unneeded(database.fetch(expiry.needed_files), now() + timedelta(hours=1))
        assert {x.name for x in weights.parent.iterdir() if "partial" not in x.name} == {
            second.digest,
            *(x.digest for x in second.parts),
        }
        database.close()
        other_database.close()
