"""A run's inputs and outputs as .npy and .npz files."""

import zipfile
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


def read_inputs(arguments: Sequence[str], model: ModelSummary) -> dict[str, Array]:
    """Each argument is NAME=FILE, an .npz of several inputs, or just FILE for a model with one input."""
    dtypes = {x.name: np.dtype(x.dtype) for x in model.inputs if x.dtype in tensors.DTYPES}
    inputs: dict[str, Array] = {}
    for argument in arguments:
        name, file = _name_and_file(argument, model)
        found = _load(Path(file), dtypes.get(name))
        if isinstance(found, dict):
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
    try:
        if path.suffix.lower() == ".json":
            return tensors.from_json(parse_json(read_bytes(path)), dtype)
        with file_errors(path):
            found = np.load(path, allow_pickle=False)
            return found if isinstance(found, np.ndarray) else dict(found)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise Invalid(f"{path} is not an .npy, .npz or .json file of numbers: {str(error).split('. ')[0]}") from None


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
    sizes = {x.name: shapes.get(x.name, [1 if n is None else n for n in x.shape or ()]) for x in model.inputs}
    made_up = {}
    for x in model.inputs:
        if x.dtype in tensors.DTYPES and x.name not in given:
            made_up[x.name] = random_tensor(x.dtype, sizes[x.name], rng)
            if None in (x.shape or ()) and x.name not in shapes:
                say(f"'{x.name}' is made up as {sizes[x.name]}. Choose its size with --shape.", "yellow", stderr=True)
    return made_up


def write_outputs(path: Path, outputs: Mapping[str, Array]) -> None:
    with file_errors(path):
        if path.suffix.lower() == ".npy":
            with path.open("wb") as file:
                np.save(file, next(iter(outputs.values())))
            return
        # np.savez takes names as keywords, and an output may be called "file".
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
