"""A model in LiteRT's CompiledModel, which is Python's only way to the GPU and to float16 on the CPU."""

import atexit
import math
import statistics
import timeit
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from ai_edge_litert import compiled_model as litert

from app.backends.litert.interpreted import InterpretedModel
from app.backends.litert.log import Delegation, failing_as, own_words
from app.backends.litert.options import Options, Processor
from app.backends.litert.outline import Outline
from app.backends.native import captured
from app.errors import NotRunnable, RunFailed
from app.graph.ir import Array
from app.schemas.measurements import OperationResult

# XNNPACK's flags QS8 and QU8, which it has by default, and FORCE_FP16.
XNNPACK_FLOAT16 = 0b111
_READ_BACKS = 9


@cache
def _environment() -> Any:
    """The process has one environment, since that holds the GPU's device and its compiled shaders."""
    environment = litert.Environment.create()
    atexit.register(captured()(environment.close))
    return environment


class CompiledModel:
    def __init__(self, outline: Outline, options: Options) -> None:
        self._outline = outline
        self._options = options
        self._delegation: Delegation | None = None
        self._compile()

    def _compile(self) -> None:
        source = self._outline.source
        signature = self._outline.signature()
        self._signature = signature.index if signature else 0
        if signature is None:
            _require_distinct_names(self._outline)
        with failing_as(NotRunnable) as log:
            settings = {"environment": _environment(), "options": _litert_options(self._options)}
            if isinstance(source, bytes):
                self._model = litert.CompiledModel.from_buffer(source, **settings)
            else:
                self._model = litert.CompiledModel.from_file(str(source), **settings)
            names = self._model.get_signature_by_index(self._signature)
            self._create_buffers()
        self.compile_log = log.text
        self._check_delegation(log.text)
        # Buffers come in the signature's order, which need not be the file's.
        inputs = [signature.inputs[name] for name in names["inputs"]] if signature else self._outline.inputs
        outputs = [signature.outputs[name] for name in names["outputs"]] if signature else self._outline.outputs
        if not (set(self._outline.fed) <= set(inputs) and set(self._outline.outputs) <= set(outputs)):
            raise NotRunnable("The file's signature leaves out some of its inputs or outputs. Convert the model again.")
        self._input_positions = [inputs.index(tensor) for tensor in self._outline.fed]
        self._output_positions = [outputs.index(tensor) for tensor in self._outline.outputs]
        self._must_compile = False

    def _create_buffers(self) -> None:
        self._inputs = self._model.create_input_buffers(self._signature)
        self._outputs = self._model.create_output_buffers(self._signature)
        self._read_back_us: float | None = None

    def _check_delegation(self, log: str) -> None:
        """LiteRT falls back to the CPU without a word, and then even calls the model fully accelerated."""
        if self._options.processor is not Processor.GPU:
            return
        self._delegation = Delegation.of(log, self._outline.operation_count)
        if not self._delegation.partitions:
            reasons = "".join(f" {x.op}: {x.reason}" for x in self._delegation.refusals)
            raise NotRunnable(f"The GPU takes none of the model's operations.{reasons}")

    def bind(self, inputs: Sequence[Array]) -> None:
        if self._must_compile:
            self._compile()
        arrays = dict(zip(self._input_positions, inputs, strict=True))
        new_shapes = {}
        for position, array in arrays.items():
            details = self._inputs[position].get_tensor_details()
            if array.dtype.name != details["dtype"]:
                raise NotRunnable(f"The model takes {details['dtype']} where it was given {array.dtype.name}.")
            if list(array.shape) != details["shape"]:
                new_shapes[position] = array.shape
        if new_shapes:
            self._resize(new_shapes)
        self._must_compile = self._outline.has_resources
        try:
            for position, array in arrays.items():
                # As bytes, since the Python wrapper knows fewer types than the runtime does.
                self._inputs[position].write(np.ascontiguousarray(array).reshape(-1).view(np.int8))
        except (RuntimeError, ValueError) as error:
            raise NotRunnable(own_words(error)) from None

    def _resize(self, shapes: Mapping[int, tuple[int, ...]]) -> None:
        # Should this fail, it leaves the model half resized.
        self._must_compile = True
        with failing_as(NotRunnable) as log:
            for position, shape in shapes.items():
                self._model.resize_input_tensor(position, shape, self._signature, strict=False)
            self._create_buffers()
        self._check_delegation(log.text)

    def invoke(self) -> None:
        try:
            self._model.run_by_index(self._signature, self._inputs, self._outputs)
        except (RuntimeError, ValueError) as error:
            raise RunFailed(own_words(error)) from None

    def outputs(self) -> list[Array]:
        try:
            return [_read(self._outputs[position]) for position in self._output_positions]
        except (RuntimeError, ValueError, TypeError) as error:
            raise RunFailed(own_words(error)) from None

    def operations(self) -> list[OperationResult]:
        if self._delegation:
            return self._delegation.operations(self._outline)
        # CompiledModel tells only whether XNNPACK took everything. It picks operations alike in either precision.
        # The stand-in has no inputs, so it gives no times, which would be those of float32.
        results = InterpretedModel(self._outline, replace(self._options, precision="float32")).operations()
        if self._model.is_fully_accelerated():
            return [result.model_copy(update={"accelerated": True}) for result in results]
        if all(result.accelerated for result in results):
            return [result.model_copy(update={"accelerated": None}) for result in results]
        return results

    def details(self) -> Mapping[str, str]:
        details = {"precision": self._options.precision}
        if self._delegation:
            details["partitions"] = str(self._delegation.partitions)
            if self._delegation.taken is not None:
                details["operationsOnGpu"] = str(self._delegation.taken)
            self._read_back_us = self._read_back_us or self._time_read_back()
            details["readBackUs"] = f"{self._read_back_us:.1f}"
        return details

    def _time_read_back(self) -> float:
        """What a program pays on top of a run to have the outputs in host memory. Benchmark tools leave it out."""
        return statistics.median(timeit.repeat(self.outputs, number=1, repeat=_READ_BACKS)) * 1e6


def _require_distinct_names(outline: Outline) -> None:
    """LiteRT makes up a signature from the tensors' names, and its own error does not tell that one is repeated."""
    for tensors in (outline.inputs, outline.outputs):
        if len(set(map(outline.name_of, tensors))) < len(set(tensors)):
            raise NotRunnable("On the GPU and in float16, LiteRT needs a name of its own for each input and output.")


def _litert_options(options: Options) -> Any:
    cpu = litert.CpuOptions(options.threads, kernel_mode=None if options.xnnpack else litert.CpuKernelMode.BUILTIN)
    if options.processor is Processor.CPU:
        return litert.Options(litert.HardwareAccelerator.CPU, replace(cpu, xnnpack_flags=XNNPACK_FLOAT16))
    # Without the benchmark mode, a run returns as soon as its work is queued.
    gpu = litert.GpuOptions(enforce_f32=options.precision == "float32", benchmark_mode=True, **options.gpu_switches)
    return litert.Options(litert.HardwareAccelerator.GPU | litert.HardwareAccelerator.CPU, cpu, gpu)


def _read(buffer: Any) -> Array:
    details = buffer.get_tensor_details()
    dtype = np.dtype(details["dtype"])
    return buffer.read(math.prod(details["shape"]) * dtype.itemsize, np.int8).view(dtype).reshape(details["shape"])
