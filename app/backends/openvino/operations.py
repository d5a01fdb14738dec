"""Reads what OpenVINO made of a model: where each operation ran, for how long, and in which precision."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from app.backends.interface import KernelTime
from app.backends.native import repeat_for
from app.backends.onnx_nodes import FileNodes, file_operations, outline
from app.backends.openvino.core import CPU, DeviceCompiler, InferRequest, execution_devices
from app.errors import MusterError
from app.formats import openvino_ir, tflite_file
from app.formats.local import content_of, read_file
from app.graph.ir import Array, Origin
from app.schemas.measurements import OperationResult

_PROFILE_SECONDS = 0.5
# The layers that multiply matrices, with their operators in ONNX.
_PRODUCTS = {
    "Convolution": "Conv",
    "GroupConvolution": "Conv",
    "Deconvolution": "ConvTranspose",
    "ConvolutionBackpropData": "ConvTranspose",
    "FullyConnected": "MatMul",
    "MatMul": "MatMul",
    "Gemm": "Gemm",
}
# The end of a kernel's name, as in jit_avx2_I8. A layer's `runtimePrecision` may be only that of its stored weights.
_KERNEL_PRECISION = re.compile(r"_(b?f\d+|[iu]\d+)$", re.IGNORECASE)
_HETERO_PREFIX = re.compile(r"^subgraph\d+: ")
_MAX_WARM_RUNS = 20


def operations_of(
    path: Path, file_format: str, model: Any, compiler: DeviceCompiler, inputs: Sequence[Array]
) -> list[OperationResult]:
    compiled = compiler.compile(model, profiled=True)
    # A device that has the model to itself runs all of it. On the CPU there is no accelerator to tell of.
    is_whole = compiler.device != CPU and CPU not in execution_devices(compiled)
    is_split = compiler.device != CPU and not is_whole
    if file_format == "tflite":
        # OpenVINO's reader moves transposes through the graph, and the file's names are lost on the way.
        return [OperationResult.of(origin, True if is_whole else None) for origin in _tflite_operations(path)]
    if file_format == openvino_ir.NAME:
        kernels = profile(model, compiled, inputs, _PROFILE_SECONDS)
        return _ir_operations(path, kernels, compiler.devices_by_node(model) if is_split else {}, is_whole)
    nodes = FileNodes(outline(content_of(path)).graph)
    times_us = nodes.times_us(profile(model, compiled, inputs, _PROFILE_SECONDS), nodes.by_output.get)
    accelerated = _accelerated(nodes, tensors_by_node(model), compiler.devices_by_node(model)) if is_split else {}
    return [
        OperationResult.of(origin, True if is_whole else accelerated.get(origin.index), times_us.get(origin.index))
        for origin in file_operations(path)
    ]


def _ir_operations(
    path: Path, kernels: Sequence[KernelTime], devices: Mapping[str, str], is_whole: bool
) -> list[OperationResult]:
    """An IR's layers keep their names. A fused kernel's time goes to the first layer that it stands for."""
    times_us: dict[str, float] = defaultdict(float)
    for kernel in kernels:
        times_us[kernel.layer] += kernel.us
    accelerated = {name: device != CPU for name, device in devices.items()}
    return [
        OperationResult.of(origin, True if is_whole else accelerated.get(origin.name), times_us.get(origin.name))
        for origin in read_file(path).file_operations
    ]


def _tflite_operations(path: Path) -> tuple[Origin, ...]:
    try:
        return tflite_file.read(content_of(path), sys.maxsize).file_operations
    except MusterError:
        return ()


def _accelerated(nodes: FileNodes, tensors: Mapping[str, list[str]], devices: Mapping[str, str]) -> dict[int, bool]:
    """Says whether the accelerator computes each node's results. A node that it shares with the CPU is left out."""
    verdicts = defaultdict(set)
    for node, device in devices.items():
        for name in tensors.get(node, ()):
            if name in nodes.by_output:
                verdicts[nodes.by_output[name]].add(device != CPU)
    return {index: found.pop() for index, found in verdicts.items() if len(found) == 1}


def tensors_by_node(model: Any) -> dict[str, list[str]]:
    """The file's tensors that each node computes, or helps to.

    OpenVINO renames a file's nodes and splits them, as a Gemm into a product and a sum. Only the last part's result
    keeps its name, so the other parts take it from there.
    """
    tensors: dict[str, list[str]] = {}
    for node in reversed(model.get_ordered_ops()):
        if node.get_type_name() not in ("Parameter", "Result"):
            own = {name for x in node.outputs() for name in x.get_names()}
            readers = (port.get_node().friendly_name for x in node.outputs() for port in x.get_target_inputs())
            tensors[node.friendly_name] = sorted(own or {name for x in readers for name in tensors.get(x, ())})
    return tensors


def profile(model: Any, compiled: Any, inputs: Sequence[Array], seconds: float = 0) -> list[KernelTime]:
    """The mean of the warm runs within `seconds`. A kernel is named after the first tensor that it stands for, if any.

    `compiled` must be profiled, and must never have run.
    """
    request = InferRequest(compiled)
    request.bind(inputs)
    request.invoke()
    cold = request.native.profiling_info
    warm_runs = repeat_for(request.invoke, seconds, _MAX_WARM_RUNS)
    tensors, layers = tensors_by_node(model), _layers(compiled)
    kernels = []
    for first, overall in zip(cold, request.native.profiling_info, strict=True):
        if overall.status == overall.Status.EXECUTED:
            layer = _HETERO_PREFIX.sub("", overall.node_name)
            fused = layers.get(layer, {}).get("originalLayersNames", layer).split(",")
            name = next((tensor for node in fused for tensor in tensors.get(node, ())), "")
            # OpenVINO gives the mean of all runs so far, the cold one among them.
            warm = (overall.real_time * (warm_runs + 1) - first.real_time) / warm_runs
            us = max(warm.total_seconds() * 1e6, 0)
            kernels.append(KernelTime(name, _PRODUCTS.get(overall.node_type, ""), us, fused[0]))
    return kernels


def product_precisions(compiled: Any) -> Counter[str]:
    """How many convolutions and matrix products run in each precision. A quantized model may well run in float."""
    products = (layer for layer in _layers(compiled).values() if layer.get("layerType") in _PRODUCTS)
    precisions = (_KERNEL_PRECISION.search(layer.get("primitiveType", "")) for layer in products)
    return Counter(found[1].lower() for found in precisions if found)


def _layers(compiled: Any) -> dict[str, dict[str, str]]:
    """What the device says of each layer, by name."""
    try:
        nodes = compiled.get_runtime_model().get_ordered_ops()
    except RuntimeError:  # Not every device shows its layers.
        return {}
    return {node.friendly_name: {key: str(x.value) for key, x in node.get_rt_info().items()} for node in nodes}
