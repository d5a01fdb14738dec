"""Gathers an ONNX model's external data on the user's own machine, since the server opens no paths."""

import mmap
from pathlib import Path, PureWindowsPath

import onnx
from google.protobuf.message import DecodeError, EncodeError

from app.errors import Invalid, TooLarge
from app.readers.onnx_file import recognises
from app.readers.protobuf import messages_in, without_weights

# How the key of an external-data entry is serialized.
_LOCATION_KEY = b"\n\x08location"


def gathered(path: Path) -> bytes | None:
    """The model as one file, or None if it is one already."""
    if not data_files(path):
        return None
    try:
        return bytes(onnx.load(path, format="protobuf").SerializeToString())
    except EncodeError:
        raise TooLarge(f"{path} with its external data exceeds the 2 GB that one ONNX file can hold.") from None
    except (DecodeError, ValueError, onnx.checker.ValidationError) as error:
        raise Invalid(f"The external data of {path} cannot be read: {error}") from None


def data_files(path: Path) -> list[str]:
    """The files that hold the model's external data, relative to its folder. None leads out of that folder."""
    model = _outline_if_it_names_files(path)
    if model is None:
        return []
    tensors = [x for x in messages_in(model) if isinstance(x, onnx.TensorProto) and x.data_location == x.EXTERNAL]
    locations = sorted({entry.value for x in tensors for entry in x.external_data if entry.key == "location"})
    for location in locations:
        # Windows' rules are the stricter ones: they know drives, and both kinds of slash.
        parsed = PureWindowsPath(location)
        if parsed.anchor or ".." in parsed.parts or not parsed.parts:
            raise Invalid(f"The model's external data, '{location}', is not inside its folder. Export it again.")
    return locations


def _outline_if_it_names_files(path: Path) -> onnx.ModelProto | None:
    if not path.stat().st_size:
        return None
    with path.open("rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if not recognises(memoryview(content)) or content.find(_LOCATION_KEY) < 0:
        return None
    try:
        return onnx.ModelProto.FromString(without_weights(memoryview(content)))
    except (DecodeError, ValueError) as error:
        raise Invalid(f"The ONNX file cannot be read: {error}. Export or copy it again.") from None
