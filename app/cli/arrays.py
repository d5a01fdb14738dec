"""A run's inputs, from files or made up."""

import mimetypes
import zipfile
import zlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from app.base.text import parse_json
from app.cli.files import file_errors, read_bytes
from app.cli.output import say
from app.errors import Invalid
from app.graph import tensors
from app.graph.codec import is_float
from app.graph.ir import Array
from app.graph.samples import random_tensor
from app.schemas.models import ModelSummary

_PREPARATIONS = {
    "image": "Decode, resize and scale the image",
    "audio": "Decode the sound, and resample it or compute its features",
    "video": "Decode, resize and scale its frames",
    "text": "Read its numbers, or tokenize its text",
}


def read_inputs(arguments: Sequence[str], model: ModelSummary) -> dict[str, Array]:
    """Each argument is NAME=FILE, an .npz of several inputs, or just FILE for a model with one input."""
    dtypes = {x.name: np.dtype(x.dtype) for x in model.inputs if x.dtype in tensors.DTYPES}
    by_alias = {x.alias: x.name for x in model.inputs if x.alias}
    inputs: dict[str, Array] = {}
    for argument in arguments:
        name, file = _name_and_file(argument, model)
        name = by_alias.get(name, name)
        found = _load(Path(file), dtypes.get(name))
        if isinstance(found, dict):
            found = {by_alias.get(key, key): array for key, array in found.items()}
            # np.savez calls an unnamed array "arr_0", so a lone array that names no input is taken for this one.
            if name and len(found) == 1 and found.keys().isdisjoint(dtypes):
                found = {name: found.popitem()[1]}
            inputs |= found
        elif name:
            inputs[name] = found
        else:
            raise Invalid(f"Say which input {file} is, as in --input {next(iter(dtypes), 'NAME')}={file}.")
    return {name: _as_dtype(name, array, dtypes.get(name)) for name, array in inputs.items()}


def _name_and_file(argument: str, model: ModelSummary) -> tuple[str, str]:
    """The name is "" if the argument gives none and the model has several inputs."""
    only_input = model.inputs[0].name if len(model.inputs) == 1 else ""
    if Path(argument).is_file():
        return only_input, argument
    name, _, file = argument.rpartition("=")
    return name or only_input, file


def _load(path: Path, dtype: np.dtype[np.generic] | None) -> Array | dict[str, Array]:
    if path.suffix.lower() == ".json":
        try:
            return tensors.from_json(parse_json(read_bytes(path)), dtype)
        except ValueError as error:
            raise Invalid(f"{path} does not hold a tensor. {error}") from None
    try:
        with file_errors(path):
            found = np.load(path, allow_pickle=False)
            return found if isinstance(found, np.ndarray) else dict(found)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise Invalid(f"{path} {_what_to_give_instead(path)}") from None


def _what_to_give_instead(path: Path) -> str:
    media_type = mimetypes.guess_type(path)[0] or ""
    preparation = _PREPARATIONS.get(media_type.partition("/")[0])
    if preparation is None:
        return "is not a whole .npy, .npz or .json file of numbers. Save a numeric array with numpy.save."
    return f"is no tensor. {preparation} as the model was trained, save it with numpy.save, and give that .npy file."


def _as_dtype(name: str, array: Array, dtype: np.dtype[np.generic] | None) -> Array:
    """numpy saves float64 and int64 unless told otherwise, so those are narrowed where no value is lost to range."""
    if array.dtype.kind not in "biuf":
        raise Invalid(f"Input '{name}' holds {array.dtype}, not numbers.")
    with np.errstate(all="ignore"):
        converted = array.astype(array.dtype.newbyteorder("=") if dtype is None else dtype)
    if not is_float(converted.dtype) and not np.array_equal(converted, array):
        hint = " If the model is quantized, `muster run --float` converts them." if is_float(array.dtype) else ""
        raise Invalid(f"Input '{name}' must be {dtype}, and its {array.dtype} values do not fit that.{hint}")
    return converted


def random_inputs(
    model: ModelSummary, shapes: Mapping[str, Sequence[int]], seed: int, given: Collection[str]
) -> dict[str, Array]:
    rng = np.random.default_rng(seed)
    by_alias = {x.alias: x.name for x in model.inputs}
    shapes = {by_alias.get(name, name): shape for name, shape in shapes.items()}
    sizes = {x.name: shapes.get(x.name, [1 if n is None else n for n in x.shape or ()]) for x in model.inputs}
    made_up = {}
    for x in model.inputs:
        if x.dtype in tensors.DTYPES and x.name not in given:
            made_up[x.name] = random_tensor(x.dtype, sizes[x.name], rng)
            if None in (x.shape or ()) and x.name not in shapes:
                say(f"'{x.name}' is made up as {sizes[x.name]}. Choose its size with --shape.", "yellow", stderr=True)
    return made_up
