"""The stored form of a run's tensors: safetensors, each under the key "POSITION:NAME", since their order matters."""

import json
import math
from collections.abc import Mapping

import numpy as np
import safetensors
import safetensors.numpy

from app.graph.ir import Array

# safetensors' own numpy reader lacks bfloat16.
_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def pack(tensors: Mapping[str, Array], label: str | None = None) -> bytes:
    """Equal tensors with different labels are different files, so that each can be removed without asking."""
    keyed = {f"{position}:{name}": np.asarray(tensors[name], order="C") for position, name in enumerate(tensors)}
    return safetensors.numpy.save(keyed, {"label": label} if label else None)


def unpack(content: bytes) -> dict[str, Array]:
    # safetensors starts with a length that is a multiple of eight, which the code of "[" is not.
    if content.startswith(b"["):
        return _unpack_first_format(content)
    by_position = {}
    for key, tensor in safetensors.deserialize(content):
        position, _, name = key.partition(":")
        array = np.frombuffer(tensor["data"], _DTYPES[tensor["dtype"]]).reshape(tensor["shape"])
        by_position[int(position)] = name, array
    return dict(by_position[position] for position in sorted(by_position))


def _unpack_first_format(content: bytes) -> dict[str, Array]:
    """As Muster 0.1 wrote them: a line of JSON that lists [name, dtype, shape], then their bytes in order."""
    offset = content.index(b"\n") + 1
    tensors = {}
    for name, dtype, shape in json.loads(content[:offset]):
        tensors[name] = np.frombuffer(content, dtype, math.prod(shape), offset).reshape(shape)
        offset += tensors[name].nbytes
    return tensors
