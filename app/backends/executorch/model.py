"""One method of a .pte file, loaded."""

import io
import mmap
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import torch

from app.backends.executorch import runtime
from app.backends.native import quoting
from app.errors import Invalid, MusterError, NotRunnable, RunFailed
from app.formats import pte_file
from app.graph.ir import Array
from app.graph.resolve import with_shape
from app.schemas.measurements import OperationResult

# The package has others, but they would simulate an accelerator or use one, and this device is the CPU.
_CPU_DELEGATE = "XnnpackBackend"
_NOT_DELEGATED = "The export gave it to no delegate."


class ExecuTorchModel:
    def __init__(self, path: Path, threads: int) -> None:
        self._path = path
        self._threads = threads
        self._method = _method_in(path)
        _require_runnable(self._method)
        self._arguments: list[Any] = []
        self._load()

    def _load(self) -> None:
        runtime.use_threads(self._threads)
        try:
            with redirect_stderr(io.StringIO()) as log:
                self._loaded = runtime.LoadedMethod(self._path, self._method.name)
        except RuntimeError as error:
            raise _quoting(NotRunnable, "ExecuTorch cannot load the model", log, error) from error
        self._has_run = False

    def bind(self, inputs: Sequence[Array]) -> None:
        if len(inputs) != len(self._method.inputs):
            raise NotRunnable(f"The model takes {len(self._method.inputs)} inputs, and got {len(inputs)}.")
        given = iter(inputs)
        self._arguments = [
            _tensor_for(x, next(given)) if isinstance(x, pte_file.TensorArgument) else x for x in self._method.arguments
        ]
        if self._loaded.native is None or (self._has_run and self._method.holds_state):
            self._load()

    def invoke(self) -> None:
        self._has_run = True
        try:
            with redirect_stderr(io.StringIO()) as log:
                # A run may reuse its inputs' memory, so an application too must set them each time.
                self._loaded.native.set_inputs(self._arguments)
                self._loaded.native.execute()
        except RuntimeError as error:
            self._loaded.native = None  # It stopped halfway, so the next inputs get it afresh.
            raise _quoting(RunFailed, "ExecuTorch failed", log, error) from error

    def outputs(self) -> list[Array]:
        results = self._loaded.native.get_outputs()
        return [_array_of(results[position]) for position in self._method.outputs]

    def operations(self) -> list[OperationResult]:
        calls = self._method.calls(most=sys.maxsize)
        return [OperationResult.of(x, taken, reason=None if taken else _NOT_DELEGATED) for x, taken in calls]

    def details(self) -> Mapping[str, str]:
        return {"method": self._method.name, "delegates": _CPU_DELEGATE if self._method.delegates else "none"}


def _method_in(path: Path) -> pte_file.Method:
    with path.open("rb") as file:
        if not pte_file.recognises(memoryview(file.read(8))):
            raise NotRunnable("ExecuTorch runs only .pte files.")
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    try:
        return pte_file.Method(memoryview(content))
    except Invalid as error:
        raise NotRunnable(error.detail) from None


def _require_runnable(method: pte_file.Method) -> None:
    advice = "Measure it with your own build of the runtime, through the back end `command`."
    if delegates := sorted(set(method.delegates) - {_CPU_DELEGATE}):
        raise NotRunnable(f"It was exported for {', '.join(delegates)}, and only XNNPACK runs here. {advice}")
    if operators := sorted(set(method.operators) - runtime.KERNELS):
        raise NotRunnable(f"ExecuTorch's Python package has no kernel for {', '.join(operators)}. {advice}")


def _quoting(kind: type[MusterError], what: str, log: io.StringIO, error: RuntimeError) -> MusterError:
    """Its exceptions hold only a code. The words are in the log that it writes to `sys.stderr`."""
    return quoting(kind, what, RuntimeError(" ".join([*log.getvalue().split(), str(error)])))


def _tensor_for(argument: pte_file.TensorArgument, array: Array) -> Any:
    """The runtime checks neither an open tensor's sizes one by one, nor the order of its axes in memory."""
    try:
        with_shape(argument.operand, array.shape)
    except Invalid as error:
        raise NotRunnable(error.detail) from None
    laid_out = array.transpose(argument.dim_order).copy()
    if array.dtype == ml_dtypes.bfloat16:
        tensor = torch.from_numpy(laid_out.view(np.int16)).view(torch.bfloat16)
    else:
        tensor = torch.from_numpy(laid_out)
    return tensor.permute(np.argsort(argument.dim_order).tolist())


def _array_of(result: Any) -> Array:
    if not isinstance(result, torch.Tensor):
        return np.array(result)
    tensor = result.contiguous()
    return (
        tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16) if tensor.dtype == torch.bfloat16 else tensor.numpy()
    )
