"""Models of several files."""

import hashlib

import numpy as np
import onnx
from onnx.helper import make_node

from tests.support.documents import onnx_model

X = np.random.default_rng(0).standard_normal((1, 300), np.float32)


def save_onnx(folder, last="Relu", seed=1, location="data/onnx::weights"):
    """Returns its path, and what it makes of X before its last node."""
    weights = np.random.default_rng(seed).standard_normal((300, 300), np.float32) / 17
    nodes = [make_node("MatMul", ["x", "w"], ["p"]), make_node(last, ["p"], ["y"])]
    model = onnx_model(nodes, {"x": X}, ["y"], opset=17)
    tensor = model.graph.initializer.add(name="w", data_type=1, dims=weights.shape, data_location="EXTERNAL")
    tensor.external_data.add(key="location", value=location)
    (folder / location).parent.mkdir(parents=True, exist_ok=True)
    weights.tofile(folder / location)
    onnx.save(model, folder / "net.onnx")
    return folder / "net.onnx", X @ weights


def save_package(folder, weights=b"weights"):
    package = folder / "Net.mlpackage"
    (package / "Data" / "it's $(here)").mkdir(parents=True, exist_ok=True)
    (package / "Manifest.json").write_text("{}")
    (package / ".DS_Store").write_text("hidden")
    (package / "Data" / "empty").touch()
    (package / "Data" / "it's $(here)" / "weight.bin").write_bytes(weights)
    return package


def part(path, content):
    return {"path": path, "digest": hashlib.sha256(content).hexdigest(), "bytes": len(content)}
