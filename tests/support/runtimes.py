"""Runs small files on the back ends that take the user's own."""

import numpy as np
from onnx import helper

from app.backends.interface import BackendConfig
from app.backends.table import open_backend
from tests.support.documents import onnx_model

IMAGE = np.random.default_rng(0).standard_normal((1, 8, 16, 16), np.float32)


def backend(name, **options):
    return open_backend(BackendConfig(name, options=options))


def saved(folder, model):
    """Without a suffix, as a stored file is."""
    path = folder / "stored"
    path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return path


def outputs_of(model, *inputs):
    model.bind(inputs)
    model.invoke()
    return model.outputs()


def with_open_batch(model):
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    return model


def network(*more_nodes, output="y"):
    """Conv, BatchNormalization, Relu and MaxPool, which optimizers fuse and rename. No node has a name."""
    rng = np.random.default_rng(1)
    nodes = [
        helper.make_node("Conv", ["x", "w", "b"], ["c"], pads=[1, 1, 1, 1]),
        helper.make_node("BatchNormalization", ["c", "scale", "b", "b", "scale"], ["n"]),
        helper.make_node("Relu", ["n"], ["r"]),
        helper.make_node("MaxPool", ["r"], ["y"], kernel_shape=[2, 2], strides=[2, 2]),
    ]
    weights = {
        "w": rng.standard_normal((32, 8, 3, 3), np.float32),
        "b": rng.standard_normal(32, np.float32),
        "scale": rng.uniform(1, 2, 32).astype(np.float32),
    }
    return onnx_model([*nodes, *more_nodes], {"x": IMAGE}, [output], weights, opset=17)
