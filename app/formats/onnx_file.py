"""Reads ONNX models."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from app.errors import InvalidGraph
from app.formats.onnx_functions import inline_functions, inlined_size
from app.formats.parts import Parts
from app.formats.protobuf import Damaged, external_span, unreadable, weights_of, without_weights
from app.formats.sparse import Sparse, check_dense_size, densifying
from app.graph import operators
from app.graph.codec import canonical
from app.graph.composites import COMPOSITES, onnxruntime
from app.graph.expand import is_known
from app.graph.ir import Array, Graph, Operand, Operation, Origin, opaque, unused_name, with_subgraphs
from app.graph.names import canonical_operator
from app.graph.origins import with_file_operations
from app.graph.structure import assemble, check_size

_LISTED_CONSTANTS = {"value_float": "float32", "value_floats": "float32", "value_int": "int64", "value_ints": "int64"}
# Before this IR version every weight had to be listed as an input, and none could be given.
_FIRST_IR_VERSION_WITH_DEFAULTS = 4


def recognises(content: memoryview) -> bool:
    """Protobuf has no magic number, but writers put field 1, the small IR version, first."""
    return len(content) > 2 and content[0] == 0x08 and 0 < content[1] < 0x40


def read(content: memoryview, max_operations: int, parts: Parts | None = None) -> Graph:
    try:
        model = onnx.ModelProto.FromString(without_weights(content))
        if not model.HasField("graph"):
            raise Damaged("it holds no graph")
        return _OnnxReader(content, model, max_operations, parts).main()
    except (DecodeError, ValueError, TypeError, LookupError, RuntimeError, onnx.checker.ValidationError) as error:
        raise InvalidGraph.at("", unreadable(error)) from None


class _OnnxReader:
    def __init__(self, file: memoryview, model: onnx.ModelProto, max_operations: int, parts: Parts | None) -> None:
        check_size(inlined_size(model) if model.functions else len(model.graph.node), max_operations)
        self._file = file
        self._parts = parts
        self._file_operations = [Origin(at, _node_name(x, at), _operator(x)) for at, x in enumerate(model.graph.node)]
        self._model, self._file_positions = inline_functions(model)
        self._opsets = {_domain(entry.domain): entry.version for entry in self._model.opset_import}
        self._max_operations = max_operations
        self._operation_names: set[str] = set()
        self._operand_names: set[str] = set()

    def main(self) -> Graph:
        graph = self._graph(self._model.graph, {}, None)
        outputs = map(operators.operand_of, graph.outputs, (value.type for value in self._model.graph.output))
        stated_dtypes = {operand.name: operand.dtype for operand in outputs if operand.dtype is not None}
        graph = replace(graph, stated_dtypes=stated_dtypes, optional_inputs=_inputs_with_defaults(self._model))
        return with_file_operations(graph, self._file_operations)

    def _graph(self, proto: onnx.GraphProto, outer: Mapping[str, str], holder: Origin | None) -> Graph:
        """`outer` maps the file's operand names to Muster's. `holder` is the top-level node around a subgraph."""
        check_size(len(self._operation_names) + len(proto.node), self._max_operations)
        for value in (*proto.input, *proto.output):
            if element_type := value.type.tensor_type.elem_type:
                _check_element_type(value.name, element_type)
        weights = self._weights(proto)
        # Older exporters list every weight as an input too.
        inputs = [value for value in proto.input if value.name not in weights]
        written = [name for node in proto.node for name in node.output if name]
        names = {**outer, **self._unique_names([*(value.name for value in inputs), *weights, *written])}
        operands: dict[str, Operand] = {}
        setup = [each for name, data in weights.items() for each in self._add_constant(operands, names[name], data)]
        operands |= {names[value.name]: operators.operand_of(names[value.name], value.type) for value in inputs}
        operations, results = self._nodes(proto, names, holder)
        input_names = [names[value.name] for value in inputs]
        output_names = [names.get(value.name, _text(value.name)) for value in proto.output]
        return assemble(operands | results, setup + operations, input_names, output_names, set(outer.values()))

    def _weights(self, proto: onnx.GraphProto) -> dict[str, Array | Sparse]:
        dense = {tensor.name: self._tensor(tensor) for tensor in proto.initializer}
        return dense | {sparse.values.name: self._sparse(sparse) for sparse in proto.sparse_initializer}

    def _add_constant(self, operands: dict[str, Operand], name: str, data: Array | Sparse) -> list[Operation]:
        """Returns the operations that make its value, if it is sparse."""
        if not isinstance(data, Sparse):
            operands[name] = Operand.of(name, data)
            return []

        def declare(operand: Operand) -> str:
            unique = self._unique_names([operand.name])[operand.name]
            operands[unique] = replace(operand, name=unique)
            return unique

        operations = densifying(data, name, declare)
        self._operation_names.update(operation.name for operation in operations)
        check_size(len(self._operation_names), self._max_operations)
        return operations

    def _nodes(
        self, proto: onnx.GraphProto, names: Mapping[str, str], holder: Origin | None
    ) -> tuple[list[Operation], dict[str, Operand]]:
        """The operations, and the results that are known without inference: constants and declared types."""
        stated = {names.get(value.name): value.type for value in [*proto.value_info, *proto.output]}
        operations = []
        results: dict[str, Operand] = {}
        for index, node in enumerate(proto.node):
            operation = self._operation(node, index, names, holder)
            if operation.op == "Constant" and (data := _constant_value(operation)) is not None:
                operations += self._add_constant(results, operation.outputs[0], data)
                continue
            if doubt := self._doubt(node, operation):
                operation = opaque(operation, f"{operation.describe()} {doubt}")
            operations.append(operation)
            # Stated shapes are often stale, so they are trusted only where nothing can be inferred.
            if not is_known(operation):
                results |= {x: operators.operand_of(x, stated[x]) for x in operation.writes if x in stated}
        return operations, results

    def _unique_names(self, local: list[str]) -> dict[str, str]:
        """Sibling subgraphs may use one name twice. With unique names, a branch can be inlined into its parent."""
        names = {}
        for name in dict.fromkeys(local):
            names[name] = unused_name(_text(name), self._operand_names)
            self._operand_names.add(names[name])
        return names

    def _operation(
        self, node: onnx.NodeProto, index: int, names: Mapping[str, str], holder: Origin | None
    ) -> Operation:
        op = self._meaning(node)
        name = unused_name(_node_name(node, index), self._operation_names)
        self._operation_names.add(name)
        origin = holder or self._top_level_origin(node, index, name)
        composite = COMPOSITES.get(op)
        operation = Operation(
            name,
            composite.counts_as if composite else op,
            tuple(names.get(value, _text(value)) for value in node.input),
            tuple(names.get(value, "") for value in node.output),
            {_text(x.name): self._attribute(x) for x in node.attribute if x.type != x.GRAPH},
            self._opset("" if composite else _domain(node.domain)),
            definition=op if composite else "",
            decodes=False,
            origins=(origin,),
        )
        subgraphs = {x.name: self._graph(x.g, names, origin) for x in node.attribute if x.type == x.GRAPH}
        return with_subgraphs(operation, subgraphs) if subgraphs else operation

    def _meaning(self, node: onnx.NodeProto) -> str:
        """The node's operator, or the composite for it if only ONNX Runtime has it in the file's opset."""
        op = _operator(node)
        if onnxruntime.PREFIX + op not in COMPOSITES:
            return op
        schema = operators.schema_of(op, self._opset(""))
        return op if schema and not schema.deprecated else onnxruntime.PREFIX + op

    def _top_level_origin(self, node: onnx.NodeProto, index: int, name: str) -> Origin:
        position = self._file_positions[index]
        origin = self._file_operations[position]
        # An unnamed node takes its operation's name, unless that operation is from a function that it calls.
        if origin.name != name and not node.name and origin.op == _operator(node):
            origin = self._file_operations[position] = replace(origin, name=name)
        return origin

    def _opset(self, domain: str) -> int:
        if domain:
            return min(max(self._opsets.get(domain, 1), 1), 1000)
        return min(max(self._opsets.get("", 0), operators.OLDEST_OPSET), operators.NEWEST_OPSET)

    def _doubt(self, node: onnx.NodeProto, operation: Operation) -> str | None:
        """Why Muster does not know what a node means, although a runtime may. It follows the node's description."""
        op = self._meaning(node)
        if not node.op_type:
            raise Damaged(f"the node '{operation.name}' names no operator")
        if canonical_operator(op) != op:
            return "is not a standard operator."
        if not is_known(operation):
            return "holds subgraphs, and is a vendor's own." if operation.subgraphs else None
        opset = self._opsets.get("", operators.OLDEST_OPSET)
        if opset > operators.NEWEST_OPSET:
            return f"is of opset {opset}; the newest known here is {operators.NEWEST_OPSET}. Upgrade onnx."
        oldest = operators.schema_of(op, operators.OLDEST_OPSET)
        if oldest is not None and opset < oldest.since_version:
            return (
                f"has the meaning of opset {opset}, and Muster reads {operators.OLDEST_OPSET} onwards. "
                "Convert the model with onnx.version_converter."
            )
        return None

    def _attribute(self, proto: onnx.AttributeProto) -> Any:
        if proto.type == proto.TENSOR:
            return self._tensor(proto.t)
        if proto.type == proto.TENSORS:
            return tuple(map(self._tensor, proto.tensors))
        if proto.type == proto.SPARSE_TENSOR:
            return self._sparse(proto.sparse_tensor)
        return operators.plain_value(proto)

    def _tensor(self, proto: onnx.TensorProto) -> Array:
        if min(proto.dims, default=0) < 0:
            raise Damaged(f"the tensor '{proto.name}' has a negative size")
        _check_element_type(proto.name, proto.data_type)
        if proto.data_location == proto.EXTERNAL:
            return self._external_tensor(proto)
        return self._array(proto, weights_of(proto, self._file))

    def _external_tensor(self, proto: onnx.TensorProto) -> Array:
        if not (self._parts and self._parts.sizes):
            detail = (
                f"The weights '{proto.name}' are in another file, and the server opens no paths. "
                "Upload the model with `muster models add`, which sends them too, or save it as one file."
            )
            raise InvalidGraph.at("", detail)
        path, offset, length = external_span(proto, self._parts.sizes)
        dtype = helper.tensor_dtype_to_np_dtype(proto.data_type)
        needed = -(-math.prod(proto.dims) * _bits(dtype) // 8)
        if length < needed:
            raise Damaged(f"its external data, {path}, is too short to hold '{proto.name}'")
        if not self._parts.reads(needed):
            return np.broadcast_to(np.zeros((), dtype), proto.dims)
        proto.ClearField("external_data")
        proto.ClearField("data_location")
        return self._array(proto, self._parts.read(path, offset, needed))

    def _array(self, proto: onnx.TensorProto, raw: memoryview | None) -> Array:
        """`raw` is its data, where that lies outside the message."""
        if raw is not None:
            dtype = helper.tensor_dtype_to_np_dtype(proto.data_type)
            if len(raw) == math.prod(proto.dims) * dtype.itemsize:
                return canonical(np.frombuffer(raw, dtype).reshape(proto.dims))
            proto.raw_data = bytes(raw)  # Sub-byte types are packed, and onnx unpacks them.
        try:
            return canonical(numpy_helper.to_array(proto))
        except ValueError:
            raise Damaged(f"the data of the tensor '{proto.name}' does not fit its shape, {list(proto.dims)}") from None

    def _sparse(self, proto: onnx.SparseTensorProto) -> Sparse:
        name, shape = proto.values.name, tuple(proto.dims)
        values = self._tensor(proto.values)
        indices = self._tensor(proto.indices)
        check_dense_size(name, shape, values)
        positions = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape)
        is_inside = min(shape, default=0) >= 0 and np.all((positions >= 0) & (positions < math.prod(shape)))
        if positions.dtype.kind != "i" or positions.shape != values.shape or not is_inside:
            raise Damaged(f"the indices of the sparse tensor '{name}' do not fit its values and its shape")
        return Sparse(shape, values, positions)


def _bits(dtype: np.dtype[Any]) -> int:
    """Of one element in a file, where types such as int4 are packed."""
    packed = re.match(r"(?:u?int|float)([246])(?!\d)", dtype.name)
    return int(packed[1]) if packed else 8 * dtype.itemsize


def _check_element_type(name: str, number: int) -> None:
    if number not in helper.get_all_tensor_dtypes():
        raise Damaged(f"'{name}' has the element type {number}, which onnx {onnx.__version__} does not know")


def _node_name(node: onnx.NodeProto, index: int) -> str:
    return _text(node.name) or f"{node.op_type}_{index}"


def _operator(node: onnx.NodeProto) -> str:
    domain = _domain(_text(node.domain))
    op_type = _text(node.op_type)
    return f"{domain}.{op_type}" if domain else op_type


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _text(name: str | bytes) -> str:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    if isinstance(name, bytes) or "\0" in name:
        raise Damaged(f"the name {name[:60]!r} is not text")
    return name


def _constant_value(operation: Operation) -> Array | Sparse | None:
    if len(operation.attributes) != 1 or len(operation.writes) != 1:
        return None
    ((key, value),) = operation.attributes.items()
    if key in _LISTED_CONSTANTS:
        return np.array(value, _LISTED_CONSTANTS[key])
    return value if isinstance(value, np.ndarray | Sparse) else None


def _inputs_with_defaults(model: onnx.ModelProto) -> frozenset[str]:
    """Such inputs are weights, until a run gives one a value."""
    if model.ir_version < _FIRST_IR_VERSION_WITH_DEFAULTS:
        return frozenset()
    return frozenset(x.name for x in model.graph.input) & {x.name for x in model.graph.initializer}


def without_defaults(content: memoryview, names: Collection[str]) -> bytes:
    """Returns the model with the defaults of these inputs removed, which makes them ordinary inputs."""
    model = onnx.ModelProto.FromString(bytes(content))
    weights = model.graph.initializer
    for index in reversed(range(len(weights))):
        if weights[index].name in names:
            del weights[index]
    return bytes(model.SerializeToString())
