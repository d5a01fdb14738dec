"""Lifts the weights out of an ONNX file before it is parsed, so that they stay views of the file and are not copied."""

from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from google.protobuf.message import Message
from onnx import StringStringEntryProto, TensorProto

SPAN_KEY = "muster:span"
_LARGE_BYTES = 16 * 1024
_MAX_DEPTH = 48
# Protobuf's wire types.
_VARINT = 0
_LENGTH_DELIMITED = 2
_FIXED_BYTES = {1: 8, 5: 4}
# The number of TensorProto's field `raw_data`.
_RAW_DATA = 9
# Field numbers on the way from a model to its tensors.
_CHILDREN = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {},
}


class Damaged(ValueError):
    """The file is not valid protobuf. The message is a clause that can be shown to the user."""


def unreadable(error: Exception) -> str:
    cause = error if isinstance(error, Damaged) else "it is cut short or damaged"
    return f"The ONNX file cannot be read: {cause}. Export or copy it again."


def without_weights(file: memoryview) -> bytes:
    """The model with each large `raw_data` replaced by an entry that says where in `file` it lies."""
    return _rewritten(file, 0, len(file), "model", 0)


def weights_of(tensor: TensorProto, file: memoryview) -> memoryview | None:
    for entry in tensor.external_data:
        if entry.key == SPAN_KEY:
            start, end = map(int, entry.value.split())
            return file[start:end]
    return None


def locations_of(tensor: TensorProto) -> list[str]:
    """The files that an external tensor names, without any "./". A sound one names one."""
    named = [entry.value for entry in tensor.external_data if entry.key == "location"]
    if not all(isinstance(name, str) for name in named):
        raise Damaged("the name of its external data is not text")
    return [str(PurePosixPath(name)) for name in named or [""]]


def external_span(tensor: TensorProto, sizes: Mapping[str, int]) -> tuple[str, int, int]:
    """The file, the offset and the length of an external tensor's data. `sizes` has the model's own files."""
    location = locations_of(tensor)[-1]
    if location not in sizes:
        raise Damaged(f"its external data, {location}, is missing")
    entries = {entry.key: entry.value for entry in tensor.external_data}
    offset = int(entries.get("offset") or 0)
    length = int(entries.get("length") or sizes[location] - offset)
    if not 0 <= offset <= offset + length <= sizes[location]:
        raise Damaged(f"its external data, {location}, is too short to hold '{tensor.name}'")
    return location, offset, length


def messages_in(message: Message) -> Iterator[Message]:
    """Yields this message and all inside it, such as attributes, subgraphs, functions and sparse tensors."""
    yield message
    for field, value in message.ListFields():
        if field.message_type is not None:
            children = [value] if isinstance(value, Message) else value
            for child in children:
                yield from messages_in(child)


def _rewritten(file: memoryview, start: int, end: int, kind: str, depth: int) -> bytes:
    """The message of this `kind` that lies between `start` and `end`, without its large weights."""
    if depth > _MAX_DEPTH:
        raise Damaged("its subgraphs nest too deeply")
    pieces: list[bytes | memoryview] = []
    copied = start
    for number, tag_at, content_at, next_at in _large_fields(file, start, end):
        if kind == "tensor" and number == _RAW_DATA:
            entry = StringStringEntryProto(key=SPAN_KEY, value=f"{content_at} {next_at}")
            pieces += [file[copied:tag_at], TensorProto(external_data=[entry]).SerializeToString()]
        elif number in _CHILDREN[kind]:
            content = _rewritten(file, content_at, next_at, _CHILDREN[kind][number], depth + 1)
            pieces += [file[copied:tag_at], _varint(number << 3 | _LENGTH_DELIMITED), _varint(len(content)), content]
        else:
            continue
        copied = next_at
    return b"".join([*pieces, file[copied:end]])


def _large_fields(file: memoryview, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """For each large field: its number, and the offsets of its tag, its content and the next field."""
    while at < end:
        tag, content_at = _read_varint(file, at)
        wire_type = tag & 7
        if wire_type == _LENGTH_DELIMITED:
            length, content_at = _read_varint(file, content_at)
            next_at = content_at + length
        elif wire_type == _VARINT:
            next_at = _read_varint(file, content_at)[1]
        elif wire_type in _FIXED_BYTES:
            next_at = content_at + _FIXED_BYTES[wire_type]
        else:
            raise Damaged(f"byte {at} starts no protobuf field")
        if next_at > end or tag < 8:
            raise Damaged("it is cut short or damaged")
        if next_at - content_at >= _LARGE_BYTES:
            yield tag >> 3, at, content_at, next_at
        at = next_at


def _read_varint(file: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(file[at : at + 10]):
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return value, at + count + 1
    raise Damaged("it is cut short or damaged")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
