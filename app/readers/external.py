"""Gathers an ONNX model's external data on the user's own machine, since the server opens no paths."""

import mmap
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, EncodeError

from app.errors import Invalid, TooLarge
from app.readers.onnx_file import recognises

# How the key of an external-data entry is serialized.
_LOCATION_KEY = b"\n\x08location"


def gathered(path: Path) -> bytes | None:
    """The model as one file, or None if it is one already."""
    if not path.stat().st_size:
        return None
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if not recognises(memoryview(content[:16])) or content.find(_LOCATION_KEY) < 0:
            return None
    try:
        return bytes(onnx.load(path, format="protobuf").SerializeToString())
    except EncodeError:
        raise TooLarge(f"{path} with its external data exceeds the 2 GB that one ONNX file can hold.") from None
    except (DecodeError, ValueError, onnx.checker.ValidationError) as error:
        raise Invalid(f"The external data of {path} cannot be read: {error}") from None
