"""ONNX's external data: which files a model names, and how a small model is gathered into one file."""

import re
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

import onnx
from google.protobuf.message import DecodeError, EncodeError

from app.base.transfers import mapped
from app.errors import Invalid, TooLarge
from app.formats.onnx_file import recognises
from app.formats.protobuf import (
    Damaged,
    external_span,
    locations_of,
    messages_in,
    unreadable,
    without_weights,
)

# How the key of an external-data entry is serialized.
_LOCATION_KEY = re.compile(rb"\n\x08location")


def gathered(path: Path) -> bytes | None:
    """The model as one file, or None if it is one already."""
    content = mapped(path)
    if not (recognises(content) and (names := named_files(content))):
        return None
    try:
        for source in (path.parent / name for name in names):
            if not source.is_file():
                raise Damaged(f"its external data, {source}, is missing")
            require_inside(source, [path.parent, path.resolve().parent])
        sizes = {name: (path.parent / name).stat().st_size for name in names}
        model = onnx.load(path, format="protobuf", load_external_data=False)
        for tensor in _external_tensors(model):
            _load_into(tensor, path.parent, *external_span(tensor, sizes))
        return bytes(model.SerializeToString())
    except EncodeError:
        raise TooLarge(f"{path} with its external data exceeds the 2 GB that one ONNX file can hold.") from None
    except (DecodeError, ValueError) as error:
        raise Invalid(unreadable(error)) from None


def require_inside(file: Path, homes: Iterable[Path]) -> None:
    """A link in a stranger's archive must not get some private file uploaded."""
    if not any(file.resolve().is_relative_to(home.resolve()) for home in homes):
        raise Invalid(f"{file} is a link that leads away from the model's own file. Put a copy of it there.")


def _load_into(tensor: onnx.TensorProto, folder: Path, name: str, offset: int, length: int) -> None:
    """onnx's own loader refuses every link, and caches of models are made of links."""
    with (folder / name).open("rb") as file:
        file.seek(offset)
        tensor.raw_data = file.read(length)
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")


def _external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    return [x for x in messages_in(model) if isinstance(x, onnx.TensorProto) and x.data_location == x.EXTERNAL]


def named_files(content: memoryview, _own_name: str = "") -> list[str]:
    """The files that hold the model's external data, relative to its folder. None leads out of that folder."""
    try:
        outline = without_weights(content)
        tensors = _external_tensors(onnx.ModelProto.FromString(outline)) if _LOCATION_KEY.search(outline) else []
        locations = sorted({location for tensor in tensors for location in locations_of(tensor)})
    except (DecodeError, ValueError):
        return []  # Its reader says what is wrong.
    for location in locations:
        # Windows' rules are the stricter ones: they know drives, and both kinds of slash.
        parsed = PureWindowsPath(location)
        if parsed.anchor or ".." in parsed.parts or not parsed.parts:
            raise Invalid(f"The model's external data, '{location}', is not inside its folder. Export it again.")
    return locations
