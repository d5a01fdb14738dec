"""The benchmark programs that `ssh` and `adb` can drive, and the arguments that each takes."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from app.backends.tools.outputs import BENCHMARK_MODEL, TRTEXEC, OutputFormat, tflite_shapes
from app.backends.tools.process import first_signature, require_usual_shapes
from app.base.transfers import mapped
from app.errors import Invalid, RunFailed
from app.schemas.agents import Task
from app.schemas.measurements import Scenario


@dataclass(frozen=True)
class Invocation:
    task: Task
    local_path: Path
    remote_path: str


@dataclass(frozen=True)
class PrecisionSwitch:
    """A flag that changes what a delegate computes floats in."""

    default: str
    other: str
    flag: str
    # A build has the flag if its file holds this text.
    trace: str


@dataclass(frozen=True)
class Delegate:
    device_type: str
    arguments: tuple[str, ...] = ()
    precision: PrecisionSwitch | None = None


@dataclass(frozen=True)
class BenchmarkProgram:
    name: str
    formats: tuple[str, ...]
    # The first is the default.
    delegates: Mapping[str, Delegate]
    # They come last, as some programs want the model's path there.
    arguments: Callable[[Invocation], list[str]]
    # With {threads} for their number. Empty if it takes none.
    thread_arguments: tuple[str, ...] = ()
    # The delegates for the CPU that every build has. Nothing on a board tells which others it was built with.
    cpu_delegates: tuple[str, ...] = ()
    environment: tuple[str, ...] = ()
    # Sets how many inferences start in a second.
    rate_flag: str | None = None
    # None if it cannot write its outputs.
    outputs: OutputFormat | None = None
    # Given the user's flags and a way to get the program's help, those to add which older builds would refuse.
    newer_flags: Callable[[Sequence[str], Callable[[], str]], list[str]] = lambda _flags, _help: []

    def delegate(self, name: str) -> Delegate:
        if name not in self.delegates:
            raise Invalid(f"{self.name} has no delegate '{name}'. Use one of: {', '.join(self.delegates)}.")
        return self.delegates[name]


def tflite_names(task: Task) -> str:
    """benchmark_model goes by the inputs' order, so a name may lose its commas."""
    return ",".join(x.name.replace(",", "_") for x in task.inputs)


def _whole_seconds(task: Task) -> str:
    return str(max(math.ceil(task.seconds), 1))


def _benchmark_model(invocation: Invocation) -> list[str]:
    task = invocation.task
    shapes = [f"--input_layer={tflite_names(task)}", f"--input_layer_shape={tflite_shapes(task)}"]
    return [
        f"--graph={invocation.remote_path}",
        f"--min_secs={task.seconds:g}",
        # Its default of 50 runs could take minutes at a low rate.
        *([] if task.scenario is Scenario.BURST else ["--num_runs=1"]),
        *(shapes if task.is_resized else []),
        *_signature("--signature_to_run_for", invocation),
    ]


def _litert_benchmark(invocation: Invocation) -> list[str]:
    require_usual_shapes(invocation.task, "litert-benchmark takes no shapes, so use benchmark_model.")
    return [f"--model={invocation.remote_path}", *_signature("--signature", invocation)]


def _signature(flag: str, invocation: Invocation) -> list[str]:
    key = first_signature(invocation.local_path, invocation.task)
    return [f"{flag}={key}"] if key else []


def _perf_test(invocation: Invocation) -> list[str]:
    sizes = _named_sizes(invocation) if invocation.task.is_resized else {}
    overrides = [word for name, size in sizes.items() for word in ("-f", f"{name}:{size}")]
    duration = ["-m", "duration", "-t", _whole_seconds(invocation.task)]
    return ["-I", "-s", *duration, *overrides, invocation.remote_path]


def _named_sizes(invocation: Invocation) -> dict[str, int]:
    """onnxruntime_perf_test sets an open size by its name, and takes any other to be 1."""
    from app.backends.onnx_nodes import outline

    inputs = outline(mapped(invocation.local_path)).graph.input
    dimensions = {x.name: x.type.tensor_type.shape.dim for x in inputs}
    sizes: dict[str, int] = {}
    for tensor in invocation.task.inputs:
        for dimension, size in zip(dimensions.get(tensor.name, ()), tensor.shape, strict=False):
            if dimension.dim_param:
                will_be = sizes.setdefault(dimension.dim_param, size)
            else:
                will_be = max(dimension.dim_value, 1)
            if will_be != size:
                raise RunFailed(
                    f"onnxruntime_perf_test cannot run '{tensor.name}' at {tensor.shape}. "
                    "Export the model with a name of its own for each open size."
                )
    return sizes


def _benchmark_app(invocation: Invocation) -> list[str]:
    task = invocation.task
    shapes = ",".join(f"{x.name}[{','.join(map(str, x.shape))}]" for x in task.inputs)
    one_at_a_time = ["-hint", "none", "-api", "sync", "-nstreams", "1", "-nireq", "1"]
    return ["-m", invocation.remote_path, *one_at_a_time, "-t", _whole_seconds(task), "-shape", shapes]


def _trtexec(invocation: Invocation) -> list[str]:
    task = invocation.task
    shapes = ",".join(f"'{x.name}':{'x'.join(map(str, x.shape))}" for x in task.inputs)
    return [
        f"--onnx={invocation.remote_path}",
        f"--duration={_whole_seconds(task)}",
        *([f"--shapes={shapes}"] if task.is_resized else []),
    ]


def _with_copies(flags: Sequence[str], get_help: Callable[[], str]) -> list[str]:
    """From version 11, trtexec times the copies to and from the GPU only if it is told to."""
    flag = "--includeDataTransfers"
    return [flag] if not {flag, "--noDataTransfers"} & set(flags) and flag in get_help() else []


_XNNPACK_FLOAT16 = PrecisionSwitch("float32", "float16", "--xnnpack_force_fp16=true", "xnnpack_force_fp16")
_GPU_FLOAT32 = PrecisionSwitch("float16", "float32", "--gpu_precision_loss_allowed=false", "gpu_precision_loss_allowed")
_TENSORRT_FLOAT16 = PrecisionSwitch("float32", "float16", "--fp16", "--fp16")
_NUM_THREADS = ("--num_threads={threads}",)
_TFLITE_DELEGATES = {
    "xnnpack": Delegate("CPU", ("--use_xnnpack=true",), _XNNPACK_FLOAT16),
    "cpu": Delegate("CPU", ("--use_xnnpack=false",)),
    "gpu": Delegate("GPU", ("--use_gpu=true",), _GPU_FLOAT32),
    "nnapi": Delegate("ACCELERATOR", ("--use_nnapi=true",)),
    "hexagon": Delegate("ACCELERATOR", ("--use_hexagon=true",)),
    # Only LiteRT's program of this name has it.
    "npu": Delegate("ACCELERATOR", ("--use_npu=true",)),
    # Its library goes in the option `flags`.
    "external": Delegate("ACCELERATOR"),
}
_LITERT_ACCELERATORS = {
    "cpu": Delegate("CPU"),
    # With the CPU allowed, its output does not tell whether the accelerator took anything.
    "gpu": Delegate("GPU", ("--use_gpu", "--require_full_delegation")),
    "npu": Delegate("ACCELERATOR", ("--use_npu", "--require_full_delegation")),
}
_PROVIDERS_BY_TYPE = {
    "CPU": ("cpu", "xnnpack", "acl", "dnnl"),
    "GPU": ("cuda", "tensorrt", "migraphx", "webgpu"),
    "ACCELERATOR": ("nnapi", "qnn", "snpe", "openvino", "coreml", "vitisai"),
}
# Only with -v does the log say which provider took the nodes.
_PROVIDERS = {
    name: Delegate(kind, ("-e", name) if name == "cpu" else ("-e", name, "-v"))
    for kind, names in _PROVIDERS_BY_TYPE.items()
    for name in names
}
_OPENVINO_DEVICES = {
    "cpu": Delegate("CPU", ("-d", "CPU")),
    "gpu": Delegate("GPU", ("-d", "GPU")),
    "npu": Delegate("ACCELERATOR", ("-d", "NPU")),
}

# It is no row, as it takes lengths in place of shapes and a duration. `llama_cpp.py` drives it.
LLAMA_BENCH = "llama-bench"
PROGRAMS = (
    BenchmarkProgram(
        "benchmark_model",
        ("tflite",),
        _TFLITE_DELEGATES,
        _benchmark_model,
        _NUM_THREADS,
        cpu_delegates=("xnnpack", "cpu"),
        rate_flag="--run_frequency",
        outputs=BENCHMARK_MODEL,
    ),
    BenchmarkProgram("litert-benchmark", ("tflite",), _LITERT_ACCELERATORS, _litert_benchmark, _NUM_THREADS),
    BenchmarkProgram("onnxruntime_perf_test", ("onnx",), _PROVIDERS, _perf_test, ("-x", "{threads}")),
    # OpenVINO sends no telemetry from what it takes for a CI job.
    BenchmarkProgram(
        "benchmark_app",
        ("onnx", "tflite"),
        _OPENVINO_DEVICES,
        _benchmark_app,
        ("-nthreads", "{threads}"),
        environment=("CI=true",),
        rate_flag="-max_irate",
    ),
    BenchmarkProgram(
        "trtexec",
        ("onnx",),
        {"gpu": Delegate("GPU", (), _TENSORRT_FLOAT16)},
        _trtexec,
        outputs=TRTEXEC,
        newer_flags=_with_copies,
    ),
)


def program_at(path: str) -> BenchmarkProgram:
    """Builds have names such as android_aarch64_benchmark_model."""
    for program in PROGRAMS:
        if program.name in PurePosixPath(path).name:
            return program
    names = ", ".join([*(program.name for program in PROGRAMS), LLAMA_BENCH])
    raise Invalid(f"The name of the tool '{path}' must hold one of: {names}. For another, use the back end `command`.")
