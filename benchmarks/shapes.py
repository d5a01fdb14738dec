"""MiniLM at 20 lengths that its worker has never seen, against ONNX Runtime called directly plus a round trip.

The target is a ratio of 1.5. The round trip is a run, through the same server, worker and route, of a model that only
hands its input back. With a second device the planner must choose, which takes a resolved graph for each power of two.
"""

import itertools
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import psutil
from huggingface_hub import hf_hub_download
from onnx.helper import make_node

from app.api.inference_codec import LENGTH_HEADER
from app.client import outputs_of
from benchmarks.support import milliseconds, table
from tests.support.documents import capabilities, onnx_model
from tests.support.processes import TOKEN, Process, Server, eventually

LENGTHS = range(8, 128, 6)
ONE = {"x": np.ones(1, np.int64)}
ECHO = onnx_model([make_node("Identity", ["x"], ["y"])], ONE, ["y"]).SerializeToString()


def tokens(length):
    ids = np.random.default_rng(length).integers(1000, 20000, (1, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def through_v1(server, model, inputs):
    """The bytes of the model's one output."""
    (output,) = outputs_of(server.client.run(inputs, model=model).run).values()
    return output.tobytes()


def through_v2(server, model, inputs):
    tensors = [
        {"name": k, "datatype": "INT64", "shape": v.shape, "data": v.ravel().tolist()} for k, v in inputs.items()
    ]
    body = {"inputs": tensors, "parameters": {"binary_data_output": True}}
    answer = server.http.post(f"/v2/models/{model}/infer", json=body).raise_for_status()
    return answer.content[int(answer.headers[LENGTH_HEADER]) :]


def times_ms(call, session, inputs):
    """Of Muster, of the runtime and of a round trip. They take turns, so that noise falls on all three."""
    ours, theirs = [], []
    times = (
        milliseconds(lambda: ours.append(call("minilm", inputs))),
        milliseconds(lambda: theirs.extend(session.run(None, inputs))),
        milliseconds(lambda: call("echo", ONE)),
    )
    assert ours[0] == theirs[0].tobytes(), "The outputs differ from ONNX Runtime's."
    return times


def megabytes(processes):
    return sum(process.memory_info().rss for process in processes) / 2**20


def main():
    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    session.run(None, tokens(4))
    flags = "--name", "ort", "--backend", "onnxruntime:CPU", "--option", "threads=1", "--quick"
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(folder, workers=0) as server,
        Process(Path(folder, "worker"), "worker", *flags, url=server.url, token=TOKEN),
    ):
        server.client.add_model("minilm", path.read_bytes())
        server.client.add_model("echo", ECHO)
        pid = eventually(lambda: next((x.pid for x in server.client.workers() if x.name == "ort"), None), 90)
        processes = server.process, psutil.Process(pid)
        rows = []
        routes = {"/v1": through_v1, "/v2": through_v2}
        for offset, (devices, route) in enumerate(itertools.product((1, 2), routes)):
            if devices == 2:
                server.add("slower", capabilities(1000, launchUs=1000))
            call = partial(routes[route], server)
            call("minilm", tokens(4))
            call("echo", ONE)
            before = megabytes(processes)
            times = [times_ms(call, session, tokens(length + offset)) for length in LENGTHS]
            ours, theirs, trip = np.mean(times, axis=0)
            rows.append((devices, route, ours, theirs, trip, ours / (theirs + trip), megabytes(processes) - before))
    table(("Devices", "Route", "Muster, ms", "ONNX Runtime, ms", "Round trip, ms", "Ratio", "MB grown"), rows)


if __name__ == "__main__":
    main()
