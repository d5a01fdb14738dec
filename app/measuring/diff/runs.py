"""Runs both files with their layers shown, and the changed one again with each layer fed the sound file's values.

An error spreads to all that follows it, and may grow on the way. Only that last run tells what a layer itself adds.
"""

import contextlib
import itertools
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from app.backends.interface import Backend
from app.backends.onnx_guard import require_self_contained
from app.base.manifest import Manifest, model_bytes
from app.base.units import size
from app.errors import NotRunnable, RunFailed
from app.formats.external import gathered
from app.formats.onnx_taps import OnnxTaps
from app.formats.parts import MAX_ENGINE_BYTES
from app.formats.taps import TappableFile
from app.formats.tflite_taps import TfliteTaps
from app.graph.codec import decode, encode, is_float
from app.graph.ir import Array
from app.measuring.diff.causes import LayerErrors, explain
from app.measuring.diff.layers import Layer, layers_of, match, upstream
from app.measuring.opening import open_model
from app.measuring.samples import Feed, Sample, samples_of
from app.results.outputs import is_tensor
from app.schemas.agents import ComparedFile, DataSetTask, Progress
from app.schemas.diffs import LayerDiff, LayerDifference, WorstLayer
from app.schemas.measurements import OperationResult, Result

_MOST_SAMPLES = 100
# 90 dB. Two float32 kernels differ by this much.
_NEGLIGIBLE_SHARE = 1e-9
_TAPS: dict[str, Callable[[bytes], TappableFile]] = {"onnx": OnnxTaps, "tflite": TfliteTaps}
_KEEP_FLOAT = {
    "onnx": "leave it in float, as with nodes_to_exclude=[{0.name!r}]",
    "tflite": "leave it in float, as with the quantization debugger's denylisted_nodes=[{1.result.name!r}]",
}


class _Side:
    """One of the two files, on a back end."""

    def __init__(
        self, backend: Backend, file: ComparedFile, path: Path, state: Mapping[str, str], folder: Path
    ) -> None:
        if file.format not in _TAPS:
            raise NotRunnable("Only ONNX and TFLite files can be compared layer by layer.")
        if model_bytes(path) > MAX_ENGINE_BYTES:
            raise NotRunnable(f"Only a model of up to {size(MAX_ENGINE_BYTES)} can be compared layer by layer.")
        self._backend, self._file, self._path, self._state, self._folder = backend, file, path, state, folder
        self._taps = _TAPS[file.format](_as_one_file(path))
        self.layers = layers_of(self._taps)
        self.feed = self.tapped({})

    def tapped(self, replaced: Mapping[int, Array]) -> Feed:
        content = self._taps.tapped(
            [layer.key for layer in self.layers.values()], {self.layers[x].key: array for x, array in replaced.items()}
        )
        with tempfile.NamedTemporaryFile(suffix=f".{self._file.format}", dir=self._folder, delete=False) as copy:
            copy.write(content)
        return Feed(open_model(self._backend, Path(copy.name), self._file.format), self._file, self._state)

    def run(self, sample: Sample) -> dict[int, Array]:
        self.feed.run(sample)
        return self.real_values(self.feed)

    def real_values(self, feed: Feed) -> dict[int, Array]:
        """Of the layers that give real numbers, in the last run. This also shows each one's dtype."""
        values = {}
        for layer, output in zip(list(self.layers.values()), feed.inner_outputs, strict=True):
            if is_tensor(output) and output.size and (is_float(output.dtype) or layer.result.quantization):
                self.layers[layer.index] = layer = replace(layer, result=replace(layer.result, dtype=output.dtype))
                values[layer.index] = decode(output, layer.result)
        return values

    def operations(self, sample: Sample) -> list[OperationResult]:
        """Of the file as it ships, since showing its layers may undo fusions."""
        feed = Feed(open_model(self._backend, self._path, self._file.format), self._file, self._state)
        feed.run(sample)
        return feed.model.operations()


def _as_one_file(path: Path) -> bytes:
    if Manifest.around(path) is None:
        return path.read_bytes()
    require_self_contained(path)
    return gathered(path) or path.read_bytes()


def with_diff(
    result: Result, backends: Sequence[Backend], task: DataSetTask, sound: ComparedFile, paths: Mapping[str, Path]
) -> Iterator[Progress | Result]:
    """`backends` has that of the sound file, and that of the task's own."""
    samples = itertools.islice(samples_of(task, paths[task.data_digest]), _MOST_SAMPLES)
    count = min(task.samples, _MOST_SAMPLES)
    with tempfile.TemporaryDirectory(prefix="muster-diff-") as folder:
        before, after = (
            _Side(backend, file, paths[file.digest], task.state, Path(folder))
            for backend, file in zip(backends, (sound, task.file), strict=True)
        )
        first = next(samples)
        comparison = _Comparison(before, after)
        for done, sample in enumerate(itertools.chain([first], samples), 1):
            comparison.add(sample)
            yield Progress(done, count)
        diff = comparison.total(count, before.operations(first), after.operations(first), task.file.format)
    yield result.model_copy(update={"diff": diff})


class _Comparison:
    def __init__(self, before: _Side, after: _Side) -> None:
        self._before = before
        self._after = after
        # These are by the indices of the changed file's layers, and the first sample decides them.
        self._matches: dict[int, int] = {}
        self._errors: dict[int, LayerErrors] = {}
        self._isolated: Feed | None = None

    def add(self, sample: Sample) -> None:
        inputs = self._after.feed.inputs_for(sample, state_of=self._before.feed)
        olds, news = self._before.run(sample), self._after.run(sample)
        if self._isolated is None:
            self._matches = match(self._before.layers, self._after.layers, olds, news)
            self._errors = {index: LayerErrors() for index in self._matches}
        if not self._matches:
            raise RunFailed("No layer of one file is like any of the other. Give two forms of the same model.")
        # A size that depends on the data may differ between the files. Such a sample is passed over.
        if any(x not in news or old not in olds or news[x].size != olds[old].size for x, old in self._matches.items()):
            return
        expected = {index: olds[old].reshape(news[index].shape) for index, old in self._matches.items()}
        for index, values in expected.items():
            self._errors[index].in_use.add(news[index], values)
            self._errors[index].note_storing(values, self._after.layers[index].result)
        fed = {index: encode(values, self._after.layers[index].result) for index, values in expected.items()}
        is_first = self._isolated is None
        self._isolated = self._isolated or self._after.tapped(fed)
        with contextlib.suppress(*(() if is_first else (NotRunnable, RunFailed))):
            self._isolated.run_on([*inputs, *fed.values()])
            for index, values in self._after.real_values(self._isolated).items():
                if index in expected and values.size == expected[index].size:
                    self._errors[index].alone.add(values, expected[index])

    def _added(self, index: int) -> float:
        """Its share of noise when it runs alone, less what its inputs lost as they were stored."""
        _, sources = upstream(self._after.layers[index], self._after.layers, self._matches)
        inherited = max((self._errors[source].stored.share for source in sources), default=0)
        return max(self._errors[index].alone.share - inherited, 0)

    def _counterparts(self, index: int) -> list[Layer]:
        """The sound file's layers that became this one."""
        last = self._before.layers[self._matches[index]]
        return [last, *upstream(last, self._before.layers, set(self._matches.values()))[0]]

    def total(
        self, samples: int, olds: Sequence[OperationResult], news: Sequence[OperationResult], file_format: str
    ) -> LayerDiff:
        old_us, new_us = ({x.index: x.us for x in side if x.us is not None} for side in (olds, news))
        rows = {}
        for operation in news:
            if layer := self._after.layers.get(operation.index):
                known = {"index": layer.index, "name": operation.name, "op": operation.op}
                figures = self._figures(layer.index, old_us) if layer.index in self._matches else {}
                rows[layer.index] = LayerDifference(**known, **figures, us_after=_take_time([layer], new_us))
        worst = max(rows.values(), key=lambda row: row.added_share or 0)
        if (worst.added_share or 0) < _NEGLIGIBLE_SHARE:
            return LayerDiff(samples=samples, layers=list(rows.values()), worst_layer=None)
        layer = self._after.layers[worst.index]
        keep_float = _KEEP_FLOAT[file_format].format(worst, layer)
        cause, advice = explain(self._errors[worst.index], layer, self._counterparts(worst.index), keep_float)
        worst_layer = WorstLayer(**dict(worst), cause=cause, advice=advice[:2000])
        return LayerDiff(samples=samples, layers=list(rows.values()), worst_layer=worst_layer)

    def _figures(self, index: int, old_us: dict[int, float]) -> dict[str, float | int | None]:
        errors = self._errors[index]
        return {
            "index_before": self._matches[index],
            "snr_db": errors.in_use.snr_db,
            "own_snr_db": errors.alone.snr_db,
            "noise_share": errors.in_use.share,
            "added_share": self._added(index),
            "us_before": _take_time(self._counterparts(index), old_us),
        }


def _take_time(layers: Sequence[Layer], times_us: dict[int, float]) -> float | None:
    """Takes their times out, so that a layer which leads to several is counted once."""
    found = [times_us.pop(part) for layer in layers for part in layer.parts if part in times_us]
    return sum(found) if found else None
