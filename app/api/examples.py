"""Bodies that the API docs show. Tests post them."""

DEVICE = {"type": "GPU", "vendor": "Arm", "host": "phone-1", "labels": {"lab": "east"}}
CAPABILITIES = {
    "driverVersion": "r44p0",
    "relaxedFloat32toFloat16PerformanceTensor": {"execTime": 0.15, "powerUsage": 0.2},
    "operandPerformance": [
        {"type": "TENSOR_FLOAT32", "info": {"execTime": 0.3, "powerUsage": 0.5}},
        {"type": "TENSOR_FLOAT16", "info": {"execTime": 0.15, "powerUsage": 0.2}},
    ],
    "floatingPoint": {"single": {"supported": True, "flags": ["ROUND_TO_NEAREST", "INF_NAN"]}},
    "operations": {"Add": {}, "Relu": {"maxRank": 4}},
}
GRAPH = {
    "operands": {
        "x": {"type": "TENSOR_FLOAT32", "shape": [3]},
        "offset": {"type": "TENSOR_FLOAT32", "shape": [3], "data": [1, 1, 1]},
    },
    "operations": [
        {"name": "shift", "op": "Add", "inputs": ["x", "offset"], "outputs": ["shifted"]},
        {"name": "rectify", "op": "Relu", "inputs": ["shifted"], "outputs": ["y"]},
    ],
    "inputs": ["x"],
    "outputs": ["y"],
}
PLACE = {"graph": GRAPH, "preference": "LOW_POWER"}
RUN = {"graph": GRAPH, "inputs": {"x": [-5, 0, 5]}}
TOKEN = {"name": "nightly", "role": "upload", "devices": "ci-*"}
