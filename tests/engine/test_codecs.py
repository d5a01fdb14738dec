import operator

import numpy as np
import pytest

from app.graph import codec
from app.graph.types import OperandType
from tests.support.documents import Q8, graph, resolved, run, tensor

COMPARISONS = {
    "Equal": operator.eq,
    "NotEqual": operator.ne,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
}


@pytest.mark.parametrize("kind", [kind for kind in OperandType if kind.name != "SUBGRAPH"], ids=lambda kind: kind.name)
def test_every_type_decodes_and_encodes_back(kind):
    shape = [] if kind.is_scalar else [2, 3]
    more = {"scales": [0.5, 0.25], "channelDim": 0} if "PER_CHANNEL" in kind.name else {"scale": 0.5}
    more = (more | ({"zeroPoint": 3} if "ASYMM" in kind.name else {})) if kind.is_quantized else {}
    model = graph("y=Identity(x)", x=tensor(*shape, type=kind.name, **more), y=tensor(*shape, type=kind.name, **more))
    operand = resolved(model).operands["x"]
    stored = np.asarray(np.random.default_rng(0).integers(0, 100, shape)).astype(kind.storage)
    assert operand.type is kind
    assert np.array_equal(codec.encode(codec.decode(stored, operand), operand), stored)
    assert np.array_equal(run(model, x=stored)["y"], stored)


@pytest.mark.parametrize("op", COMPARISONS)
@pytest.mark.parametrize(
    ("a", "b", "stored_a", "stored_b", "real_a", "real_b"),
    [
        ({"type": "TENSOR_BOOL8"},) * 2 + (np.uint8([2, 0, 7]).view(bool), np.bool_([1, 1, 0]), [1, 0, 1], [1, 1, 0]),
        ({"type": "TENSOR_INT32"},) * 2 + (np.int32([2**24 + 1, 5, 0]), np.int32([2**24, 5, 1])) * 2,
        ({"type": "TENSOR_FLOAT32"},) * 2 + (np.float32([np.nan, 0, 1]), np.float32([1, -0.0, 2])) * 2,
        (
            *({"type": Q8, "scale": 0.5, "zeroPoint": 10}, {"type": Q8, "scale": 2, "zeroPoint": 0}),
            *(np.uint8([14, 0, 200]), np.uint8([1, 0, 3]), [2, -5, 95], [2, 0, 6]),
        ),
    ],
    ids=["bool", "int32", "float", "quantized"],
)
def test_the_six_comparisons(op, a, b, stored_a, stored_b, real_a, real_b):
    y = run(graph(f"y={op}(a,b)", a=tensor(3, **a), b=tensor(3, **b)), a=stored_a, b=stored_b)["y"]
    assert y.tolist() == list(map(COMPARISONS[op], real_a, real_b))


def test_quantizing_rounds_halves_away_from_zero_and_saturates():
    model = graph(
        "y=QuantizeLinear(x)", shape=[6], y=tensor(6, type="TENSOR_QUANT8_ASYMM_SIGNED", scale=1, zeroPoint=1)
    )
    assert run(model, x=np.float32([2.5, -2.5, 0.49999997, -0.5, 999, -999]))["y"].tolist() == [4, -2, 1, 0, 127, -128]


def test_a_scale_does_not_fold_through_a_fused_activation():
    quantized = tensor(1, 1, type=Q8, scale=0.01, zeroPoint=0)
    operations = [("y", "com.microsoft.FusedGemm", "x,w", {"activation": "Tanh"})]
    model = graph(operations, x=quantized, y=quantized, w=quantized | {"data": [100]})
    assert run(model, x=np.uint8([[100]]))["y"].item() == round(np.tanh(1) / 0.01)
