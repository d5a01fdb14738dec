"""The engine on an NVIDIA GPU. A program's calls are recorded once as CUDA graphs, so a run pays for one launch."""

import contextlib
import ctypes
import itertools
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import cupy
import cupyx  # type: ignore[import-not-found, import-untyped, unused-ignore]
import numpy as np
import pynvml

from app import __version__
from app.backends.interface import STRICT, Backend, BackendConfig, Hardware, LoadedGraph, Numerics
from app.backends.numpy import kernel_kinds
from app.engine.builder import Call, HostCall
from app.engine.executable import Executable
from app.engine.program import DynamicSlot, Program, Target, checkpoint, read_slot, write_slot
from app.engine.views import is_row_major
from app.errors import MusterError, NotRunnable, RunFailed, TooLarge
from app.graph.ir import Array, Graph, Operand

_CUDA_RUNTIME = cupy.cuda.runtime
# These need no kernel: they become constants as soon as a graph or a branch meets its inputs' shapes.
_FOLDED = {"Shape", "Size"}
_WORKSPACE_BYTES = 32 * 2**20
# Readings of the clock with nothing between them, which show what a reading costs.
_IDLE_STAMPS = 5
_STAMP = cupy.RawKernel(
    """extern "C" __global__ void stamp(long long* times, int at) {
        long long now;
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
        times[at] = now;
    }""",
    "stamp",
)
_WEIGH_TAPS = cupy.ElementwiseKernel(
    "raw T patches, raw T taps, int32 count, int32 channels",
    "T y",
    """const ptrdiff_t channel = i % channels, first = (i - channel) * count + channel;
    T total = 0;
    for (int tap = 0; tap < count; ++tap) total += patches[first + tap * channels] * taps[tap * channels + channel];
    y = total;""",
    "weigh_taps",
)


@cache
def _formula(expression: str) -> Callable[..., Any]:
    compiled = cupy.ElementwiseKernel("T x", "T y", f"y = {expression}", "formula")
    return lambda x, out: compiled(x, out)


def _turn_off_cub() -> None:
    """CUB's reductions take seconds each to compile, or read back a value, which a CUDA graph cannot do.

    CuPy's public switch is an environment variable that it reads on import, which may have happened already.
    pyproject.toml bounds CuPy's version for these private calls.
    """
    cupy._core.set_routine_accelerators([])  # noqa: SLF001 (see above)
    cupy._core.set_reduction_accelerators([])  # noqa: SLF001 (see above)


class _Cuda:
    """One stream, and cuBLAS on it. cuBLAS is called directly, as CuPy refuses to call it while a graph is recorded."""

    def __init__(self) -> None:
        from cuda.pathfinder import load_nvidia_dynamic_lib  # type: ignore[import-not-found, unused-ignore]

        self.stream = cupy.cuda.Stream(non_blocking=True)
        self.lock = threading.RLock()
        self._blas = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
        self._handle = ctypes.c_void_p()
        self._workspace = cupy.empty(_WORKSPACE_BYTES, np.uint8)
        self._call("cublasCreate_v2", ctypes.byref(self._handle))
        self._call("cublasSetStream_v2", self._handle, ctypes.c_void_p(self.stream.ptr))
        self._call("cublasSetWorkspace_v2", self._handle, _pointer(self._workspace), ctypes.c_size_t(_WORKSPACE_BYTES))
        _turn_off_cub()

    def _call(self, function: str, *arguments: Any) -> None:
        if status := getattr(self._blas, function)(*arguments):
            raise RuntimeError(f"{function} gave the status {status}")

    def formula(self, expression: str) -> Callable[..., Any]:
        return _formula(expression)

    def weigh_taps(self, patches: Array, taps: Array, out: Array) -> None:
        _WEIGH_TAPS(patches, taps, taps.size // out.shape[-1], out.shape[-1], out)

    def batched_matmul(self, a: Array, b: Array, out: Array) -> None:
        def described(x: Array) -> tuple[Any, ...]:
            rows, columns = x.shape[1:]
            lead = (x.strides[1] if rows > 1 else columns * x.itemsize) if is_row_major(x) else x.strides[2]
            return _pointer(x), lead // x.itemsize, ctypes.c_longlong(x.strides[0] // x.itemsize)

        letter, number = ("S", ctypes.c_float) if out.dtype == np.float32 else ("D", ctypes.c_double)
        one, zero = ctypes.byref(number(1)), ctypes.byref(number(0))
        # cuBLAS goes by columns, so it is asked for the transposed product.
        form = int(not is_row_major(b)), int(not is_row_major(a)), out.shape[2], out.shape[1], a.shape[2]
        operands = one, *described(b), *described(a), zero, *described(out)
        self._call(f"cublas{letter}gemmStridedBatched", self._handle, *form, *operands, len(out))


def _pointer(x: Any) -> ctypes.c_void_p:
    return ctypes.c_void_p(x.data.ptr)


@cache
def _cuda() -> _Cuda:
    return _Cuda()


@dataclass
class _CallBatch:
    """Consecutive calls, all on the GPU or all on the host. They are grouped by operation; "" is a transfer."""

    on_host: bool
    groups: list[tuple[str, list[Call]]]
    graph: Any = None
    # The same graph with a reading of the GPU's clock after each operation, and where the readings go.
    timed_graph: Any = None
    stamps: Any = None

    def call(self, after_each: Callable[[str], object] = lambda _: None) -> None:
        for name, calls in self.groups:
            try:
                for call in calls:
                    call()
            except (MusterError, MemoryError):
                raise
            except Exception as error:
                what = f"Operation '{name}'" if name else "A transfer"
                raise RunFailed(f"{what} failed: {str(error) or type(error).__name__}") from error
            after_each(name)


def _batched(named_calls: Sequence[tuple[str, Call]]) -> list[_CallBatch]:
    batches = []
    for on_host, consecutive in itertools.groupby(named_calls, lambda pair: isinstance(pair[1], HostCall)):
        by_name = itertools.groupby(consecutive, lambda pair: pair[0])
        batches.append(_CallBatch(on_host, [(name, [call for _, call in pairs]) for name, pairs in by_name]))
    return batches


class _RecordedProgram(Program):
    def __init__(self, plain: Program, inputs: Sequence[Operand]) -> None:
        super().__init__(plain.target, plain.inputs, plain.outputs, plain.calls, plain.operation_starts, plain.nbytes)
        self._stream = _cuda().stream
        # A graph keeps the addresses of CuPy's temporaries, so no one else may be given that memory.
        self._pool = cupy.cuda.MemoryPool()
        self._host_inputs = [_staging(slot, operand) for slot, operand in zip(self.inputs, inputs, strict=True)]
        self._host_outputs = [(_staging(slot, operand), operand) for slot, operand in self.outputs]
        self._batches = _batched(self._named_calls())
        for batch in self._batches:
            if not batch.on_host:
                batch.graph = self._recorded(batch.call)
        self._stream.synchronize()

    def _named_calls(self) -> list[tuple[str, Call]]:
        """Every call of a run, in order, with its operation's name."""
        uploads = _transfers(self.inputs, self._host_inputs)
        downloads = _transfers([slot for slot, _ in self.outputs], [slot for slot, _ in self._host_outputs])
        return [
            *(("", partial(self._upload, slot, host)) for slot, host in uploads),
            *((name, call) for name, _, calls in self.calls_by_operation() for call in calls),
            *(("", partial(self._download, slot, host)) for slot, host in downloads),
        ]

    def _upload(self, slot: Any, host: Array) -> None:
        arrived = slot if slot.dtype == host.dtype else cupy.empty(slot.shape, host.dtype)
        # CuPy's own copies refuse to be recorded, as they cannot tell that the host memory is pinned and stays.
        _CUDA_RUNTIME.memcpyAsync(
            arrived.data.ptr, host.ctypes.data, host.nbytes, _CUDA_RUNTIME.memcpyHostToDevice, self._stream.ptr
        )
        if arrived is not slot:
            cupy.copyto(slot, arrived)

    def _download(self, slot: Any, host: Array) -> None:
        dense = cupy.ascontiguousarray(slot, host.dtype)
        _CUDA_RUNTIME.memcpyAsync(
            host.ctypes.data, dense.data.ptr, host.nbytes, _CUDA_RUNTIME.memcpyDeviceToHost, self._stream.ptr
        )

    def _recorded(self, work: Call) -> Any:
        with cupy.cuda.using_allocator(self._pool.malloc):
            self._stream.begin_capture()
            try:
                work()
            except BaseException:
                with contextlib.suppress(RuntimeError):
                    self._stream.end_capture()
                raise
            graph = self._stream.end_capture()
        graph.upload(self._stream)
        return graph

    def run(self, values: Sequence[Any], times_us: dict[str, float] | None = None) -> list[Any]:
        with np.errstate(all="ignore"):
            for slot, value in zip(self._host_inputs, values, strict=True):
                write_slot(slot, value)
            if times_us is not None:
                times_us |= {name: times_us.get(name, 0.0) for _, name in self.operation_starts}
            try:
                for batch in self._batches:
                    checkpoint.get()()
                    if times_us is not None:
                        (self._time_on_host if batch.on_host else self._time_on_gpu)(batch, times_us)
                    elif batch.on_host:
                        batch.call()
                    else:
                        batch.graph.launch(self._stream)
            finally:
                self._stream.synchronize()
            return [read_slot(slot, operand) for slot, operand in self._host_outputs]

    def _time_on_host(self, batch: _CallBatch, times_us: dict[str, float]) -> None:
        marks = [time.perf_counter()]
        batch.call(lambda _: marks.append(time.perf_counter()))
        for (name, _), seconds in zip(batch.groups, np.diff(marks).tolist(), strict=True):
            times_us[name] += seconds * 1e6

    def _time_on_gpu(self, batch: _CallBatch, times_us: dict[str, float]) -> None:
        """Uses the GPU's own clock: waiting for each operation would take longer than most of them do."""
        if batch.timed_graph is None:
            batch.stamps = cupy.zeros(_IDLE_STAMPS + len(batch.groups), np.int64)
            numbers = itertools.count()

            def stamp(_: str = "") -> None:
                _STAMP((1,), (1,), (batch.stamps, np.int32(next(numbers))))

            def work() -> None:
                for _ in range(_IDLE_STAMPS):
                    stamp()
                batch.call(stamp)

            batch.timed_graph = self._recorded(work)
        batch.timed_graph.launch(self._stream)
        idle, busy = np.split(np.diff(batch.stamps.get()) / 1e3, [_IDLE_STAMPS - 1])
        for (name, _), us in zip(batch.groups, np.maximum(busy - np.median(idle), 0).tolist(), strict=True):
            if name:
                times_us[name] += us


def _staging(slot: Any, operand: Operand) -> Any:
    """Host memory that a graph can copy from and to."""
    if isinstance(slot, DynamicSlot):
        return slot
    # The GPU widens and narrows float16, which would take the host longer than the whole run.
    dtype = operand.dtype if operand.dtype == np.float16 else slot.dtype
    return cupyx.zeros_pinned(slot.shape, dtype) if slot.size else np.empty(slot.shape, slot.dtype)


def _transfers(slots: Sequence[Any], staged: Sequence[Any]) -> list[tuple[Any, Array]]:
    return [(slot, host) for slot, host in zip(slots, staged, strict=True) if slot is not host and slot.size]


class _GpuTarget(Target):
    def finish(self, program: Program, inputs: Sequence[Operand]) -> Program:
        return _RecordedProgram(program, inputs)


@contextlib.contextmanager
def _on_gpu() -> Iterator[None]:
    cuda = _cuda()
    try:
        with cuda.lock, cuda.stream:
            yield
    except MusterError:
        raise
    except MemoryError as error:
        raise TooLarge("The GPU has too little memory for this run.") from error
    except Exception as error:
        raise RunFailed(f"The GPU failed: {str(error) or type(error).__name__}") from error


class _Prepared:
    def __init__(self, executable: Executable) -> None:
        self._executable = executable

    def prepare(self, inputs: Mapping[str, Any]) -> None:
        with _on_gpu():
            self._executable.prepare(inputs)

    def run(self, inputs: Mapping[str, Any], times_us: dict[str, float] | None = None) -> dict[str, Any]:
        with _on_gpu():
            return self._executable.run(inputs, times_us)


class CupyBackend(Backend):
    name = "cupy"

    def __init__(self, config: BackendConfig) -> None:
        try:
            product = _CUDA_RUNTIME.getDeviceProperties(_CUDA_RUNTIME.getDevice())["name"].decode()
            self._target = _GpuTarget(cupy, config.memory_limit_bytes, _cuda())
        except (RuntimeError, OSError) as error:
            raise NotRunnable(f"CuPy finds no GPU that it can use ({error}). Check the NVIDIA driver.") from None
        parts = [f"muster {__version__}", f"cupy {cupy.__version__}", f"cuda {_CUDA_RUNTIME.runtimeGetVersion()}"]
        with contextlib.suppress(pynvml.NVMLError):  # Containers often hide NVML.
            pynvml.nvmlInit()
            parts.append(f"driver {pynvml.nvmlSystemGetDriverVersion()}")
        self.hardware = Hardware("GPU", product, ", ".join(parts), pci_bus_id=cupy.cuda.Device().pci_bus_id)

    def load(self, graph: Graph, numerics: Numerics = STRICT) -> LoadedGraph:
        return _Prepared(Executable(graph, self._target, numerics.imitated))

    def operators(self) -> Mapping[str, str | None]:
        """Lists only operators with a kernel. Reference code runs on the host, so it belongs on a CPU device."""
        tuned = {op for op, kind in kernel_kinds().items() if kind == "tuned"}
        return dict.fromkeys(sorted(tuned | _FOLDED), "tuned")
