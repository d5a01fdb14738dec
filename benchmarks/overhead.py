"""What Muster adds to a measurement: from the request to the stored verdict, less loading and running the model.

A real model is also loaded to time its operations, and run on a reference. That counts as added, and a model of one
operation shows the cost without it.
"""

import contextlib
import statistics
import tempfile
import uuid
from pathlib import Path

from app.measuring.timing import WARM_UP_SECONDS
from benchmarks.peer import MODEL
from benchmarks.support import inputs_for, own_models, table
from tests.support.processes import TOKEN, Process, Server, eventually

BACKENDS = {"onnx": ("onnxruntime", "openvino", "numpy"), "tflite": ("litert",)}
SECONDS, REPEATS = 0.2, 5


def added_seconds(client, content, device, inputs):
    """Under a new name, since a device that has a baseline may go on running until the machine is quiet."""
    model = client.add_model(uuid.uuid4().hex, content).name
    benchmark = client.start_benchmark([model], devices=[device], inputs={model: inputs}, seconds=SECONDS)
    (result,) = client.wait_for_benchmark(benchmark.id).measurements
    assert result.latency, result.error
    timed = max(SECONDS, result.latency.runs * result.latency.median_us / 1e6)
    on_the_model = (result.load_us + result.first_us) / 1e6 + WARM_UP_SECONDS + timed
    return (result.finished_at - result.created_at).total_seconds() - on_the_model


def main():
    models, rows = [("one-operation", MODEL, inputs_for(MODEL)), *own_models(__doc__)], []
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(Server(folder / "server", workers=0))
        for backend in (name for names in BACKENDS.values() for name in names):
            flags = "--name", backend, "--backend", backend
            agent = stack.enter_context(Process(folder / backend, "agent", *flags, url=server.url, token=TOKEN))
            eventually(lambda agent=agent: "is ready" in agent.log, 60)
        for name, content, inputs in models:
            for backend in BACKENDS[server.client.add_model(name, content).format]:
                added = (added_seconds(server.client, content, backend, inputs) for _ in range(REPEATS))
                rows.append((name, backend, statistics.median(added)))
    table(("Model", "Back end", "Added, s; the target is 0.3"), rows)


if __name__ == "__main__":
    main()
