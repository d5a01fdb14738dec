"""How often the gate raises a false alarm, and how often it catches a model that does 30% more work.

Each trial takes a fresh baseline on a real agent, measures the same file again, and then a version with 13 layers
instead of 10. With --busy, other processes load every core in random bursts meanwhile.
"""

import argparse
import contextlib
import multiprocessing
import os
import random
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from onnx.helper import make_node

from benchmarks.support import table
from tests.support.documents import onnx_model
from tests.support.processes import TOKEN, Process, Server, eventually


def convolutions(count):
    rng = np.random.default_rng(0)
    weights = {f"w{n}": rng.standard_normal((32, 32, 3, 3), np.float32) / 17 for n in range(count)}
    nodes = [make_node("Conv", [f"x{n}", f"w{n}"], [f"x{n + 1}"], pads=[1] * 4) for n in range(count)]
    inputs = {"x0": np.zeros((1, 32, 24, 24), np.float32)}
    return onnx_model(nodes, inputs, [f"x{count}"], weights).SerializeToString()


def work_in_bursts():
    matrix = np.ones((600, 600), np.float32)
    while True:
        end = time.monotonic() + random.expovariate(1)
        while time.monotonic() < end:
            matrix @ matrix
        time.sleep(random.expovariate(1))


@contextlib.contextmanager
def neighbours(count):
    processes = [multiprocessing.Process(target=work_in_bursts, daemon=True) for _ in range(count)]
    for process in processes:
        process.start()
    yield
    for process in processes:
        process.kill()


def trial(client):
    def measure(reference):
        return client.wait_for_benchmark(client.start_benchmark([reference]).id).measurements[0]

    baseline = measure("net@1")
    client.pin_measurement(baseline.id)
    same = measure("net@1")
    slower = measure("net@2")
    for measurement in (baseline, same, slower):
        client.remove_measurement(measurement.id)
    return same.outcome, slower.outcome, slower.latency.quiet_us / baseline.latency.quiet_us


def main(server, trials):
    for layers in (10, 13):
        server.client.add_model("net", convolutions(layers))
    same, slower, ratios = zip(*(trial(server.client) for _ in range(trials)), strict=True)
    outcomes = ("PASSED", "TOO_NOISY", "REGRESSION")
    counts = {"The same file": Counter(same), f"{statistics.median(ratios):.2f}x the time": Counter(slower)}
    table(("", *outcomes), [(name, *(count[x] for x in outcomes)) for name, count in counts.items()])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--busy", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder) / "server", workers=0) as running:
        flags = ("--name", "board", "--backend", "onnxruntime")
        with Process(Path(folder) / "agent", "agent", *flags, url=running.url, token=TOKEN) as agent:
            eventually(lambda: "board is ready" in agent.log, 60)
            with neighbours(os.cpu_count() if options.busy else 0):
                main(running, options.trials)
