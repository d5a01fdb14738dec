"""A user's samples: matches their arrays to a file's inputs, and stores them for devices, a piece at a time."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from app.errors import FaultCode, FileDamaged, Invalid, NotFound, TooLarge, pointer
from app.formats.data_sets import ArrayArchive, ArrayHeader, write_arrays
from app.formats.tensor_files import write_archive
from app.graph import tensors
from app.graph.codec import is_float, quantize
from app.graph.ir import Array, describe_shape
from app.graph.output_kinds import detection_outputs
from app.schemas.agents import ComparedFile, DataSetTask
from app.schemas.checks import Draft
from app.schemas.measurements import DataSetInfo, MeasuringRequest
from app.schemas.models import ModelInfo, TensorInfo
from app.schemas.tokens import TokenInfo
from app.services.access.rights import Right, require
from app.services.measurements.tasks import GivenInputs, ModelTask, Tasks
from app.services.models.graphs import Graphs
from app.services.models.pairing import paired_names, state_pairs, takes
from app.settings import Settings
from app.store.files import Files, StagedFile

File = Draft | ModelInfo
_ARRAYS_NAMED = 20


@dataclass(frozen=True)
class DataSet:
    """As it is stored for one file. Tensors have that file's names, and any other file's are paired with those."""

    file: File
    digest: str
    samples: int
    # Each with an axis of 1 in front. State starts as zeros.
    first_sample: Mapping[str, Array]
    state: Mapping[str, str]
    has_labels: bool

    def compared_file(self, file: File) -> ComparedFile:
        inputs = [
            tensor.model_copy(
                update={"name": name, "shape": _sample_shape(self.first_sample[name].shape, tensor, file)}
            )
            for name, tensor in _paired_inputs(self.file, file).items()
        ]
        names = paired_names(self.file.outputs, file.outputs, "outputs")
        outputs = [tensor.model_copy(update={"name": name}) for name, tensor in zip(names, file.outputs, strict=True)]
        return ComparedFile(digest=file.graph_digest, format=file.format, inputs=inputs, outputs=outputs)

    def first_inputs(self, file: File) -> GivenInputs:
        """As that file takes them, under its own names."""
        arrays = {}
        for name, tensor in _paired_inputs(self.file, file).items():
            real = self.first_sample[name]
            arrays[tensor.name] = quantize(real.reshape(_sample_shape(real.shape, tensor, file)), tensor)
        return GivenInputs(arrays, self.digest)


@dataclass(eq=False)
class DataSets:
    _files: Files
    _graphs: Graphs
    _tasks: Tasks
    _settings: Settings

    def stage(self, actor: TokenInfo) -> StagedFile:
        require(actor, Right.BENCHMARK)
        return self._files.stage()

    def add(self, staged: StagedFile) -> DataSetInfo:
        """Nothing refers to the file, so it expires unless it is sent again."""
        with staged.path.open("rb") as file:
            headers = self._archive(file).headers
        return DataSetInfo(id=self._files.keep(staged), shapes={key: list(x.shape) for key, x in headers.items()})

    def prepare(
        self, request: MeasuringRequest, files: Sequence[File], inline: Mapping[str, Any] | None = None
    ) -> DataSet:
        """For the first of the files, though it must suit them all. `inline` stands for the request's data set."""
        file = files[0]
        state = {output.name: tensor.name for output, tensor in state_pairs(request.state, file)}
        with _npz_of(inline) if inline else self._opened(request.data_set or "") as source:
            archive = self._archive(source)
            keys = _keys_by_input(archive.headers, files, state, request.labels)
            samples = _sample_count(archive.headers, [*keys.values(), *filter(None, [request.labels])])
            first = {name: self._first_row(archive, key) for name, key in keys.items()}
            first |= {x.name: _starting_state(x, request) for x in file.inputs if x.name in state.values()}
            takers = [(other, _paired_inputs(file, other)) for other in files]
            for other, inputs in takers:
                for name, key in keys.items():
                    _sample_shape((samples, *first[name].shape[1:]), inputs[name], other)
                    _check_type(archive.headers[key].dtype, inputs[name], other)
            columns = [(key, [inputs[name] for _, inputs in takers]) for name, key in keys.items()]
            digest = self._store(archive, samples, columns + ([(request.labels, [])] if request.labels else []))
        return DataSet(file, digest, samples, first, state, has_labels=request.labels is not None)

    def task_for(
        self, data: DataSet, file: File, seconds: float, is_compared: bool = False, by_layer: bool = False
    ) -> ModelTask:
        """It is timed on the first sample. It runs the rest only if they can tell something."""
        task = self._tasks.task_for(file, {}, seconds, data.first_inputs(file))
        if not (data.has_labels or is_compared):
            return task
        compared = data.compared_file(file)
        boxes = detection_outputs(self._graphs.load(file.graph_digest).graph)
        data_set = DataSetTask(
            file=compared,
            data_digest=data.digest,
            samples=data.samples,
            has_labels=data.has_labels,
            state=dict(data.state),
            by_layer=by_layer,
            detections=[x.name for x, own in zip(compared.outputs, file.outputs, strict=True) if own.name in boxes],
        )
        return task.with_task(data_set=data_set)

    def task_on_text(self, request: MeasuringRequest, file: File, inline: Mapping[str, Any] | None = None) -> ModelTask:
        """A language model's data set is one array: the bytes of the text that its perplexity is taken on."""
        if request.labels is not None or request.state:
            raise Invalid(f"{file.name} is a language model, so its data set is a text, with no labels or state.")
        with _npz_of(inline) if inline else self._opened(request.data_set or "") as source:
            archive = self._archive(source)
            (key, header), *others = archive.headers.items()
            if others or header.dtype != np.uint8 or len(header.shape) != 1 or not header.nbytes:
                raise Invalid(f"{file.name} is a language model. Give it a text: one array of its UTF-8, as uint8.")
            digest = self._store(archive, header.nbytes, [(key, [])])
        compared = ComparedFile(digest=file.graph_digest, format=file.format, inputs=[], outputs=[])
        task = self._tasks.task_for(file, {}, request.seconds, GivenInputs({}, digest))
        return task.with_task(data_set=DataSetTask(file=compared, data_digest=digest, samples=1))

    def _opened(self, digest: str) -> IO[bytes]:
        try:
            return self._files.open(digest)
        except FileDamaged:
            raise NotFound("There is no such data set. One that is not used expires, so send it again.") from None

    def _archive(self, file: IO[bytes]) -> ArrayArchive:
        archive = ArrayArchive(file)
        if not archive.headers:
            raise Invalid("There is no array in the data set. Save the samples with numpy.savez.")
        if (total := sum(header.nbytes for header in archive.headers.values())) > self._settings.max_data_set_bytes:
            raise TooLarge(f"The data set unpacks to {total} bytes. Send less, or raise MUSTER_MAX_DATA_SET_BYTES.")
        return archive

    def _first_row(self, archive: ArrayArchive, key: str) -> Array:
        if (size := archive.headers[key].row_bytes) > self._settings.max_body_bytes:
            raise TooLarge(f"One sample of '{key}' has {size} bytes. Put the samples along the array's first axis.")
        return next(archive.pieces(key, most_rows=1))

    def _store(self, archive: ArrayArchive, samples: int, columns: Sequence[tuple[str, list[TensorInfo]]]) -> str:
        """Each column is an array's key and the inputs that it feeds. Labels feed none."""

        def checked_pieces(key: str, inputs: Sequence[TensorInfo]) -> Iterator[Array]:
            for piece in archive.pieces(key):
                _check_values(key, piece, inputs)
                yield piece if archive.headers[key].shape else piece.repeat(samples)

        def header_of(key: str) -> ArrayHeader:
            saved = archive.headers[key]
            return ArrayHeader(saved.shape or (samples,), saved.dtype.newbyteorder("<"))

        arrays = (
            (f"arr_{at}", header_of(key), checked_pieces(key, inputs)) for at, (key, inputs) in enumerate(columns)
        )
        with self._files.stage() as staged:
            write_arrays(staged, arrays, archive.is_compressed)
            return self._files.keep(staged)


def _npz_of(inline: Mapping[str, Any]) -> IO[bytes]:
    arrays = {}
    for name, value in inline.items():
        try:
            array = tensors.from_json(value, None)
        except ValueError as error:
            raise Invalid.at(pointer("inputs", name), f"Input '{name}': {error}") from None
        # An .npz cannot hold bfloat16.
        arrays[name] = array.astype(np.float32) if array.dtype.name == "bfloat16" else array
    content = io.BytesIO()
    write_archive(content, arrays)
    return content


def _paired_inputs(leading: File, file: File) -> dict[str, TensorInfo]:
    """The file's inputs in its own order, by the leading file's names."""
    return dict(zip(paired_names(leading.inputs, file.inputs, "inputs"), file.inputs, strict=True))


def _starting_state(tensor: TensorInfo, request: MeasuringRequest) -> Array:
    shapes = request.shapes_by_case[0]
    stated = shapes.get(tensor.name) or shapes.get(tensor.alias or "")
    return np.zeros([1, *(stated or [1 if size is None else size for size in tensor.shape or ()])], np.float32)


def _keys_by_input(
    headers: Mapping[str, ArrayHeader], files: Sequence[File], state: Mapping[str, str], labels: str | None
) -> dict[str, str]:
    """The arrays may be named after any of the files' inputs, and a lone one after none. Others are ignored."""
    listed = ", ".join(list(headers)[:_ARRAYS_NAMED])
    if labels is not None and labels not in headers:
        raise Invalid.at(pointer("labels"), f"The data set has no array '{labels}' of labels. It has {listed}.")
    fed = [x.name for x in files[0].inputs if x.name not in state.values()]
    keys = [key for key in headers if key != labels]
    for file in files:
        inputs = _paired_inputs(files[0], file)
        found = {name: key for name in fed for key in (inputs[name].alias, inputs[name].name) if key and key in keys}
        if fed and len(found) == len(fed):
            return found
    if len(fed) == len(keys) == 1:
        return {fed[0]: keys[0]}
    wanted = ", ".join(f"'{name}'" for name in fed) or "none"
    detail = f"The data set has the arrays {listed}. Name them after the inputs: {wanted}."
    raise Invalid.at(pointer("inputs"), detail, FaultCode.MISSING)


def _sample_count(headers: Mapping[str, ArrayHeader], keys: Sequence[str]) -> int:
    """A single number, such as a sample rate, goes with every sample."""
    for key in keys:
        if headers[key].dtype.kind not in "biuf":
            raise Invalid.at(pointer("inputs", key), f"'{key}' holds {headers[key].dtype}. Save it as numbers.")
    counts = {key: headers[key].shape[0] for key in keys if headers[key].shape}
    if empty := [key for key in keys if not headers[key].nbytes or not counts]:
        detail = f"Input '{empty[0]}' has no samples. Put them along its first axis."
        raise Invalid.at(pointer("inputs", empty[0]), detail)
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{count} for '{key}'" for key, count in counts.items())
        fix = "Samples lie along the first axis, so a single one needs a first axis of 1."
        raise Invalid.at(pointer("inputs"), f"Every array needs the same number of samples, not {listed}. {fix}")
    return max(counts.values())


def _sample_shape(shape: Sequence[int], tensor: TensorInfo, file: File) -> list[int]:
    """An array's first axis either stands for a batch of one, or comes before the input's own axes."""
    for candidate in ([1, *shape[1:]], [*shape[1:]]):
        if takes(tensor, candidate):
            return candidate
    detail = (
        f"The input '{tensor.name}' of {file.name} is {describe_shape(tuple(tensor.shape or ()))}, and the data "
        f"set's array is {list(shape)}. Put the samples along its first axis."
    )
    raise Invalid.at(pointer("inputs", tensor.name), detail, FaultCode.MISMATCH)


def _check_type(saved: np.dtype[Any], tensor: TensorInfo, file: File) -> None:
    where = pointer("inputs", tensor.name)
    about = f"The input '{tensor.name}' of {file.name}"
    if tensor.dtype not in tensors.DTYPES:
        raise Invalid.at(where, f"{about} is not a tensor of numbers or booleans.")
    codes_differ_from_values = tensor.scale is not None and (tensor.scale, tensor.zero_point) != (1, 0)
    if codes_differ_from_values and saved.name == tensor.dtype:
        raise Invalid.at(
            where,
            f"{about} is quantized to {tensor.dtype}, so the data set's {tensor.dtype} may be codes or real values. "
            "Save the real values as floats.",
        )


def _check_values(key: str, piece: Array, inputs: Sequence[TensorInfo]) -> None:
    if not np.isfinite(piece).all():
        raise Invalid.at(pointer("inputs", key), f"The data for '{key}' holds NaN or infinity. Remove those samples.")
    if not inputs and piece.ndim == 1 and (piece % 1).any():
        raise Invalid.at(pointer("labels"), f"The labels in '{key}' are not whole numbers. Give each sample's class.")
    for tensor in inputs:
        holds_integers = tensor.scale is None and not is_float(np.dtype(tensor.dtype))
        with np.errstate(invalid="ignore"):
            if holds_integers and not np.array_equal(quantize(piece, tensor), piece):
                detail = f"The input '{tensor.name}' is {tensor.dtype}, and the data set's values do not fit that."
                raise Invalid.at(pointer("inputs", tensor.name), detail)
