"""How a benchmark program is told to run given inputs once, and how the file of outputs that it writes is read."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from app.base.text import decode
from app.errors import RunFailed
from app.formats.local import read_file
from app.graph.ir import Array
from app.graph.resolve import resolve
from app.schemas.agents import Task

_TRTEXEC_OUTPUT = re.compile(r'"name" *: *"(.*)"\s*, *"dimensions" *: *".*"\s*, *"values" *: *\[([^\]]*)\]')


@dataclass(frozen=True)
class Layout:
    """Of one output."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class OutputFormat:
    # From the paths on the device: one file of raw values for each input, and the file to write.
    arguments: Callable[[Task, Sequence[str], str], list[str]]
    read: Callable[[bytes, Sequence[Layout]], list[Array]]
    # With one of these flags, the program's inputs or outputs need not be those that Muster reads from the file.
    unfit_flags: tuple[str, ...]


def layouts_of(path: Path, task: Task) -> list[Layout]:
    graph = resolve(read_file(path, with_weights=False), {x.name: x.shape for x in task.inputs})
    layouts = []
    for output in (graph.operands[name] for name in graph.outputs):
        if output.dtype is None or output.dtype.kind not in "biuf" or output.shape is None or None in output.shape:
            raise RunFailed(f"The model does not show '{output.name}' to be numbers of a fixed shape.")
        layouts.append(Layout(output.name, output.dtype, tuple(size or 0 for size in output.shape)))
    return layouts


def tflite_shapes(task: Task) -> str:
    return ":".join(",".join(map(str, x.shape)) for x in task.inputs)


def _benchmark_model(task: Task, input_paths: Sequence[str], output_path: str) -> list[str]:
    # It goes by the inputs' order, and the real names may hold its separators.
    paths = {f"input{index}": path for index, path in enumerate(input_paths)}
    return [
        f"--input_layer={','.join(paths)}",
        f"--input_layer_shape={tflite_shapes(task)}",
        f"--input_layer_value_files={','.join(f'{name}:{path}' for name, path in paths.items())}",
        # A range among the user's flags would name an input by its real name, which is fatal.
        "--input_layer_value_range=",
        f"--output_filepath={output_path}",
        # It writes its last run's outputs, and each run changes a model's variables.
        *("--warmup_runs=0", "--warmup_min_secs=0", "--num_runs=1", "--min_secs=0"),
    ]


def _read_raw(content: bytes, layouts: Sequence[Layout]) -> list[Array]:
    """The tensors' bytes follow one another, in the file's order."""
    if len(content) != (wanted := sum(x.nbytes for x in layouts)):
        raise RunFailed(f"The program wrote {len(content)} bytes, and the model's outputs have {wanted}.")
    arrays, start = [], 0
    for x in layouts:
        arrays.append(np.frombuffer(content[start : start + x.nbytes], x.dtype).reshape(x.shape))
        start += x.nbytes
    return arrays


def _trtexec(task: Task, input_paths: Sequence[str], output_path: str) -> list[str]:
    # In either case it could run on other values than ours, and right outputs would be called wrong.
    for x in task.inputs:
        if re.search(r"[,'*]", x.name):
            raise RunFailed(f"trtexec cannot be given an input named {x.name!r}.")
        if np.dtype(x.dtype).itemsize == 8:
            raise RunFailed(f"'{x.name}' is {x.dtype}, which some versions of TensorRT read as 32 bits.")
    files = ",".join(f"'{x.name}':{path}" for x, path in zip(task.inputs, input_paths, strict=True))
    return [f"--loadInputs={files}", f"--exportOutput={output_path}", "--warmUp=0", "--duration=0", "--iterations=1"]


def _read_trtexec(content: bytes, layouts: Sequence[Layout]) -> list[Array]:
    """It only looks like JSON: names are not escaped, and a value may be `-nan` or `inf`."""
    values = dict(_TRTEXEC_OUTPUT.findall(decode(content)))
    arrays = []
    for x in layouts:
        try:
            numbers = np.array(values[x.name].split(","), np.float64 if x.dtype.kind == "f" else np.int64)
            arrays.append(numbers.astype(x.dtype).reshape(x.shape))
        except (KeyError, ValueError, OverflowError):
            raise RunFailed(f"The program did not write {math.prod(x.shape)} numbers for '{x.name}'.") from None
    return arrays


BENCHMARK_MODEL = OutputFormat(_benchmark_model, _read_raw, ("--signature_to_run_for",))
TRTEXEC = OutputFormat(_trtexec, _read_trtexec, ("--inputIOFormats", "--outputIOFormats", "--noDataTransfers"))
