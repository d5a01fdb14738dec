"""Models, peers and timers that the benchmarks share."""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from app.graph.samples import random_inputs
from tests.support.documents import resolved

CLASSIC = ("resnet50", "squeezenet", "shufflenet", "inception_v1")
onnxruntime.set_default_logger_severity(4)


def classic(name, real_weights=False):
    """A network that ships with onnx. Its weights are constant fills, unless random ones are asked for."""
    model = onnx.load(Path(onnx.__file__).parent / f"backend/test/data/light/light_{name}.onnx")
    if real_weights:
        rng, shapes = np.random.default_rng(0), {x.name: numpy_helper.to_array(x) for x in model.graph.initializer}
        for node in [node for node in model.graph.node if node.op_type == "ConstantOfShape"]:
            shape = tuple(shapes[node.input[0]])
            spread = (2 / np.prod(shape[1:])) ** 0.5
            values = rng.standard_normal(shape) * spread if len(shape) > 1 else rng.uniform(0.1, 0.5, shape)
            model.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), node.output[0]))
            model.graph.node.remove(node)
        model.ir_version = 7
    return model.SerializeToString()


def inputs_for(content, given=()):
    """Random inputs. `given` holds NAME=1,3,96,96 for a shape, or NAME=:16000 for a scalar's value."""
    stated = dict(entry.split("=") for entry in given)
    shapes = {k: [int(n) for n in v.split(",")] for k, v in stated.items() if v[0] != ":"}
    inputs = dict(random_inputs(resolved(content, shapes), np.random.default_rng(0)))
    return inputs | {k: np.array(v[1:], inputs[k].dtype) for k, v in stated.items() if v[0] == ":"}


def models_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("models", nargs="*", help="FILE, or 'FILE x=1,3,96,96 rate=:16000' to fix its inputs")
    return parser


def read_models(entries):
    """Yields (name, bytes, inputs)."""
    for entry in entries:
        path, *given = entry.split()
        content = Path(path).read_bytes()
        yield Path(path).stem, content, inputs_for(content, given)


def own_models(description):
    """The files named on the command line."""
    return read_models(models_parser(description).parse_args().models)


def session(content):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Without VNNI, ONNX Runtime's 8-bit products saturate unless it is told to be exact.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def milliseconds(call):
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e3


def median_ms(call, times=9):
    call()
    return statistics.median(milliseconds(call) for _ in range(times))


def table(headers, rows):
    print("| " + " | ".join(headers) + " |\n|" + "---|" * len(headers))
    for row in rows:
        print("| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row) + " |")
    print()
