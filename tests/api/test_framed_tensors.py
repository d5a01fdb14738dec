"""Inputs as raw bytes after the JSON of a placement."""

import json

import numpy as np
import pytest

from app.client import outputs_of
from tests.support.documents import graph

PAIR = {"dtype": "float32", "shape": [2], "bytes": 8}
RAW = np.float32([5, 7]).tobytes()


@pytest.mark.parametrize("arranged", [np.asarray, np.asfortranarray, lambda x: x.astype(">f4"), np.ndarray.tolist])
def test_the_client_sends_any_array_beside_any_list(sqlite_server, arranged):
    x, z = np.random.default_rng(0).random((2, 3, 5), np.float32)
    model = graph("y=Sub(x,z)", shape=[3, 5])
    placement = sqlite_server.client.run({"z": z, "x": arranged(x)}, graph=model)
    assert np.array_equal(outputs_of(placement.run)["y"], x - z)


@pytest.mark.parametrize(
    ("tensor", "raw", "json_length", "status", "words"),
    [
        (PAIR, RAW, None, 200, "[-5.0,-7.0]"),
        (PAIR, RAW[:7], None, 400, "7 are left"),
        (PAIR, RAW + b"x", None, 400, "1 bytes longer"),
        (PAIR | {"bytes": "8"}, RAW, None, 400, "must state its length"),
        (PAIR | {"bytes": 7}, RAW[:7], None, 422, "does not hold float32"),
        (PAIR | {"bytes": 4}, RAW[:4], None, 422, "needs 2 elements"),
        (PAIR, RAW, "9999", 400, "must be the length of the JSON"),
        (PAIR, b"", "", 422, "nothing follows the JSON"),
    ],
)
def test_lengths_must_add_up(sqlite_server, tensor, raw, json_length, status, words):
    text = json.dumps({"graph": graph("y=Neg(x)", shape=[2]), "inputs": {"x": tensor}}).encode()
    headers = {} if json_length == "" else {"Inference-Header-Content-Length": json_length or str(len(text))}
    answer = sqlite_server.http.post("/v1/placements", content=text + raw, headers=headers)
    assert (answer.status_code, words in answer.text) == (status, True), answer.text
