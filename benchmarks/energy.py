"""On an NVIDIA GPU: an agent's energy against NVML's counter around a plain loop, and a sustained run at the cap."""

import contextlib
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pynvml
from onnx import helper

from app.backends.interface import BackendConfig
from app.backends.table import open_backend
from app.measuring.opening import open_model
from benchmarks.support import classic, inputs_for, own_models, table
from tests.support.documents import onnx_model
from tests.support.processes import TOKEN, Process, Server, eventually

LOOP_SECONDS = 5
SUSTAINED_SECONDS = 40


def measured(server, name, content, inputs, **request):
    server.client.add_model(name, content)
    shapes = {key: list(x.shape) for key, x in inputs.items()}
    started = server.client.start_benchmark([name], devices=["gpu"], shapes=shapes, **request)
    [measurement] = server.client.wait_for_benchmark(started.id).measurements
    assert not measurement.error, measurement.error
    return measurement


def plain_loop_mj(path, inputs):
    model = open_model(open_backend(BackendConfig("cupy")), path, "onnx")
    model.bind(list(inputs.values()))
    card = pynvml.nvmlDeviceGetHandleByIndex(0)
    for seconds in (1, LOOP_SECONDS):
        before, start, runs = pynvml.nvmlDeviceGetTotalEnergyConsumption(card), time.perf_counter(), 0
        while time.perf_counter() - start < seconds:
            model.invoke()
            runs += 1
    return (pynvml.nvmlDeviceGetTotalEnergyConsumption(card) - before) / runs


def products():
    """Large products in a row, on a small input, so that the card waits for no copy."""
    rng = np.random.default_rng(0)
    inputs = {
        name: (rng.standard_normal(shape) / 8).astype(np.float32)
        for name, shape in (("a", (8192, 64)), ("b", (64, 8192)))
    }
    nodes = [helper.make_node("MatMul", ["a", "b"], ["wide"]), helper.make_node("Sin", ["wide"], ["t0"])]
    for at in range(4):
        nodes += [
            helper.make_node("MatMul", [f"t{at}", "t0"], [f"p{at}"]),
            helper.make_node("Sin", [f"p{at}"], [f"t{at + 1}"]),
        ]
    nodes.append(helper.make_node("ReduceMax", ["t4"], ["y"]))
    return onnx_model(nodes, inputs, ["y"]).SerializeToString(), inputs


def compare(server, folder, models):
    found = [measured(server, *model).metrics for model in models]
    rows = []
    for (name, content, inputs), metrics in zip(models, found, strict=True):
        (path := folder / f"{name}.onnx").write_bytes(content)
        ours, theirs = metrics["energyUj"] / 1e3, plain_loop_mj(path, inputs)
        rows.append((name, metrics["medianUs"] / 1e3, metrics["idleW"], metrics["powerW"], ours, theirs, ours / theirs))
    table(("Model", "ms", "Idle W", "W", "Muster mJ", "Plain loop mJ", "Ratio"), rows)


@contextlib.contextmanager
def agent(server, folder):
    flags = ("--name", "gpu", "--backend", "cupy")
    with (
        tempfile.TemporaryDirectory(dir=folder) as own,
        Process(own, "agent", *flags, url=server.url, token=TOKEN, max_run_bytes=2**35) as process,
    ):
        eventually(lambda: "is ready" in process.log, 120)
        yield


def main():
    resnet = classic("resnet50", real_weights=True)
    models = [("resnet50", resnet, inputs_for(resnet)), *own_models(__doc__)]
    pynvml.nvmlInit()
    card = pynvml.nvmlDeviceGetHandleByIndex(0)
    print(f"{pynvml.nvmlDeviceGetName(card)}, capped at {pynvml.nvmlDeviceGetEnforcedPowerLimit(card) / 1e3:.0f} W\n")
    with tempfile.TemporaryDirectory() as name, Server(folder := Path(name), workers=0) as server:
        with agent(server, folder):
            print(measured(server, *models[0], scenario="paced", rate=30, seconds=10).metrics, "\n")
            compare(server, folder, models)
        # Only the tensor cores take the card to its cap, and this lets cuBLAS use them for float32.
        os.environ["NVIDIA_TF32_OVERRIDE"] = "1"
        with agent(server, folder):
            hot = measured(server, "products", *products(), scenario="sustained", seconds=SUSTAINED_SECONDS)
    shown = [*hot.curve[:10], *hot.curve[10::10]]
    table(("s", "ms", "W", "°C"), ((x.seconds, x.median_us / 1e3, x.power_w, x.temperature_c) for x in shown))
    print(hot.metrics)


if __name__ == "__main__":
    main()
