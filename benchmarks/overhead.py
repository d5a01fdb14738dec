"""What Muster adds to a measurement: from the request to the stored verdict, less loading and running the model."""

import contextlib
import statistics
import tempfile
from pathlib import Path

from app.measuring.timing import WARM_UP_SECONDS
from benchmarks.support import own_models, table
from tests.support.processes import TOKEN, Process, Server, eventually

BACKENDS = {"onnx": ("onnxruntime", "openvino", "numpy"), "tflite": ("litert",)}
SECONDS, REPEATS = 0.2, 7


def added_seconds(client, model, device, inputs):
    benchmark = client.start_benchmark([model], devices=[device], inputs={model: inputs}, seconds=SECONDS)
    (result,) = client.wait_for_benchmark(benchmark.id).measurements
    assert result.latency, result.error
    timed = max(SECONDS, result.latency.runs * result.latency.median_us / 1e6)
    on_the_model = (result.load_us + result.first_us) / 1e6 + WARM_UP_SECONDS + timed
    return (result.finished_at - result.created_at).total_seconds() - on_the_model


def main():
    models, rows = list(own_models(__doc__)), []
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(Server(folder / "server", workers=0))
        for backend in (name for names in BACKENDS.values() for name in names):
            flags = "--name", backend, "--backend", backend
            agent = stack.enter_context(Process(folder / backend, "agent", *flags, url=server.url, token=TOKEN))
            eventually(lambda agent=agent: "is ready" in agent.log, 60)
        for name, content, inputs in models:
            for backend in BACKENDS[server.client.add_model(name, content).format]:
                first, *later = (added_seconds(server.client, name, backend, inputs) for _ in range(REPEATS))
                rows.append((name, backend, first, statistics.median(later)))
    table(("Model", "Back end", "The first time, s", "Later, s"), rows)
    print(f"The median is {statistics.median(later for *_, later in rows):.2f} s, and the target 0.3 s.")


if __name__ == "__main__":
    main()
