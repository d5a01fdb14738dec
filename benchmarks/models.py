"""A real worker's time and memory against ONNX Runtime's time, one thread each, in one run."""

import statistics
import tempfile
from pathlib import Path

import numpy as np
import onnx
import psutil
from huggingface_hub import hf_hub_download
from onnxruntime import quantization

from app.client import outputs_of
from benchmarks.support import CLASSIC, classic, inputs_for, milliseconds, own_models, session, table
from tests.support.processes import Server


def measure(server, name, content, inputs):
    """Our time, ONNX Runtime's, and the relative error between the two."""
    server.client.add_model(name, content)
    peer, ours, theirs = session(content), [], []
    for _ in range(10):
        run = server.client.run(inputs, model=name, require_worker=True).run
        ours.append(sum(step.us for step in run.steps) / 1e3)
        theirs.append(milliseconds(lambda: peer.run(None, inputs)))
    pairs = zip(outputs_of(run).values(), peer.run(None, inputs), strict=True)
    error = max(np.linalg.norm(a.astype(float) - b) / (np.linalg.norm(b.astype(float)) + 1e-6) for a, b in pairs)
    return statistics.median(ours[1:]), statistics.median(theirs[1:]), error


def resnet_memory(server):
    """The peak of a fresh worker that loads and runs ResNet-50, over its idle size, as a multiple of the weights."""
    worker, content = psutil.Process(next(server.client.workers()).pid), classic("resnet50", real_weights=True)
    idle = worker.memory_info().rss
    server.client.add_model("memory", content)
    for _ in range(3):
        server.client.run(inputs_for(content), model="memory", require_worker=True)
    status = dict(line.split(":") for line in Path(f"/proc/{worker.pid}/status").read_text().splitlines())
    peak = int(status["VmHWM"].split()[0]) * 1024
    return (peak - idle) / len(content), (worker.memory_info().rss - idle) / len(content)


def int8_twin(content, inputs, folder):
    class Samples(quantization.CalibrationDataReader):
        left = [inputs]

        def get_next(self):
            return self.left.pop() if self.left else None

    model = onnx.version_converter.convert_version(onnx.load_from_string(content), 13)
    onnx.save(model, folder / "float.onnx")
    quantization.quantize_static(folder / "float.onnx", folder / "int8.onnx", Samples(), per_channel=True)
    return (folder / "int8.onnx").read_bytes()


def main():
    own = list(own_models(__doc__))
    tokens = {"input_ids": np.random.default_rng(0).integers(1000, 20000, (1, 128))}
    tokens |= {"attention_mask": np.ones((1, 128), np.int64), "token_type_ids": np.zeros((1, 128), np.int64)}
    files = {
        name: hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx") for name in ("model", "model_quantized")
    }
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        peak, warm = resnet_memory(server)
        models = [(name, content := classic(name, real_weights=True), inputs_for(content)) for name in CLASSIC]
        models.append(("squeezenet_int8", int8_twin(*models[1][1:], Path(folder)), models[1][2]))
        models += [(name.replace("model", "minilm"), Path(path).read_bytes(), tokens) for name, path in files.items()]
        found = {name: measure(server, name, content, inputs) for name, content, inputs in models + own}
    rows = [(name, ours, theirs, ours / theirs, f"{error:.1e}") for name, (ours, theirs, error) in found.items()]
    table(("Model", "Muster, ms", "ONNX Runtime, ms", "Ratio", "Relative error"), rows)

    def ratio(names):
        return statistics.geometric_mean(found[name][0] / found[name][1] for name in names)

    targets = [
        ("Four classic networks, geometric mean", ratio(CLASSIC), 1.2),
        *([("The models given, geometric mean", ratio(name for name, _, _ in own), 1.6)] if own else []),
        ("MiniLM, 128 tokens", ratio(["minilm"]), 1.5),
        ("int8 SqueezeNet over our float time", found["squeezenet_int8"][0] / found["squeezenet"][0], 2.0),
        ("int8 MiniLM over our float time", found["minilm_quantized"][0] / found["minilm"][0], 2.0),
        ("ResNet-50 worker's peak memory over its weights", peak, 2.5),
        ("The same, once warm", warm, 2.5),
    ]
    table(("Work", "Ratio", "Target"), targets)


if __name__ == "__main__":
    main()
