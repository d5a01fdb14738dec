"""An example fleet and an example graph. The fleet's figures are made up, and labelled so."""

from typing import Any

import numpy as np

from app.graph.ir import Array

MODEL = "mandelbrot"
SELECTOR = "example=true"
_ROWS = 21
_COLUMNS = 72
_ITERATIONS = 16
_SHADES = " ..,,::--==++*#%@"


def _device(name: str, kind: str, host: str, rows: dict[str, tuple[float, float]], **more: Any) -> dict[str, Any]:
    table = [{"type": key, "info": {"execTime": time, "powerUsage": energy}} for key, (time, energy) in rows.items()]
    return {
        "name": f"example-{name}",
        "type": kind,
        "vendor": "Example (made-up figures)",
        "host": f"example-{host}",
        "labels": {"example": "true"},
        "capabilities": {"driverVersion": "1.0", "operandPerformance": table, **more},
    }


def fleet() -> list[dict[str, Any]]:
    f32 = "TENSOR_FLOAT32"
    f16 = "TENSOR_FLOAT16"
    q8 = "TENSOR_QUANT8_ASYMM"
    bool8 = "TENSOR_BOOL8"
    basic = {"supported": True, "flags": ["ROUND_TO_NEAREST", "INF_NAN"]}
    full = {"supported": True, "flags": ["ROUND_TO_NEAREST", "INF_NAN", "DENORM", "FMA"]}
    absent = {"supported": False}
    npu_operators = [
        "Conv",
        "Gemm",
        "MatMul",
        "Add",
        "Sub",
        "Mul",
        "Relu",
        "Clip",
        "MaxPool",
        "AveragePool",
        "Reshape",
        "Concat",
    ]
    return [
        _device(
            "phone-cpu",
            "CPU",
            "phone",
            {f32: (1.6, 0.8), "TENSOR_INT32": (1.6, 0.8), q8: (0.7, 0.35), bool8: (1.6, 0.8)},
            floatingPoint={"half": full, "single": full, "double": full},
            supportsPermutation=True,
        ),
        _device(
            "phone-gpu",
            "GPU",
            "phone",
            {f32: (0.4, 0.5), f16: (0.2, 0.25), bool8: (0.4, 0.5)},
            relaxedFloat32toFloat16PerformanceTensor={"execTime": 0.2, "powerUsage": 0.25},
            floatingPoint={"half": basic, "single": basic, "double": absent},
            launchUs=60,
        ),
        _device(
            "phone-npu",
            "ACCELERATOR",
            "phone",
            {q8: (0.05, 0.02), f16: (0.1, 0.05)},
            relaxedFloat32toFloat16PerformanceTensor={"execTime": 0.1, "powerUsage": 0.05},
            floatingPoint={"half": basic, "single": absent, "double": absent},
            operations={op: {"maxRank": 4, "staticShapes": True} for op in npu_operators},
            launchUs=150,
        ),
        _device(
            "board-cpu",
            "CPU",
            "board",
            {f32: (6, 0.7), "TENSOR_INT32": (6, 0.7), q8: (3, 0.4), bool8: (6, 0.7)},
            floatingPoint={"half": absent, "single": full, "double": full},
        ),
    ]


def graph() -> dict[str, Any]:
    """Counts, for each point c, the iterations of z = z^2 + c for which z stays near the origin."""
    operations = []

    def add(name: str, op: str, *inputs: str, **attributes: Any) -> str:
        operations.append({"name": name, "op": op, "inputs": inputs, "outputs": [name], "attributes": attributes})
        return name

    x = "real"
    y = "imaginary"
    counts = []
    for n in range(_ITERATIONS):
        xx = add(f"xx{n}", "Mul", x, x)
        yy = add(f"yy{n}", "Mul", y, y)
        xy = add(f"xy{n}", "Mul", x, y)
        near = add(f"near{n}", "Less", add(f"norm{n}", "Add", xx, yy), "four")
        counts.append(add(f"count{n}", "Cast", near, to=1))
        x = add(f"x{n}", "Add", add(f"difference{n}", "Sub", xx, yy), "real")
        y = add(f"y{n}", "Add", add(f"twice{n}", "Add", xy, xy), "imaginary")
    plane = {"type": "TENSOR_FLOAT32", "shape": [_ROWS, _COLUMNS]}
    return {
        "operands": {"real": plane, "imaginary": plane, "four": {"type": "TENSOR_FLOAT32", "data": 4}},
        "outputs": [add("iterations", "Sum", *counts)],
        "operations": operations,
        "inputs": ["real", "imaginary"],
    }


def inputs() -> dict[str, Array]:
    real, imaginary = np.meshgrid(np.linspace(-2.1, 0.8, _COLUMNS), np.linspace(-1.15, 1.15, _ROWS))
    return {"real": real.astype(np.float32), "imaginary": imaginary.astype(np.float32)}


def picture(iterations: Array) -> str:
    return "\n".join("".join(_SHADES[int(count)] for count in row) for row in iterations)
