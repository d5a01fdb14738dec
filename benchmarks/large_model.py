"""The memory that the CLI, the server and an agent take while a large model goes through them."""

import argparse
import contextlib
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import psutil

from benchmarks.support import table
from tests.support.processes import TOKEN, Process, Server, eventually

WIDTH = 8192
LAYER_BYTES = WIDTH * WIDTH * 4


def write_model(folder, layers, last="Relu"):
    """A chain of matrix products, with all weights in one file beside it."""
    products = "\n".join(f"x{at + 1} = MatMul(x{at}, w{at})" for at in range(layers))
    header = f'<ir_version: 8, opset_import: ["": 17]> g (float[1,{WIDTH}] x0) => (float[1,{WIDTH}] y)'
    model = onnx.parser.parse_model(f"{header} {{ {products} y = {last}(x{layers}) }}")
    for at in range(layers):
        weights = model.graph.initializer.add(name=f"w{at}", data_type=1, dims=[WIDTH, WIDTH], data_location="EXTERNAL")
        for key, value in {"location": "large.data", "offset": at * LAYER_BYTES, "length": LAYER_BYTES}.items():
            weights.external_data.add(key=key, value=str(value))
    (folder / "large.onnx").write_bytes(model.SerializeToString())


def write_weights(folder, layers):
    layer = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32) / np.float32(WIDTH**0.5)
    with (folder / "large.data").open("wb") as file:
        for at in range(layers):
            np.roll(layer, at).tofile(file)  # ONNX Runtime would share layers that are alike.


def peak_mib(process):
    """Linux's own record, which misses no moment."""
    return round(int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024)


def children_mib(process):
    with contextlib.suppress(psutil.Error):
        return round(sum(each.memory_info().rss for each in process.children(recursive=True)) / 2**20)
    return 0


def step(label, server, agent, *arguments):
    for each in (server, agent):
        Path(f"/proc/{each.process.pid}/clear_refs").write_text("5")  # It resets the peak.
    start, runtime_mib, cli_mib = time.monotonic(), 0, 0
    settings = {"url": server.url, "token": TOKEN, "data_dir": server.settings["data_dir"]}
    with Process(server.folder.with_name("cli"), *arguments, **settings) as cli:
        while cli.process.poll() is None:
            runtime_mib = max(runtime_mib, children_mib(agent.process))
            with contextlib.suppress(OSError, IndexError):  # It may just have ended.
                cli_mib = peak_mib(cli.process)
            time.sleep(0.02)
        assert cli.process.returncode == 0, cli.log
    seconds = round(time.monotonic() - start)
    stored = sum(path.stat().st_size for path in (server.settings["data_dir"] / "files").iterdir())
    peaks = cli_mib, peak_mib(server.process), peak_mib(agent.process), runtime_mib
    return label, *peaks, f"{stored / 2**30:.2f}", seconds


def main(folder, gibibytes):
    layers = round(gibibytes * 2**30 / LAYER_BYTES)
    write_model(folder, layers)
    write_weights(folder, layers)
    os.sync()
    flags = ("--name", "board", "--backend", "onnxruntime")
    limit = 3 * layers * LAYER_BYTES + 2**30
    with (
        Server(folder / "server", workers=0) as server,
        Process(folder / "agent", "agent", *flags, url=server.url, token=TOKEN, max_run_bytes=limit) as agent,
    ):
        eventually(lambda: "board is ready" in agent.log, 60)
        rows = [
            step("Idle", server, agent, "models"),
            step("Store it", server, agent, "models", "add", folder / "large.onnx"),
            step("Measure it", server, agent, "bench", "large", "--seconds", 1),
        ]
        write_model(folder, layers, last="Abs")
        rows.append(step("Store a changed graph", server, agent, "models", "add", folder / "large.onnx"))
        (folder / "large.data").unlink()
        rows.append(step("Measure that", server, agent, "bench", "large", "--seconds", 1))
        rows.append(step("Back up", server, agent, "backup", folder / "backup.zip"))
    table(("Step", "CLI, MiB", "Server, MiB", "Agent, MiB", "Its runtime, MiB", "Stored, GiB", "Seconds"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gibibytes", type=float, default=5)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), parser.parse_args().gibibytes)
