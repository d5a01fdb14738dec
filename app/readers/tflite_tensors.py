"""TFLite tensors as operands: types, quantization and weights, dense or sparse."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import tflite

from app.errors import TooLarge
from app.graph.codec import canonical
from app.graph.ir import Array, Operand, Quantization
from app.graph.tensors import MAX_RANK

_MAX_DENSE_BYTES = 2**30
_TYPE_NAMES = {number: name.lower() for name, number in vars(tflite.TensorType).items() if name.isupper()}
_NOT_NUMBERS = ("string", "resource", "variant")
_INDEX_VECTORS = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}


def vector(found: Any) -> list[Any]:
    """The generated code gives 0 for a vector that is absent."""
    return [] if isinstance(found, int) else found.tolist()


def dtype_of(number: int) -> np.dtype[Any] | None:
    """None for what is not a number, and for a type that is newer than the schema known here."""
    name = _TYPE_NAMES.get(number)
    return None if name is None or name in _NOT_NUMBERS else np.dtype("int8" if name == "int4" else name)


def operand_of(model: Any, tensor: Any, name: str, file: memoryview) -> Operand:
    dtype = dtype_of(tensor.Type())
    shape = tuple(vector(tensor.ShapeAsNumpy()))
    if len(shape) > MAX_RANK or min(shape, default=0) < 0:
        raise ValueError(f"the tensor '{name}' has an impossible shape")
    operand = Operand(name, dtype, shape, _quantization(tensor, dtype, shape))
    raw = _buffer(model, tensor, file)
    if dtype is None:
        # Its bytes stand in for values that cannot be read.
        return operand if raw is None else replace(operand, data=np.frombuffer(raw, np.uint8), constant=True)
    if tensor.IsVariable():
        # A variable, such as an LSTM's state, starts each run at a real value of zero, as in a new interpreter.
        real = np.dtype("float32") if operand.quantization else dtype
        return Operand.of(name, np.broadcast_to(np.zeros((), real), shape))
    if raw is None:
        return operand if math.prod(shape) else replace(operand, data=np.empty(shape, dtype), constant=True)
    if _TYPE_NAMES[tensor.Type()] == "int4":
        packed = np.frombuffer(raw, np.int8)
        values = np.stack([packed << 4 >> 4, packed >> 4], 1).ravel()[: math.prod(shape)]
    else:
        values = canonical(np.frombuffer(raw, dtype))
    data = _densified(values, tensor.Sparsity(), shape) if tensor.Sparsity() else values.reshape(shape)
    return replace(operand, data=data, constant=True)


def as_input(operand: Operand, tensor: Any) -> Operand:
    """A size of -1 in the signature is dynamic. The stated size is used unless a request gives another."""
    signature = vector(tensor.ShapeSignatureAsNumpy())
    if -1 not in signature or len(signature) != len(operand.sizes):
        return operand
    shape = tuple(None if free < 0 else size for free, size in zip(signature, operand.sizes, strict=True))
    return replace(operand, shape=shape, usual_shape=operand.sizes)


def _buffer(model: Any, tensor: Any, file: memoryview) -> Any:
    if not 0 < tensor.Buffer() < model.BuffersLength():
        return None
    buffer = model.Buffers(tensor.Buffer())
    if buffer.Offset() > 1:  # Large models keep their weights after the flatbuffer.
        return file[buffer.Offset() : buffer.Offset() + buffer.Size()]
    return buffer.DataAsNumpy() if buffer.DataLength() else None


def _quantization(tensor: Any, dtype: np.dtype[Any] | None, shape: tuple[int, ...]) -> Quantization | None:
    stated = tensor.Quantization()
    scales = vector(stated.ScaleAsNumpy()) if stated else []
    if dtype is None or dtype.kind not in "iu" or not any(scales):
        return None
    if not all(math.isfinite(scale) and scale >= 0 for scale in scales):
        raise ValueError("a quantization scale is negative or not finite")
    zero_points = vector(stated.ZeroPointAsNumpy()) or [0]
    if len(scales) == 1:
        return Quantization(tuple(scales), (zero_points[0],))
    return _per_channel(scales, zero_points, stated.QuantizedDimension(), shape)


def _per_channel(scales: list[float], zero_points: list[int], stated_axis: int, shape: tuple[int, ...]) -> Quantization:
    # Converters copy the weights' quantized dimension to the bias, although the bias has only dimension 0.
    axis = stated_axis if len(shape) > 1 else 0
    if not 0 <= axis < len(shape) or shape[axis] != len(scales):
        raise ValueError("a tensor's scales do not match its quantized dimension")
    return Quantization(tuple(scales), tuple(np.broadcast_to(zero_points, len(scales)).tolist()), axis)


def _indices(kind: int, table: Any) -> Array:
    found = _INDEX_VECTORS[kind]()
    found.Init(table.Bytes, table.Pos)
    return np.array(vector(found.ValuesAsNumpy()), np.int64)


def _densified(values: Array, sparsity: Any, shape: tuple[int, ...]) -> Array:
    """Each level of the traversal is dense or compressed by rows. Levels past the rank run inside a block."""
    order = vector(sparsity.TraversalOrderAsNumpy())
    block_map = vector(sparsity.BlockMapAsNumpy())
    elements = math.prod(shape)
    if elements * values.itemsize > _MAX_DENSE_BYTES:
        raise TooLarge(f"A sparse tensor exceeds {_MAX_DENSE_BYTES} bytes when dense.")
    levels = [sparsity.DimMetadata(at) for at in range(len(order))]
    coordinates: list[Array] = []
    count = 1
    for level in levels:
        if level.Format() == tflite.DimensionType.DENSE:
            children = np.full(count, level.DenseSize())
        else:
            children = np.diff(_indices(level.ArraySegmentsType(), level.ArraySegments()))
        if children.sum() > elements:
            raise ValueError("a sparse tensor has more entries than elements")
        if level.Format() == tflite.DimensionType.DENSE:
            own = np.tile(np.arange(level.DenseSize()), count)
        else:
            own = _indices(level.ArrayIndicesType(), level.ArrayIndices())
        coordinates = [*(np.repeat(outer, children) for outer in coordinates), own]
        count = len(own)
    by_axis = dict(zip(order, coordinates, strict=True))
    for block, axis in enumerate(block_map, len(shape)):
        by_axis[axis] = by_axis[axis] * levels[order.index(block)].DenseSize() + by_axis[block]
    dense = np.zeros(shape, values.dtype)
    dense[tuple(by_axis[axis] for axis in range(len(shape)))] = values[:count]
    return dense
