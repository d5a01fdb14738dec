"""A model in LiteRT's Interpreter, which serves the CPU and external delegates."""

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType, load_delegate

from app.backends.litert.log import failing_as, own_words
from app.backends.litert.options import Options, Processor
from app.backends.litert.outline import Outline
from app.errors import NotRunnable, RunFailed
from app.graph.ir import Array
from app.schemas.measurements import OperationResult

_ENTRY_POINTS = ("tflite_plugin_create_delegate", "tflite_plugin_destroy_delegate")


@dataclass(frozen=True)
class _Node:
    """An operation of the file, or a partition: the operations that a delegate runs in one go."""

    inputs: frozenset[int]
    outputs: frozenset[int]


class InterpretedModel:
    def __init__(self, outline: Outline, options: Options) -> None:
        self._outline = outline
        self._options = options
        self._bound: dict[int, Array] | None = None
        self._start()

    def _start(self) -> None:
        is_external = self._options.processor is Processor.EXTERNAL
        with failing_as(NotRunnable):
            self._interpreter = _interpreter(self._outline.source, self._options)
            # XNNPACK is applied only as tensors are allocated, so the partitions so far are the external delegate's.
            self._external_partitions = _nodes(self._interpreter)[1] if is_external else []
            if is_external and not self._external_partitions:
                raise NotRunnable(f"The delegate {self._options.library} takes none of the model's operations.")
            self._interpreter.allocate_tensors()
        self._shapes = {detail["index"]: tuple(detail["shape"]) for detail in self._interpreter.get_input_details()}
        self._must_start = False

    def bind(self, inputs: Sequence[Array]) -> None:
        self._bound = None
        if self._must_start:
            self._start()
        arrays = dict(zip(self._outline.fed, inputs, strict=True))
        shapes = {tensor: array.shape for tensor, array in arrays.items()}
        if not shapes.items() <= self._shapes.items():
            self._resize(shapes)
        self._must_start = self._outline.has_resources
        try:
            self._interpreter.reset_all_variables()
            for tensor, array in arrays.items():
                self._interpreter.set_tensor(tensor, array)
        except (RuntimeError, ValueError) as error:
            raise NotRunnable(own_words(error)) from None
        self._bound = arrays

    def _resize(self, shapes: Mapping[int, tuple[int, ...]]) -> None:
        # Should this fail, it leaves the model half resized and without its delegates.
        self._must_start = True
        with failing_as(NotRunnable):
            for tensor, shape in shapes.items():
                self._interpreter.resize_tensor_input(tensor, np.array(shape, np.int32))
            self._interpreter.allocate_tensors()
        expected = self._external_partitions
        if expected and _nodes(self._interpreter)[1][: len(expected)] != expected:
            raise NotRunnable(f"The delegate {self._options.library} gives up operations at these input shapes.")
        self._shapes.update(shapes)

    def invoke(self) -> None:
        try:
            self._interpreter.invoke()
        except (RuntimeError, ValueError) as error:
            raise RunFailed(own_words(error)) from None

    def outputs(self) -> list[Array]:
        try:
            return [np.asarray(self._interpreter.get_tensor(tensor)) for tensor in self._outline.outputs]
        except (RuntimeError, ValueError) as error:
            raise RunFailed(own_words(error)) from None

    def operations(self) -> list[OperationResult]:
        """Under an external delegate, what XNNPACK takes has fallen back. No delegate gives reasons here."""
        operations, partitions = _nodes(self._interpreter)
        taken = _inside(self._external_partitions or partitions, operations)
        origins = self._outline.origins
        times = self._times(taken)
        return [OperationResult.of(origin, origin.index in taken, times.get(origin.index)) for origin in origins]

    def _times(self, taken: set[int]) -> dict[int, float]:
        """Alone on an accelerator, an operation would mostly show the cost of getting there and back."""
        if self._bound is None or self._options.processor is not Processor.CPU:
            return {}
        from app.backends.litert.timing import operation_times  # It imports LiteRT's schema, which is large.

        return operation_times(self._outline, self._bound, taken, self._start_cut)

    def _start_cut(self, content: bytes) -> tuple[Any, bool]:
        interpreter = _interpreter(content, self._options)
        interpreter.allocate_tensors()
        operations, partitions = _nodes(interpreter)
        return interpreter, len(operations) - 1 in _inside(partitions, operations)

    def details(self) -> Mapping[str, str]:
        """An external delegate does not tell its precision."""
        if self._external_partitions:
            return {"partitions": str(len(self._external_partitions))}
        return {"precision": "float32", "partitions": str(len(_nodes(self._interpreter)[1]))}


def _interpreter(source: Path | bytes, options: Options) -> Any:
    resolver = OpResolverType.AUTO if options.xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return Interpreter(
        **{"model_content" if isinstance(source, bytes) else "model_path": source},
        experimental_delegates=[_start_delegate(options)] if options.processor is Processor.EXTERNAL else None,
        num_threads=options.threads,
        experimental_op_resolver_type=resolver,
    )


def _nodes(interpreter: Any) -> tuple[list[_Node], list[_Node]]:
    """The file's operations and the delegates' partitions. No public call lists them."""
    operations: list[_Node] = []
    partitions: list[_Node] = []
    for details in interpreter._get_ops_details():  # noqa: SLF001 (pyproject.toml bounds LiteRT's version)
        node = _Node(frozenset(details["inputs"].tolist()), frozenset(details["outputs"].tolist()))
        (partitions if details["op_name"] == "DELEGATE" else operations).append(node)
    return operations, partitions


def _inside(partitions: Sequence[_Node], operations: Sequence[_Node]) -> set[int]:
    """The indices of the operations that lie between a partition's inputs and its outputs."""
    producers = {tensor: index for index, operation in enumerate(operations) for tensor in operation.outputs}
    inside: set[int] = set()
    for partition in partitions:
        tensors = set(partition.outputs - partition.inputs)
        while tensors:
            index = producers.get(tensors.pop())
            if index is not None and index not in inside:
                inside.add(index)
                tensors |= operations[index].inputs - partition.inputs
    return inside


def _start_delegate(options: Options) -> Any:
    """Loads a vendor's library that has TFLite's external delegate interface."""
    path = str(Path(options.library).absolute())
    with failing_as(NotRunnable):
        # LiteRT prints a traceback as it cleans up after a library that it cannot use, so that is ruled out first.
        try:
            library = ctypes.CDLL(path)
        except OSError as error:
            raise NotRunnable(f"The delegate library cannot be loaded: {error}.") from None
        for name in _ENTRY_POINTS:
            if not hasattr(library, name):
                raise NotRunnable(f"{path} is not an external delegate: it has no function {name}.")
        return load_delegate(path, dict(options.delegate_options))
