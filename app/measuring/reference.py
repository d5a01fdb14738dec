"""Chooses a reference for a back end, and holds a model's outputs against that reference's."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from app.backends.interface import Backend, BackendConfig
from app.backends.table import BACKENDS, open_backend
from app.engine.program import Target
from app.engine.trials import trials
from app.errors import MusterError
from app.formats.local import read_file
from app.formats.parts import MAX_ENGINE_BYTES
from app.formats.table import GRAPH_FORMATS
from app.graph.codec import is_float
from app.graph.ir import Array, Graph
from app.graph.output_kinds import detection_outputs, random_outputs
from app.graph.resolve import resolve
from app.measuring.opening import open_model
from app.results.outputs import Outputs, Trial, compare_outputs
from app.schemas.accuracy import FloatFormat, ReferenceComparison
from app.schemas.agents import Task
from app.schemas.measurements import Result

_NUMPY = BackendConfig("numpy")
# The runtime that checks Muster's own kernels. Without VNNI, ONNX Runtime's 8-bit products saturate unless told not to.
_PEERS = {
    "onnx": [BackendConfig("onnxruntime:CPU", options={"session.x64quantprecision": "1"})],
    # Some custom operators run only with XNNPACK.
    "tflite": [BackendConfig("litert", options={"xnnpack": "false"}), BackendConfig("litert")],
}
_TRIALS_ON_INPUTS = 16
_QUANTIZED_STEP = 2.0**-7


def with_accuracy(
    result: Result, backend: Backend | None, task: Task, path: Path, inputs: Sequence[Array], outputs: Sequence[Array]
) -> Result:
    """Adds the comparison, or a note on why there is none. `backend` is None for a tool on another machine."""
    references = references_for(backend, task)
    if not references and task.format not in GRAPH_FORMATS:
        return result.with_note(f"The outputs were not compared: Muster has no reference for {task.format} files.")
    precision = FloatFormat.used(result.details, is_cpu=backend is not None and backend.hardware.type == "CPU")
    failures = []
    for open_reference in references:
        try:
            accuracy = Reference(open_reference(), task, path, inputs).compare(outputs, precision)
        except (MusterError, MemoryError) as error:
            failures.append(error)
            continue
        if accuracy is None:
            return result.with_note(
                "The outputs were not compared: they are random, NaN or no numbers. Real inputs may help."
            )
        return result.model_copy(update={"accuracy": accuracy})
    if failures:
        return result.with_note(f"The outputs were not compared: the reference failed. {failures[0]}")
    return result


def references_for(backend: Backend | None, task: Task) -> list[Callable[[], Backend]]:
    """In the order to try them: the back end's own plain path, and then other implementations."""
    own = backend.reference() if backend else None
    plain = [lambda: own] if own and backend and own.hardware != backend.hardware else []
    if task.format not in GRAPH_FORMATS:
        return [*plain]
    peers = [peer for peer in _PEERS.get(task.format, ()) if BACKENDS[peer.family].is_installed]
    if backend is None:
        others = [*peers, _NUMPY]
    elif backend.name != _NUMPY.name:
        others = [_NUMPY]
    else:
        # LiteRT's int16 LOGISTIC overflows, so it would call right outputs wrong.
        others = [] if task.format == "tflite" and any(x.dtype == "int16" for x in task.inputs) else peers
    return [*plain, *(partial(open_backend, config) for config in others)]


@dataclass(frozen=True)
class Reference:
    """What a reference makes of one file and its inputs."""

    backend: Backend
    task: Task
    path: Path
    inputs: Sequence[Array]

    def compare(self, outputs: Sequence[Array], precision: FloatFormat) -> ReferenceComparison | None:
        name = self.backend.hardware.driver_version
        actual = dict(zip(self.task.outputs, outputs, strict=True))
        expected = next(self._outputs_for([self.inputs]))
        # Most outputs are plainly close, and then the model need not be read.
        plain = compare_outputs(actual, expected, name, precision, trials=())
        if plain is None or plain.passed:
            return plain
        graph = self._graph()
        kinds = (detection_outputs(graph), random_outputs(graph)) if graph else ((), ())
        return compare_outputs(actual, expected, name, precision, self._trials(graph, expected, precision), *kinds)

    def _outputs_for(self, all_inputs: Iterable[Sequence[Array]]) -> Iterator[Outputs]:
        model = open_model(self.backend, self.path, self.task.format)
        for inputs in all_inputs:
            model.bind(inputs)
            model.invoke()
            yield dict(zip(self.task.outputs, model.outputs(), strict=True))

    def _graph(self) -> Graph | None:
        if self.task.bytes > MAX_ENGINE_BYTES:
            return None
        try:
            return resolve(read_file(self.path))
        except MusterError:
            return None

    def _trials(self, graph: Graph | None, expected: Outputs, precision: FloatFormat) -> Iterator[Trial]:
        """Where Muster's kernels cannot run the model, only its inputs can be disturbed."""
        if graph:
            try:
                yield from trials(graph, dict(zip(graph.inputs, self.inputs, strict=True)), precision, Target())
                return
            except MusterError:
                pass
        coarsest = FloatFormat.FLOAT16.step if self.task.reduced_precision else 0
        step = _QUANTIZED_STEP if self.task.quantized else max(precision.step, coarsest)
        rng = np.random.default_rng(0)
        disturbed = ([_disturbed(array, step, rng) for array in self.inputs] for _ in range(_TRIALS_ON_INPUTS))
        yield from (Trial(expected, outputs) for outputs in self._outputs_for(disturbed))


def _disturbed(array: Array, step: float, rng: np.random.Generator) -> Array:
    """By a few roundings, which stand for those of all the layers. Wide integers are indices, and stay."""
    if is_float(array.dtype):
        return np.asarray(array * (1 + 3 * step * rng.standard_normal(array.shape)), array.dtype)
    if array.dtype.kind == "b" or array.itemsize > 2:
        return array
    limits = np.iinfo(array.dtype)
    return np.asarray(np.clip(array + rng.integers(-1, 2, array.shape), limits.min, limits.max), array.dtype)
