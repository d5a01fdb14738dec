import sys
import threading
import tracemalloc
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import numpy as np
import onnx
import pytest
from onnx import helper

from app.cli.common.files import downloaded, name_from_url
from app.errors import Invalid, MissingExtra
from app.formats.external import gathered
from tests.support.documents import onnx_model
from tests.support.processes import free_port

WEIGHTS = np.arange(512, dtype=np.float32)


def adder():
    return onnx_model([helper.make_node("Add", ["x", "w"], ["y"])], {"x": WEIGHTS}, ["y"], {"w": WEIGHTS})


def save_with_data(folder, location):
    (folder / location).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(adder(), folder / "model.onnx", save_as_external_data=True, location=location)


@pytest.fixture
def site(tmp_path):
    """The URL at which `tmp_path` is served."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_commands_take_a_url_and_gather_the_data_beside_it(sqlite_server, name, site, tmp_path):
    save_with_data(tmp_path / name / "onnx", "model.onnx_data")
    url = f"{site}/{name}/onnx/model.onnx"
    assert f"{name}, version 1" in sqlite_server.cli("models", "add", url).stdout
    np.save(tmp_path / "x.npy", np.ones(512, np.float32))
    sqlite_server.cli("run", url, "--input", f"x={tmp_path}/x.npy", "-o", tmp_path / "y.npy", "--require-worker")
    assert np.array_equal(np.load(tmp_path / "y.npy"), WEIGHTS + 1)


@pytest.mark.parametrize("location", ["weights.bin", "data/my weights #1.bin"])
@pytest.mark.parametrize("form", ["{site}/model.onnx?download=true", "file://{folder}/model.onnx"])
def test_external_data_is_gathered_as_for_a_local_file(site, tmp_path, form, location):
    save_with_data(tmp_path, location)
    with downloaded(form.format(site=site, folder=tmp_path)) as path:
        assert gathered(path) == gathered(tmp_path / "model.onnx")
    assert not path.parent.exists()


@pytest.mark.parametrize("location", ["../weights.bin", "/weights.bin", "a\\..\\..\\weights.bin", "C:weights.bin"])
def test_external_data_stays_inside_the_folder(tmp_path, location):
    save_with_data(tmp_path, "weights.bin")
    model = onnx.load(tmp_path / "model.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    fsspec.filesystem("memory").pipe("/escapes/model.onnx", model.SerializeToString())
    with pytest.raises(Invalid, match="not inside its folder"), downloaded("memory://escapes/model.onnx"):
        pass


def test_a_download_is_streamed(site, tmp_path):
    size = 64 * 2**20
    (tmp_path / "small.bin").write_bytes(b"imports")
    with (tmp_path / "large.bin").open("wb") as file:
        file.truncate(size)
    with downloaded(f"{site}/small.bin"):
        tracemalloc.start()
    with downloaded(f"{site}/large.bin") as path:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert path.stat().st_size == size
    assert peak < size / 3


def test_each_failure_names_its_cause_and_no_secret(site, tmp_path):
    save_with_data(tmp_path, "weights.bin")
    (tmp_path / "weights.bin").unlink()
    for url, words in (
        (f"{site}/absent.onnx?signature=SECRET", "absent.onnx was not found"),
        (f"{site}/model.onnx", "weights.bin, a file of .* was not found"),
        (f"http://me:SECRET@127.0.0.1:{free_port()}/m.onnx", "cannot be fetched: Cannot connect"),
        (f"file://{tmp_path}", "is a folder"),
        ("memory://absent.onnx", "was not found"),
        ("abacus://m.onnx", "Protocol not known: abacus"),
    ):
        with pytest.raises(Invalid, match=words) as raised, downloaded(url):
            pass
        assert "SECRET" not in raised.value.detail


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    monkeypatch.setitem(sys.modules, "s3fs", None)
    for url, words in (("hf://a/b/model.onnx", r"pip install '\.\[hub\]'"), ("s3://a/b.onnx", "Install s3fs")):
        with pytest.raises(MissingExtra, match=words), downloaded(url):
            pass


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx", "all-MiniLM-L6-v2"),
        ("hf://Xenova/all-MiniLM-L6-v2@refs/pr/3/onnx/model_fp16.onnx", "all-MiniLM-L6-v2_fp16"),
        ("hf://org/Kokoro-82M-v1.0@main/Model.ONNX", "Kokoro-82M-v1.0"),
        ("https://hub.example/org/net/resolve/main/onnx/model.onnx?download=true", "net"),
        ("s3://bucket/models/detector/3/model.onnx", "detector"),
        ("https://me:secret@files.example/wake%20word.tflite", "wake-word"),
        ("zip://kws.tflite::https://files.example/all.zip", "kws"),
        ("memory://model.onnx", "model"),
    ],
)
def test_default_names(url, expected):
    assert name_from_url(url) == expected
