import pytest

from app.capability.document import Capabilities
from app.capability.index import CapabilityIndex
from app.capability.support import SupportCheck
from tests.support.documents import F16, F32, Q8, capabilities, constant, graph, resolved, tensor


def refusals(document, model):
    shaped, support = resolved(model), CapabilityIndex.of(Capabilities.parse(document)).support
    return [x.code for x in SupportCheck(shaped.operations[0], shaped).reasons(support, False)]


def one(op, inputs="x", attributes=None, **operands):
    return graph([("y", op, inputs, attributes or {})], **operands)


def q8(*shape, scale=1):
    return tensor(*shape, type=Q8, scale=scale)


def conv(kernel, filters=4, group=1, make=tensor, **attributes):
    return one("Conv", "x,w", {"group": group, **attributes}, x=make(1, 4, 9, 9), w=make(filters, 4 // group, *kernel))


@pytest.mark.parametrize(
    ("rule", "codes"),
    [
        ({"types": [F32], "outputTypes": [F32], "maxRank": 2, "minOpset": 7, "constantInputs": [1]}, []),
        ({"types": [Q8], "minRank": 3}, ["TYPE_UNSUPPORTED", "RANK_UNSUPPORTED"]),
        ({"outputTypes": [Q8]}, ["TYPE_UNSUPPORTED"]),
        ({"inputs": {"1": {"types": ["TENSOR_INT32"]}}}, ["TYPE_UNSUPPORTED"]),
        ({"maxDimension": 9}, ["SIZE_UNSUPPORTED"]),
        ({"maxElements": 9}, ["SIZE_UNSUPPORTED"]),
        ({"maxOpset": 17}, ["OPSET_UNSUPPORTED"]),
        ({"attributes": {"mode": ["Constant", "edge"]}}, ["ATTRIBUTE_UNSUPPORTED"]),
        ({"constantInputs": [0]}, ["CONSTANT_REQUIRED"]),
        ({"staticShapes": True}, ["DYNAMIC_SHAPE"] * 2),
        ({"anyOf": [{"maxRank": 1}, {"attributes": {"mode": "reflect"}}]}, []),
        ({"anyOf": [{"maxRank": 1}, {"types": [Q8]}]}, ["NO_ALTERNATIVE"]),
        ({"wrong": "returns zeros"}, ["KNOWN_WRONG"]),
    ],
)
def test_each_rule_gives_its_reason(rule, codes):
    model = one("Pad", "x,p", {"mode": "reflect"}, x=tensor(None, 8), p=constant([0, 1, 0, 1], "TENSOR_INT64"))
    assert refusals(capabilities(ops={"Pad": rule}), model) == codes


def test_extensions_and_allocation_limits():
    model = one("com.example.Fft", x={"extension": "com.example:3", "shape": [8]}, y=tensor(8))
    extension = {"name": "com.example", "operandTypes": [{"type": 3, "isTensor": True, "byteSize": 1}]}
    assert refusals(capabilities(), model) == ["OPERATOR_UNSUPPORTED", "EXTENSION_UNSUPPORTED"]
    assert refusals(capabilities(ops="com.example.Fft", extensions=[extension]), model) == []
    assert refusals(capabilities(memory={"maxAllocationBytes": 100}), one("Relu")) == ["MEMORY_EXCEEDED"]


@pytest.mark.parametrize(
    ("model", "supported"),
    [
        (one("Floor"), True),
        (one("Relu", x=q8(2)), True),
        (one("Sigmoid", x=q8(2)), False),
        (one("Relu", x=tensor(1, 1, 1, 1, 2)), False),
        (one("Add", "x,z", z=tensor(1, 64)), True),
        (one("Sub", "x,z", z=tensor(1, 64)), False),
        (one("Mul", "x,x", x=q8(2)), False),
        (one("ReduceMean"), False),
        (one("Transpose", "x", {"perm": [0, 2, 3, 1]}, x=tensor(1, 2, 3, 4, type="TENSOR_INT32")), True),
        (one("Transpose", "x", {"perm": [0, 1, 3, 2]}, x=tensor(1, 2, 3, 4)), False),
        (one("LRN", "x", {"size": 3}, x=tensor(1, 4, 2, 2, type=F16)), True),
        (one("LRN", "x", {"size": 4}, x=tensor(1, 4, 2, 2)), False),
        (one("Softmax", x=q8(1, 4), y=q8(1, 4, scale=1 / 256)), True),
        (one("Softmax", x=q8(1, 4), y=q8(1, 4)), False),
        (
            one(
                "muster.Pooling2d",
                "x",
                {"pool_type": "l2", "kernel_shape": [2, 2], "strides": [1, 1]},
                x=q8(1, 1, 4, 4),
            ),
            False,
        ),
        (conv([7, 7], strides=[4, 4]), True),
        (conv([3, 3], group=2), False),
    ],
)
def test_the_armnn_cl_profile(model, supported):
    assert (not refusals(capabilities(profile="armnn-cl"), model)) is supported


@pytest.mark.parametrize(
    ("model", "supported"),
    [
        (conv([1, 1], strides=[3, 1]), True),
        (conv([3, 3], strides=[3, 1]), False),
        (conv([5, 5], strides=[2, 1], pads=[2, 1, 2, 1]), True),
        (conv([3, 3], pads=[0, 0, 1, 1]), False),
        (conv([3, 5]), False),
        (conv([7, 7]), False),
        (conv([7, 7], group=4), True),
        (conv([3, 3], filters=8, group=4), False),
        (conv([3, 3], group=4, make=q8), True),
        (conv([5, 5], group=4, make=q8), False),
    ],
)
def test_armnns_direct_and_depthwise_rules(model, supported):
    assert (not refusals(capabilities(profile="armnn-cl-direct"), model)) is supported


def test_a_profile_is_copied_and_can_be_changed():
    stored = Capabilities.parse(capabilities(profile="ArmNN-CL", operations={"floor": None, "Sub": {}})).to_json()
    assert ("profile" in stored, "Floor" in stored["operations"], stored["operations"]["Sub"]) == (False, False, {})
    assert Capabilities.parse(stored).to_json() == stored
