"""Ready-made operator rules that a document can start from."""

from typing import Any

_F16 = "TENSOR_FLOAT16"
_F32 = "TENSOR_FLOAT32"
_Q8 = "TENSOR_QUANT8_ASYMM"
Rules = dict[str, dict[str, Any]]


def _each(ops: str, *types: str, **more: Any) -> Rules:
    return {op: {"types": list(types), "maxRank": 4, **more} for op in ops.split()}


def _q8_only_if(**condition: Any) -> dict[str, Any]:
    return {"anyOf": [{"types": [_F16, _F32]}, condition]}


_WEIGHTS_ARE_A_MATRIX = {"inputs": {"1": {"maxRank": 2}}}
_UNDILATED = {"facts": {"dilation": 1}, "inputs": {"2": {"maxRank": 1}}}
_PLAIN_OR_DEPTHWISE = [{"attributes": {"group": 1}}, {"facts": {"depthwise": True}}]
_SOFTMAX = _q8_only_if(facts={"outputScale": 1 / 256, "outputZeroPoint": 0})

# Arm NN's OpenCL back end of October 2018, with the Compute Library's own checks.
_ARMNN_CL: Rules = {
    **_each("BatchNormalization", _F16, _F32),
    **_each("Concat muster.Merger Mul Div muster.Square muster.L2Normalization LpNormalization", _F16, _F32),
    **_each("Sigmoid Tanh muster.ScaledTanh muster.Linear Softplus LeakyRelu Abs Sqrt", _F16, _F32),
    **_each("Split muster.Splitter Add Relu Clip MaxPool AveragePool GlobalAveragePool GlobalMaxPool", _F16, _F32, _Q8),
    **_each("Floor", _F32),
    **_each("Sub", _F16, _F32, facts={"broadcasting": False}),
    **_each("Reshape Flatten", _F32, "TENSOR_INT32", _Q8, _F16),
    **_each(
        "Transpose", _F32, "TENSOR_INT32", _Q8, _F16, attributes={"perm": [[0, 2, 3, 1], [0, 3, 1, 2], [2, 3, 1, 0]]}
    ),
    **_each("Resize", _F16, _F32, attributes={"mode": "linear", "coordinate_transformation_mode": "asymmetric"}),
    **_each("Conv", _F16, _F32, _Q8, **_UNDILATED, anyOf=_PLAIN_OR_DEPTHWISE),
    **_each("Gemm", _F16, _F32, _Q8, **_WEIGHTS_ARE_A_MATRIX),
    **_each("LRN", _F16, _F32, attributes={"size": {"odd": True}}),
    **_each(
        "muster.Normalization",
        _F16,
        _F32,
        attributes={"size": {"odd": True}, "method": "brightness"},
        anyOf=[{"facts": {"layout": "NCHW"}}, {"attributes": {"channel_type": "across"}}],
    ),
    **_each("muster.Pooling2d", _F16, _F32, _Q8, **_q8_only_if(attributes={"pool_type": ["max", "average"]})),
    **_each("Softmax", _F16, _F32, _Q8, maxRank=2, **_SOFTMAX),
    **_each("muster.Lstm", _F16, _F32, maxRank=2, attributes={"activation": [0, 1, 3, 4, 6]}),
    "Cast": {"anyOf": [{"types": [a], "outputTypes": [b]} for a, b in ((_F16, _F32), (_F32, _F16))]},
}

_DIRECT = {"squareKernel": True, "symmetricPadding": True}
# The stricter rules for its direct convolution kernels, and for depthwise convolution in release 18.05.
_DIRECT_OR_DEPTHWISE = [
    {"attributes": {"group": 1}, "facts": {**_DIRECT, "kernelSize": 1, "stride": {"max": 3}}},
    {"attributes": {"group": 1}, "facts": {**_DIRECT, "kernelSize": [3, 5], "stride": {"max": 2}}},
    {"facts": {"depthwise": True, "depthMultiplier": 1}, **_q8_only_if(facts={"kernelSize": 3})},
]

PRESETS: dict[str, Rules] = {
    "armnn-cl": _ARMNN_CL,
    "armnn-cl-direct": _ARMNN_CL | _each("Conv", _F16, _F32, _Q8, **_UNDILATED, anyOf=_DIRECT_OR_DEPTHWISE),
}
