"""The stored form of a run's tensors: a line of JSON that lists [name, dtype, shape], then their bytes in order."""

import json
import math
from collections.abc import Mapping

import numpy as np

from app.graph.ir import Array


def pack(tensors: Mapping[str, Array]) -> bytes:
    header = json.dumps([(name, array.dtype.name, array.shape) for name, array in tensors.items()])
    return b"".join([header.encode(), b"\n", *(array.tobytes() for array in tensors.values())])


def unpack(content: bytes) -> dict[str, Array]:
    at = content.index(b"\n") + 1
    tensors = {}
    for name, dtype, shape in json.loads(content[:at]):
        tensors[name] = np.frombuffer(content, dtype, math.prod(shape), at).reshape(shape)
        at += tensors[name].nbytes
    return tensors
