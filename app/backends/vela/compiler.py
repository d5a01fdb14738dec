"""The back end `vela:ACCELERATOR`."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np
import tflite

from app.backends.compiler import Compilation, Compiler, nothing_taken, refused
from app.backends.interface import BackendConfig, Hardware
from app.backends.vela.options import Board
from app.backends.vela.report import VelaReport, is_compiled, operations_of, run_vela
from app.base.units import binary_size, memory_name
from app.capability.datasheet import Speed
from app.errors import Invalid, NotRunnable
from app.formats.tflite_writer import TfliteWriter, quantization
from app.graph.ir import Array
from app.schemas.measurements import Latency, MeasurementStatus, MemoryUse, Result

# Of its peak, Vela has a U55 reach from a fifth on small convolutional networks to over half on large ones.
_UTILIZATION = 0.4


class VelaCompiler(Compiler):
    formats = ("tflite",)

    def __init__(self, config: BackendConfig) -> None:
        self._board = Board.of(config)
        self.name = f"vela:{self._board.accelerator}"
        driver_version = ", ".join([f"vela {version('ethos-u-vela')}", *self._board.stated()])
        self.hardware = Hardware("ACCELERATOR", f"Arm {self._board.accelerator.title()}", driver_version)

    def check_options(self) -> None:
        try:
            _ = self._trial
        except NotRunnable as error:
            raise Invalid(f"Check the options of {self.name}. {error.detail}") from None

    def speed(self) -> Speed:
        macs = self._board.macs_per_cycle
        # A 16-bit input takes two cycles.
        by_type = {"int8": macs, "uint8": macs, "int16": macs / 2}
        stated = {"macsPerCycle": by_type, "clockMhz": self._trial.clock_hz / 1e6, "utilization": _UTILIZATION}
        return Speed.model_validate(stated)

    def settings(self, config: BackendConfig) -> dict[str, list[str]]:
        return {"memory-mode": self._board.memory_modes(), "optimise": ["Performance", "Size"]}

    def recipe(self, config: BackendConfig) -> list[str]:
        return [self._board.command_line()]

    @cached_property
    def _trial(self) -> VelaReport:
        """Vela reads its options only when it has something to compile."""
        return run_vela(_smallest_model(), self._board)

    def compile(self, path: Path, inputs: Sequence[Array], max_bytes: int | None = None) -> Compilation:
        content = path.read_bytes()
        if is_compiled(content):
            raise NotRunnable("Vela has compiled this file already. Give the file that it was compiled from.")
        _require_stored_shapes(content, inputs)
        report = run_vela(content, self._board)
        if max_bytes is None or report.needed_bytes["sram"] <= max_bytes:
            return Compilation(self._result(content, report))
        # Vela spends SRAM on speed until it is told how much there is.
        leaner = run_vela(content, self._board.aiming_for(max_bytes))
        if leaner.needed_bytes["sram"] >= report.needed_bytes["sram"]:
            return Compilation(self._result(content, report))
        note = (
            f"It was compiled with --arena-cache-size={max_bytes}, as your build must be. "
            f"With the device's own options it needs {binary_size(report.needed_bytes['sram'])} of SRAM."
        )
        return Compilation(self._result(content, leaner).with_note(note))

    def _result(self, content: bytes, report: VelaReport) -> Result:
        is_whole = not report.left_to_cpu() and report.npu_us > 0
        result = Result(
            status=MeasurementStatus.SUCCEEDED,
            latency=Latency(median_us=report.npu_us) if is_whole else None,
            accelerator_us=report.npu_us or None,
            memory={
                kind: MemoryUse(needed_bytes=count, available_bytes=self._board.available_bytes.get(kind))
                for kind, count in report.needed_bytes.items()
            },
            operations=operations_of(content, report),
            details={"clock": f"{report.clock_hz / 1e6:g} MHz"},
        )
        if not is_compiled(report.compiled_file):
            # Vela then lays out no tensors, so its figure for SRAM is not what the model needs.
            return nothing_taken(result.model_copy(update={"memory": None}))
        if not report.is_fully_traced():
            share = report.traced_us() / report.npu_us
            result = result.with_note(f"Vela traces only {share:.0%} of the NPU's time to the file's operations.")
        # Vela takes a size as a wish, and ends well even if it needs more.
        if shortages := list(_shortages(result)):
            return refused(result, " ".join(["It does not fit.", *shortages]))
        if report.left_to_cpu() and not result.fallback_count:
            return refused(result, "Vela leaves operations to the CPU, and the file's names do not tell which.")
        return result


def _shortages(result: Result) -> Iterator[str]:
    for kind, use in (result.memory or {}).items():
        if use.available_bytes is not None and use.needed_bytes > use.available_bytes:
            needed = f"{binary_size(use.needed_bytes)} of {memory_name(kind)}"
            yield f"It needs {needed}, and the board has {binary_size(use.available_bytes)}."


def _require_stored_shapes(content: bytes, inputs: Sequence[Array]) -> None:
    """Vela compiles for the sizes in the file, so its figures would not be those of other inputs."""
    graph = tflite.Model.GetRootAs(content, 0).Subgraphs(0)
    tensors = [graph.Tensors(graph.Inputs(at)) for at in range(graph.InputsLength())]
    stored = [[tensor.Shape(axis) for axis in range(tensor.ShapeLength())] for tensor in tensors]
    for array in inputs:
        if list(array.shape) not in stored:
            raise NotRunnable(
                f"Vela compiles only for the sizes in the file, {', '.join(map(str, stored))}, and not for "
                f"{list(array.shape)}. Convert the model with fixed sizes."
            )


def _smallest_model() -> bytes:
    writer = TfliteWriter()
    x = writer.input(np.dtype(np.int8), (1, 8), quantization=quantization(1.0, 0))
    y = writer.tensor(np.dtype(np.int8), (1, 8), quantization=quantization(1.0, 0))
    writer.operation("RELU", [x], [y])
    writer.outputs.append(y)
    return writer.content()
