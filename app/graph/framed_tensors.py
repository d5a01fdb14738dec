"""Tensors as raw bytes after a request's JSON, which saves the cost of base64 at both ends.

The header is that of the Open Inference Protocol. In the JSON, such a tensor is `{dtype, shape, bytes}`, where `bytes`
is its length. The tensors follow in the order in which the JSON names them.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from app.errors import Malformed
from app.graph.tensors import to_bytes

LENGTH_HEADER = "Inference-Header-Content-Length"
_LONGEST_NUMBER = 19


def split(body: bytes, json_length: str | None) -> tuple[bytes, memoryview]:
    """The JSON and what follows it. `json_length` is the header's value."""
    if json_length is None:
        return body, memoryview(b"")
    if not json_length.isdecimal() or len(json_length) > _LONGEST_NUMBER or int(json_length) > len(body):
        raise Malformed(f"{LENGTH_HEADER} must be the length of the JSON at the start of the body.")
    return body[: int(json_length)], memoryview(body)[int(json_length) :]


def detach(inputs: Mapping[str, Any]) -> tuple[dict[str, Any], list[bytes]]:
    """The inputs for the JSON, and the bytes of those that are arrays."""
    described = dict(inputs)
    pieces = []
    for name, value in inputs.items():
        if isinstance(value, np.ndarray):
            pieces.append(to_bytes(value))
            described[name] = {"dtype": value.dtype.name, "shape": list(value.shape), "bytes": len(pieces[-1])}
    return described, pieces


def attach(inputs: Mapping[str, Any], raw: memoryview) -> dict[str, Any]:
    """The inputs, with the bytes themselves in place of each length."""
    attached = dict(inputs)
    for name, value in inputs.items():
        if isinstance(value, dict) and "bytes" in value:
            length = value["bytes"]
            if type(length) is not int or not 0 <= length <= len(raw):
                raise Malformed(f"Input '{name}' must state its length in 'bytes'; {len(raw)} are left in the body.")
            attached[name] = value | {"bytes": raw[:length]}
            raw = raw[length:]
    if raw:
        raise Malformed(f"The body is {len(raw)} bytes longer than its tensors.")
    return attached
