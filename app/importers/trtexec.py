"""The output of TensorRT's `trtexec`, from version 8 on."""

import re

from app.fleet.device import DeviceType
from app.importers.figures import count, duration_us, logs_starting_at, model_name, sizes, stood_in, timed_run, words
from app.importers.report import ModelRun, ReportedDevice, ToolReport
from app.schemas.measurements import Acceleration, Latency

# The compute, with any copies to and from the GPU. Other lines end in "Latency" too.
_LATENCY = r"(?<!Host )(?<!H2D )(?<!D2H )Latency:(?=[ \t]*min =)"
_SHAPE = r"(\d+(?:x\d+)*)(?![\w-])"
# The later ones are nearer to what ran.
_SHAPE_LINES = (
    re.compile(
        rf"shapes? (?:required |provided )?for (?:input|tensor):? (\S+), .{{0,80}}overriding shape to: {_SHAPE}"
    ),
    re.compile(rf"Input inference shapes? *: *(\S+)={_SHAPE}"),
    re.compile(rf"Set shape of input tensor (\S+) to: {_SHAPE}"),
    re.compile(rf"[Ii]nput binding for (\S+) with dimensions {_SHAPE}"),
)
_FIRST_VERSION_WITHOUT_COPIES = 11


def read(text: str) -> ToolReport | None:
    if "median =" not in text:
        return None
    # After the last line, a pasted command is the next run's.
    logs = (re.split("(&&&& PASSED.*)", log)[:2] for log in logs_starting_at("&&&& RUNNING", text))
    devices = [device for log in logs if (device := _device("".join(log)))]
    return ToolReport("trtexec", devices) if devices else None


def _device(log: str) -> ReportedDevice | None:
    figures = words(_LATENCY, log) or ""
    median_us = duration_us("median =", figures)
    if median_us is None:
        return None
    latency = Latency(
        median_us=median_us,
        min_us=duration_us("min =", figures),
        p90_us=duration_us(r"percentile\(90%\) =", figures),
        max_us=duration_us("max =", figures),
        runs=count("Timing trace has", log),
    )
    load_us = duration_us("Engine (?:deserialized|loaded) in", log)
    path = re.search(r"--onnx=(\S+)", log)
    has_copies = _has_copies(log)
    notes = [] if has_copies else ["The time leaves out the copies to and from the GPU."]
    run = timed_run(model_name(path[1] if path else None), latency=latency, load_us=load_us, notes=notes)
    run.named_shapes = _shapes(log)
    run.batch = count("--batch=", log)

    product = words("Selected Device:", log) or "TensorRT"
    if core := re.search(r"(?:--useDLACore=|\bDLACore: *)(\d{1,3})", log):
        device = ReportedDevice(f"{product} DLA {core[1]}", DeviceType.ACCELERATOR, "NVIDIA", run=_on_dla(run, log))
    else:
        device = ReportedDevice(product, DeviceType.GPU, "NVIDIA", run=run)
    if version := words("TensorRT version:", log):
        device.set_driver_and_memory(f"tensorrt {version}")
    streams = count(r"(?:\] (?:Inference )?Streams:|--(?:inf)?streams=)", log) or 1
    flags = sorted(set(re.findall(r"--(fp16|bf16|int8|fp8|int4|best)\b", log)))
    device.set_settings(
        precision=words(r"(?<!\w)Precision:", log) or "+".join(flags),
        copies=None if has_copies else "excluded",
        streams=streams if streams > 1 else None,
        cuda_graph="on" if re.search("CUDA Graph: Enabled|--useCudaGraph", log) else None,
        tf32="off" if "--noTF32" in log else None,
    )
    return device


def _has_copies(log: str) -> bool:
    if stated := re.search("Data transfers: *(Enabled|Disabled)", log):
        return stated[1] == "Enabled"
    # The command's own line has it too, with two digits each for the minor version and the patch.
    version = re.search(r"TensorRT version: *(\d{1,3})|\[TensorRT v(\d\d)\d{4}\]", log)
    if version and int(version[1] or version[2]) >= _FIRST_VERSION_WITHOUT_COPIES:
        return re.search("# .*--includeDataTransfers", log) is not None
    return "--noDataTransfers" not in log


def _shapes(log: str) -> dict[str, list[int]]:
    # Without --shapes, it runs those that the engine was tuned for.
    flag = re.search(r"--shapes=(\S+)", log) or re.search(r"--optShapes=(\S+)", log)
    items = (item.rpartition(":") for item in flag[1].strip('"').split(",")) if flag else ()
    stated = [(name, shape) for name, _, shape in items if re.fullmatch(_SHAPE, shape)]
    stated += [pair for pattern in _SHAPE_LINES for pair in pattern.findall(log)]
    return {name.strip("'\""): sizes(shape) for name, shape in stated}


def _on_dla(run: ModelRun, log: str) -> ModelRun:
    listing = re.search("Layers running on DLA(.{0,1000000}?)Layers running on GPU", log, re.IGNORECASE | re.DOTALL)
    if "[DlaLayer]" in log or (listing and "{" in listing[1]):
        is_shared = re.search(r"\[GpuLayer\]|(?:falling back|device type) to GPU", log)
        run.result = run.result.model_copy(update={"acceleration": Acceleration(whole=not is_shared)})
    elif listing or "[GpuLayer]" in log or "no layer in the network can run on DLA" in log:
        return stood_in(run, "DLA", "GPU")
    # A build that may not fall back fails unless the DLA takes every layer.
    elif re.search("--allowGPUFallback|With GPU fallback|--loadEngine", log):
        run.missing_evidence = "Give the log that builds the engine, with --verbose: it lists the layers on the DLA."
    return run
