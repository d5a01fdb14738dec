"""The two things that OpenVINO runs: the user's own file, and a graph that Muster exported."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import openvino

from app.backends.interface import KernelTime
from app.backends.onnx_guard import require_self_contained
from app.backends.onnx_nodes import outline
from app.backends.openvino.core import (
    PRECISION,
    DeviceCompiler,
    InferRequest,
    execution_devices,
    failing_as,
    require_count,
)
from app.backends.openvino.operations import operations_of, product_precisions, profile
from app.errors import NotRunnable
from app.formats import onnx_file, openvino_ir, tflite_file
from app.graph.ir import Array
from app.schemas.measurements import OperationResult

_HEADER_BYTES = 256
# A graph's float32 is float32. Left alone, OpenVINO takes bfloat16 or float16 wherever the hardware has it.
_FULL_PRECISION = {"EXECUTION_MODE_HINT": "ACCURACY"}
_FLOAT16 = {PRECISION: "f16"}


class OpenVinoModel:
    def __init__(self, path: Path, compiler: DeviceCompiler, static_shapes: bool) -> None:
        """With `static_shapes`, a model with open sizes is compiled for the shapes that are bound."""
        self._path = path
        self._format = _format_of(path)
        if self._format == "onnx":
            require_self_contained(path)
        self._compiler = compiler
        self._model = compiler.read_file(path, self._format)
        self._follows_shapes = static_shapes and any(x.partial_shape.is_dynamic for x in self._model.inputs)
        self._compiled_shapes: list[tuple[int, ...]] | None = None
        self._inputs: Sequence[Array] = ()
        if not self._follows_shapes:
            self._request = InferRequest(compiler.compile(self._model))

    def bind(self, inputs: Sequence[Array]) -> None:
        if self._follows_shapes and [x.shape for x in inputs] != self._compiled_shapes:
            self._request = InferRequest(self._compiler.compile(self._model_for(inputs)))
            self._compiled_shapes = [x.shape for x in inputs]
        self._request.bind(inputs)
        self._inputs = inputs

    def invoke(self) -> None:
        self._request.invoke()

    def outputs(self) -> list[Array]:
        return self._request.outputs()

    def operations(self) -> list[OperationResult]:
        model = self._model_for(self._inputs)
        return operations_of(self._path, self._format, model, self._compiler, self._inputs)

    def details(self) -> Mapping[str, str]:
        compiled = self._request.compiled
        details = {"devices": ", ".join(execution_devices(compiled))}
        if precision := _float_precision(compiled, self._compiler.device):
            details["precision"] = precision
        if products := product_precisions(compiled):
            details["products"] = ", ".join(f"{count} in {kind}" for kind, count in products.most_common())
        return details

    def _model_for(self, inputs: Sequence[Array]) -> Any:
        if not self._follows_shapes:
            return self._model
        require_count(inputs, len(self._model.inputs))
        model = self._model.clone()
        with failing_as(NotRunnable, "OpenVINO cannot give the model these shapes"):
            model.reshape({index: openvino.PartialShape(list(x.shape)) for index, x in enumerate(inputs)})
        return model


def _format_of(path: Path) -> str:
    with path.open("rb") as file:
        header = memoryview(file.read(_HEADER_BYTES))
    if tflite_file.recognises(header):
        return "tflite"
    if onnx_file.recognises(header):
        return "onnx"
    if openvino_ir.recognises(header):
        return openvino_ir.NAME
    raise NotRunnable("On OpenVINO, Muster runs IR, ONNX and TFLite files, and this is neither. Convert the model.")


def _float_precision(compiled: Any, device: str) -> str | None:
    """What the device computes floats in. AUTO and HETERO keep each device's properties apart."""
    offered = compiled.get_property("SUPPORTED_PROPERTIES")
    if PRECISION in offered:
        found = compiled.get_property(PRECISION)
    elif "DEVICE_PROPERTIES" in offered:
        found = compiled.get_property("DEVICE_PROPERTIES").get(device, {}).get(PRECISION)
    else:
        return None
    if found is None:
        return None
    # In accuracy mode the type is dynamic: each tensor keeps the type that the file gives it.
    return "the file's own" if found.is_dynamic() else str(found.get_type_name())


class OpenVinoExport:
    def __init__(self, compiler: DeviceCompiler, content: bytes, in_float16: bool = False) -> None:
        self._precision = _FLOAT16 if in_float16 else _FULL_PRECISION
        self._compiler = compiler
        self._model = compiler.read(content)
        # OpenVINO drops the copy that makes an output, and with it the name that tells of the operation.
        self._copied_from = {x.output[0]: x.input[0] for x in outline(content).graph.node if x.op_type == "Identity"}
        self._request = InferRequest(compiler.compile(self._model, self._precision))
        if others := set(execution_devices(self._request.compiled)) - {compiler.device}:
            # Otherwise their abilities and times would pass for this device's.
            raise NotRunnable(f"OpenVINO would run part of the graph on {', '.join(sorted(others))}.")

    def run(self, inputs: Sequence[Any]) -> Sequence[Any]:
        self._request.bind(inputs)
        self._request.invoke()
        return self._request.outputs()

    def kernels(self, inputs: Sequence[Any]) -> Sequence[KernelTime]:
        kernels = profile(self._model, self._compiler.compile(self._model, self._precision, profiled=True), inputs)
        return [replace(kernel, name=self._copied_from.get(kernel.name, kernel.name)) for kernel in kernels]
