"""Models with weights, and ways to spoil a file."""

import numpy as np
from onnx.helper import make_node

from tests.support.documents import onnx_model

SPOILERS = {
    "zeroed": lambda path: overwrite(path, path.stat().st_size // 2, bytes(4096)),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:100]),
    "emptied": lambda path: path.write_bytes(b""),
    "removed": lambda path: path.unlink(),
}


def overwrite(path, offset, content):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)


def matrix_model(seed, size=64):
    """The file of y = x @ w for any number of rows, and w, whose small whole numbers make every sum exact."""
    weights = np.random.default_rng(seed).integers(1, 9, (size, size)).astype("f")
    model = onnx_model([make_node("MatMul", ["x", "w"], ["y"])], {"x": weights[:1]}, ["y"], {"w": weights})
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    return model.SerializeToString(), weights
