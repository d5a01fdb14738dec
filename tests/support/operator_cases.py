"""Random single operations, for comparing Muster with ONNX Runtime.

A generator takes `Dice` and gives (inputs, attributes), and then the number of outputs if that is not 1.
"""

import os

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from tests.support.documents import onnx_model

CASES_EACH = int(os.environ.get("OPERATOR_CASES", "10"))
GENERATORS = {}


class Dice:
    def __init__(self, seed, op, opsets):
        self.rng, self.op = np.random.default_rng(seed), op
        self.opset = self.pick(*opsets)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def numbers(self, low, high, count):
        return [self.number(low, high) for _ in range(count)]

    def flag(self):
        return self.number(0, 1)

    def shape(self, least_rank=1, most_rank=4):
        return self.numbers(1, 4, self.number(least_rank, most_rank))

    def axis(self, x):
        return self.number(-x.ndim if self.opset >= 11 else 0, x.ndim - 1)

    def floats(self, *shape):
        return np.asarray(self.rng.standard_normal(shape), np.float32)

    def ints(self, low, high, *shape, dtype="int64"):
        return np.asarray(self.rng.integers(low, high + 1, shape)).astype(dtype)

    def tensor(self, least_rank=1, most_rank=4):
        return self.floats(*self.shape(least_rank, most_rank))

    def scalar(self, value, dtype="int64"):
        """Exporters write a scalar with or without an axis."""
        return np.full(self.pick((), (1,)), value, dtype)

    def some(self, **attributes):
        """Leaves some attributes to their defaults."""
        return {key: value for key, value in attributes.items() if self.number(0, 2)}


def generates(ops, *opsets):
    def register(generator):
        GENERATORS.update(dict.fromkeys(ops.split(), (generator, opsets)))
        return generator

    return register


def single_operation(op, inputs, attributes, outputs=1, opset=21, constants=()):
    """A model and its inputs. The inputs at the positions in `constants` become weights."""
    domain, _, name = op.rpartition(".")
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    feeds = {name: np.asarray(value) for name, value in zip(names, inputs, strict=True) if name}
    weights = {names[index]: feeds.pop(names[index]) for index in constants if names[index]}
    node = helper.make_node(name, names, [f"y{index}" for index in range(outputs)], domain=domain, **attributes)
    model = onnx_model([node], feeds, node.output, weights, opset)
    if domain == onnx.defs.ONNX_ML_DOMAIN:
        model.opset_import[0].version = 21
        model.opset_import.append(helper.make_opsetid(domain, opset))
    return model, feeds


def random_operation(op, seed):
    generator, opsets = GENERATORS[op]
    dice = Dice(seed, op, opsets)
    inputs, attributes, *outputs = generator(dice)
    constants = range(1, len(inputs)) if dice.flag() else ()
    return single_operation(op, inputs, attributes, *outputs, opset=dice.opset, constants=constants)


def runtime_outputs(model, feeds):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
