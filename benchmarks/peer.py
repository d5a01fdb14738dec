"""The least that a server can do: one FastAPI endpoint that calls ONNX Runtime. `benchmarks.serving` starts it."""

import numpy as np
from fastapi import FastAPI
from onnx.helper import make_node

from benchmarks.support import session
from tests.support.documents import onnx_model

MODEL = onnx_model([make_node("Relu", ["x"], ["y"])], {"x": np.zeros((1, 4), np.float32)}, ["y"]).SerializeToString()
app, relu = FastAPI(), session(MODEL)


@app.post("/v2/models/relu/infer")
def infer(body: dict):
    (y,) = relu.run(None, {"x": np.float32(body["inputs"][0]["data"]).reshape(1, 4)})
    return {"outputs": [{"name": "y", "datatype": "FP32", "shape": [1, 4], "data": y.ravel().tolist()}]}
