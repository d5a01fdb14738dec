"""The Open Inference Protocol's bodies: JSON, optionally followed by raw tensors."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from app.base.text import parse_json
from app.errors import Invalid, Malformed, suggestion
from app.graph import tensors
from app.graph.ir import Array

LENGTH_HEADER = "Inference-Header-Content-Length"
DATATYPES = {name: name.upper().replace("BFLOAT", "BF").replace("FLOAT", "FP") for name in tensors.DTYPES}
_DTYPES = {datatype: np.dtype(name) for name, datatype in DATATYPES.items()}
# Prefixes of the protocol's own parameters, which are not placement options.
_RESERVED = ("sequence_", "triton_", "priority", "timeout", "headers", "binary_data_output")
# The protocol's parameters are scalars, so these travel as JSON text.
_STRUCTURED = ("requires", "pin", "exclude")


@dataclass(frozen=True)
class Inference:
    id: str | None
    inputs: dict[str, Array]
    # Placement and run options, as /v1/placements takes them.
    options: dict[str, Any]
    # The outputs wanted, and whether each is binary. None for all.
    outputs: dict[str, bool] | None
    binary_by_default: bool


def decode(body: bytes, header_length: str | None) -> Inference:
    if header_length is not None and not (header_length.isdecimal() and int(header_length[:19]) <= len(body)):
        raise Malformed(f"{LENGTH_HEADER} must be the length of the JSON at the start of the body.")
    json_length = len(body) if header_length is None else int(header_length[:19])
    request = parse_json(body[:json_length])
    try:
        inputs = _inputs(request["inputs"], memoryview(body)[json_length:])
        parameters = _parameters_of(request)
        binary = bool(parameters.get("binary_data_output"))
        wanted = {
            entry["name"]: bool(_parameters_of(entry).get("binary_data", binary))
            for entry in request.get("outputs") or ()
        }
        return Inference(request.get("id"), inputs, _options(parameters), wanted or None, binary)
    except KeyError as error:
        raise Invalid(f"The request lacks the key {error}.") from None
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise Invalid(f"The request cannot be read. {error}") from None


def _parameters_of(entry: Mapping[str, Any]) -> Mapping[str, Any]:
    return entry.get("parameters") or {}


def _inputs(entries: Iterable[Mapping[str, Any]], raw: memoryview) -> dict[str, Array]:
    inputs = {}
    for entry in entries:
        array, raw = _tensor(entry, raw)
        inputs[str(entry["name"])] = array
    if raw:
        raise ValueError("The body is longer than its tensors.")
    return inputs


def _tensor(entry: Mapping[str, Any], raw: memoryview) -> tuple[Array, memoryview]:
    """The tensor, and the raw bytes that are left after it."""
    dtype = _DTYPES.get(str(entry["datatype"]).upper())
    size = _parameters_of(entry).get("binary_data_size")
    if dtype is None:
        raise ValueError(f"'datatype' must be one of {', '.join(_DTYPES)}.")
    if size is None:
        return tensors.shaped(tensors.from_values(entry["data"], dtype), entry["shape"]), raw
    if not 0 <= size <= len(raw):
        raise ValueError("The body is shorter than its tensors.")
    return tensors.shaped(tensors.from_bytes(raw[:size], dtype), entry["shape"]), raw[size:]


def _options(parameters: Mapping[str, Any]) -> dict[str, Any]:
    options = {
        key: value for key, value in parameters.items() if not key.startswith(_RESERVED) or key == "timeoutSeconds"
    }
    if isinstance(options.get("devices"), str):
        options["devices"] = options["devices"].replace(",", " ").split()
    if parameters.get("timeout"):
        options["timeoutSeconds"] = parameters["timeout"] / 1e6
    return options | {key: parse_json(options[key]) for key in _STRUCTURED if isinstance(options.get(key), str)}


def encode(asked: Inference, head: dict[str, Any], outputs: Mapping[str, Array]) -> tuple[bytes, dict[str, str]]:
    entries = []
    raw = []
    for name, binary in (asked.outputs or dict.fromkeys(outputs, asked.binary_by_default)).items():
        if name not in outputs:
            raise Invalid(f"The model has no output '{name}'.{suggestion(str(name), outputs)}")
        array = outputs[name]
        entry: dict[str, Any] = {"name": name, "datatype": DATATYPES[array.dtype.name], "shape": array.shape}
        if binary:
            entry["parameters"] = {"binary_data_size": array.nbytes}
            raw.append(array.tobytes())
        else:
            entry["data"] = tensors.to_values(array)
        entries.append(entry)
    text = json.dumps(head | ({"id": asked.id} if asked.id else {}) | {"outputs": entries}).encode()
    if not raw:
        return text, {"Content-Type": "application/json"}
    return b"".join([text, *raw]), {"Content-Type": "application/octet-stream", LENGTH_HEADER: str(len(text))}
