"""Reads TFLite models."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import tflite
from onnx import helper

from app.errors import InvalidGraph
from app.graph import codec, operators
from app.graph.composites import COMPOSITES
from app.graph.ir import Graph, Operand, Operation, Origin, Quantization, opaque, unused_name, with_subgraphs
from app.graph.origins import with_file_operations, with_origin
from app.graph.structure import assemble, check_size
from app.graph.types import Layout
from app.readers.tflite_operators import ACTIVATIONS, BUILTINS, TYPED_BY_OUTPUT, Option, Translation, custom
from app.readers.tflite_tensors import as_input, operand_of, vector

_OPTION_TABLES = {number: name for name, number in vars(tflite.BuiltinOptions).items() if name[0] != "_"}
_MAX_NESTING = 16


def recognises(content: memoryview) -> bool:
    return bytes(content[4:8]) == b"TFL3"


def read(content: memoryview, max_operations: int) -> Graph:
    try:
        return _Reader(content, max_operations).main()
    except (struct.error, ValueError, TypeError, LookupError, AttributeError, ArithmeticError, AssertionError) as error:
        # Flatbuffers are read in place and unchecked, so damage shows up as any of these.
        raise InvalidGraph.at("", f"The TFLite file cannot be read: {error}. Convert or copy it again.") from None


@dataclass
class _GraphParts:
    """What has been read so far for one graph: the main graph, a branch or a loop's body."""

    operands: dict[str, Operand] = field(default_factory=dict)
    operations: list[Operation] = field(default_factory=list)


class _Reader:
    def __init__(self, file: memoryview, max_operations: int) -> None:
        self._file = file
        self._model = tflite.Model.GetRootAs(file, 0)
        self._max_operations = max_operations
        # Those of every graph, since operand names are unique across subgraphs.
        self._operands: dict[str, Operand] = {}
        self._file_operations: list[Origin] = []
        self._codes: dict[int, tuple[str, str]] = {}
        self._operation_count = 0
        self._depth = 0

    def main(self) -> Graph:
        parts = _GraphParts()
        subgraph = self._subgraph(0)
        tensors = [self._tensor(subgraph, index) for index in vector(subgraph.InputsAsNumpy())]
        inputs = [self._declare(parts, as_input(self._operand(x), x)) for x in tensors]
        outputs = self._add_subgraph(parts, 0, inputs, top_level=True)
        fed = [name for name in inputs if not parts.operands[name].constant]
        return with_file_operations(assemble(parts.operands, parts.operations, fed, outputs), self._file_operations)

    def _subgraph(self, index: int) -> Any:
        if not 0 <= index < self._model.SubgraphsLength():
            raise ValueError(f"it has no subgraph {index}")
        return self._model.Subgraphs(index)

    def _tensor(self, subgraph: Any, index: int) -> Any:
        if not 0 <= index < subgraph.TensorsLength():
            raise ValueError(f"it has no tensor {index}")
        return subgraph.Tensors(index)

    def _operand(self, tensor: Any) -> Operand:
        name = (tensor.Name() or b"tensor").decode(errors="replace").replace("\0", "")
        return operand_of(self._model, tensor, name or "tensor", self._file)

    def _declare(self, parts: _GraphParts, operand: Operand) -> str:
        """Adds the operand under a name that is not yet taken, and returns that name."""
        name = unused_name(operand.name, self._operands)
        parts.operands[name] = self._operands[name] = replace(operand, name=name)
        return name

    def _add_subgraph(
        self, parts: _GraphParts, index: int, inputs: Sequence[str], top_level: bool = False
    ) -> list[str]:
        """Adds a subgraph's operations to `parts`, reading these inputs. Returns its outputs."""
        subgraph = self._subgraph(index)
        check_size(self._operation_count + subgraph.OperatorsLength(), self._max_operations)
        names = {-1: "", **dict(zip(vector(subgraph.InputsAsNumpy()), inputs, strict=True))}

        def operand_names(indices: Any) -> list[str]:
            for at in vector(indices):
                if at not in names:
                    names[at] = self._declare(parts, self._operand(self._tensor(subgraph, at)))
            return [names[at] for at in vector(indices)]

        for at in range(subgraph.OperatorsLength()):
            operator = subgraph.Operators(at)
            first_added = len(parts.operations)
            self._add_operator(
                parts, operator, operand_names(operator.InputsAsNumpy()), operand_names(operator.OutputsAsNumpy())
            )
            if top_level:
                parts.operations[first_added:] = self._record_origin(at, operator, parts.operations[first_added:])
        return operand_names(subgraph.OutputsAsNumpy())

    def _record_origin(self, index: int, operator: Any, operations: list[Operation]) -> list[Operation]:
        """Lists a top-level operator, and marks the operations that it became. The last of them is the main one."""
        builtin, custom_code = self._operator_code(operator)
        op = custom_code or builtin
        origin = Origin(index, operations[-1].name if operations else f"{op}_{index}", op)
        self._file_operations.append(origin)
        return [with_origin(operation, origin) for operation in operations]

    def _operator_code(self, operator: Any) -> tuple[str, str]:
        """The builtin's name and, where that is CUSTOM, the custom code."""
        index = operator.OpcodeIndex()
        if index not in self._codes:
            self._codes[index] = _code_names(self._model.OperatorCodes(index))
        return self._codes[index]

    def _new_operation_name(self, op: str) -> str:
        self._operation_count += 1
        return f"{op.rpartition('.')[2]}_{self._operation_count - 1}"

    def _add_operator(self, parts: _GraphParts, operator: Any, inputs: list[str], outputs: list[str]) -> None:
        builtin, custom_code = self._operator_code(operator)
        option = _option_reader(operator)
        translation = BUILTINS.get(builtin)
        if builtin == "CUSTOM":
            builtin = f"custom.{custom_code}"
            translation = custom(custom_code, bytes(vector(operator.CustomOptionsAsNumpy())))
        if translation and (doubt := self._doubt(translation, inputs)):
            operation = Operation(self._new_operation_name(builtin), builtin, tuple(inputs), tuple(outputs))
            self._add(parts, opaque(operation, f"{operation.describe()} {doubt}"))
        elif builtin in ("DEQUANTIZE", "DENSIFY") and self._operands[inputs[0]].data is not None:
            self._fold_weights(parts, builtin, inputs[0], outputs[0])
        elif builtin == "IF":
            self._add(parts, self._if(option, inputs, outputs))
        elif builtin == "WHILE":
            self._add(parts, self._while(parts, option, inputs, outputs))
        elif translation is None:
            self._add_unknown(parts, builtin, inputs, outputs)
        else:
            self._add(parts, self._translated(parts, builtin, translation, option, inputs, outputs))

    def _doubt(self, translation: Translation, inputs: list[str]) -> str | None:
        """Why an operator cannot be translated, although LiteRT may run it. It follows the operation's description."""
        operands = [self._operands[name] for name in inputs if name]
        if unread := next((x for x in operands if x.dtype is None and x.constant), None):
            return f"reads '{unread.name}', whose type Muster cannot read."
        if translation.op == "Conv" and not operands[0].shape:
            return f"reads '{operands[0].name}', whose shape the file does not state."
        return None

    def _add(self, parts: _GraphParts, operation: Operation) -> None:
        """The outputs' stated shapes can be stale, so they are dropped and inferred again, as LiteRT does."""
        parts.operations.append(operation)
        for name in operation.writes:
            parts.operands[name] = replace(self._operands[name], shape=None, data=None, constant=False)

    def _add_unknown(self, parts: _GraphParts, builtin: str, inputs: list[str], outputs: list[str]) -> None:
        """Keeps the stated shapes, as none can be inferred. An operator without outputs gets a placeholder."""
        results = outputs or [self._declare(parts, Operand("effect"))]
        name = self._new_operation_name(builtin)
        parts.operations.append(Operation(name, f"tflite.{builtin}", tuple(inputs), tuple(results)))

    def _fold_weights(self, parts: _GraphParts, builtin: str, source: str, result: str) -> None:
        """Makes the result of a DEQUANTIZE or DENSIFY of weights a constant. Sparse weights are read as dense."""
        weights = self._operands[source]
        assert weights.data is not None
        if builtin == "DEQUANTIZE":
            weights = Operand.of(result, codec.decode(weights.data, weights))
        parts.operands[result] = self._operands[result] = replace(weights, name=result)

    def _translated(
        self,
        parts: _GraphParts,
        builtin: str,
        translation: Translation,
        option: Option,
        inputs: list[str],
        outputs: list[str],
    ) -> Operation:
        attributes = translation.attributes(option)
        if translation.op == "Conv":
            attributes["group"] = self._groups(translation, inputs)
        if builtin in TYPED_BY_OUTPUT:
            attributes["to"] = helper.np_dtype_to_tensor_dtype(np.dtype(self._operands[outputs[0]].dtype))
        inputs = self._translated_inputs(parts, translation, inputs)
        composite = COMPOSITES.get(translation.op)
        op = composite.counts_as if composite else translation.op
        # In an LSTM this option is the cell's activation, which is already among the attributes.
        activation = None if op == "LSTM" else ACTIVATIONS[option("FusedActivationFunction")]
        return Operation(
            self._new_operation_name(op),
            op,
            tuple(inputs),
            tuple(outputs),
            attributes,
            layout=Layout.NHWC if translation.channels_last else Layout.NCHW,
            activation=activation,
            definition=translation.op if composite else "",
            decodes=op != "Cast" and not self._moves_stored_integers(op, inputs, outputs),
        )

    def _groups(self, translation: Translation, inputs: list[str]) -> int:
        """A convolution's input channels, divided by the channels that each filter reads."""
        assert translation.weight_axes
        x = self._operands[inputs[0]]
        weights = self._operands[inputs[1]]
        return x.sizes[-1] // weights.sizes[translation.weight_axes[1]]

    def _translated_inputs(self, parts: _GraphParts, translation: Translation, inputs: list[str]) -> list[str]:
        """The inputs in ONNX's order, with the bias rescaled and the weights transposed."""
        if translation.order:
            inputs = [inputs[at] if at < len(inputs) else "" for at in translation.order]
        if translation.has_bias and any(inputs[2:3]):
            x, weights, bias = (self._operands[name] for name in inputs[:3])
            inputs[2] = self._rescaled_bias(parts, x, weights, bias)
        if translation.weight_axes:
            inputs[1] = self._transposed_weights(parts, self._operands[inputs[1]], translation.weight_axes)
        return inputs

    def _moves_stored_integers(self, op: str, inputs: list[str], outputs: list[str]) -> bool:
        """Converters may leave the scale off one side of an operator that only moves elements."""
        ends = [self._operands[name] for name in inputs[:1] + outputs[:1]]
        return op in operators.MOVES and ends[0].dtype == ends[-1].dtype and not all(x.quantization for x in ends)

    def _rescaled_bias(self, parts: _GraphParts, x: Operand, weights: Operand, bias: Operand) -> str:
        """Kernels add an integer bias straight to the accumulator, whatever scale the file states for it."""
        if not (x.quantization and weights.quantization and bias.data is not None and bias.data.dtype.kind == "i"):
            return bias.name
        scales = tuple(x.quantization.scales[0] * scale for scale in weights.quantization.scales)
        quantization = Quantization(scales, (0,) * len(scales), 0 if len(scales) > 1 else None)
        return self._declare(parts, replace(bias, quantization=quantization))

    def _transposed_weights(self, parts: _GraphParts, weights: Operand, axes: tuple[int, ...]) -> str:
        quantization = weights.quantization
        if quantization and quantization.axis is not None:
            quantization = replace(quantization, axis=axes.index(quantization.axis))
        if weights.data is not None:
            return self._declare(parts, Operand.of(weights.name, weights.data.transpose(axes), quantization))
        name = self._declare(parts, replace(weights, shape=None, quantization=quantization))
        parts.operations.append(
            Operation(self._new_operation_name("Transpose"), "Transpose", (weights.name,), (name,), {"perm": axes})
        )
        return name

    @contextmanager
    def _nested_graph(self) -> Iterator[_GraphParts]:
        self._depth += 1
        if self._depth > _MAX_NESTING:
            raise ValueError("its subgraphs nest too deeply, or call each other")
        yield _GraphParts()
        self._depth -= 1

    def _if(self, option: Option, inputs: list[str], outputs: list[str]) -> Operation:
        branches = {
            "then_branch": self._branch(option("ThenSubgraphIndex"), inputs[1:]),
            "else_branch": self._branch(option("ElseSubgraphIndex"), inputs[1:]),
        }
        return with_subgraphs(Operation(self._new_operation_name("If"), "If", (inputs[0],), tuple(outputs)), branches)

    def _branch(self, index: int, inputs: list[str]) -> Graph:
        with self._nested_graph() as branch:
            outputs = self._add_subgraph(branch, index, inputs)
        return assemble(branch.operands, branch.operations, (), outputs, self._operands)

    def _while(self, parts: _GraphParts, option: Option, inputs: list[str], outputs: list[str]) -> Operation:
        """ONNX's Loop tests its condition after the body, so the first test is added before the Loop."""
        condition = option("CondSubgraphIndex")
        body = self._loop_body(option("BodySubgraphIndex"), condition, inputs)
        first_test = self._add_subgraph(parts, condition, inputs)
        operation = Operation(self._new_operation_name("Loop"), "Loop", ("", *first_test, *inputs), tuple(outputs))
        return with_subgraphs(operation, {"body": body})

    def _loop_body(self, index: int, condition: int, inputs: list[str]) -> Graph:
        with self._nested_graph() as body:
            counters = [self._declare(body, Operand(name)) for name in ("trip", "going")]
            state = [self._declare(body, replace(self._operands[name], data=None, constant=False)) for name in inputs]
            results = self._add_subgraph(body, index, state)
            next_test = self._add_subgraph(body, condition, results)
        return assemble(body.operands, body.operations, counters + state, next_test + results, self._operands)


def _code_names(code: Any) -> tuple[str, str]:
    # A file may fill either of two fields, and leave the other at zero.
    number = max(code.DeprecatedBuiltinCode(), _extended_builtin_code(code))
    builtin = tflite.BUILTIN_OPCODE2NAME.get(number, f"BUILTIN_{number}")
    custom_code = code.CustomCode().decode(errors="replace").replace("\0", "") if builtin == "CUSTOM" else ""
    return builtin, custom_code


def _extended_builtin_code(code: Any) -> int:
    """Reads the field `builtin_code` directly, since its accessor gives the deprecated field for small numbers."""
    table = code._tab
    return int(struct.unpack_from("<i", table.Bytes, table.Pos + at)[0]) if (at := table.Offset(10)) else 0


def _option_reader(operator: Any) -> Option:
    table = operator.BuiltinOptions()
    options = None
    if table is not None and (kind := getattr(tflite, _OPTION_TABLES.get(operator.BuiltinOptionsType(), ""), None)):
        options = kind()
        options.Init(table.Bytes, table.Pos)
    return lambda name, otherwise=0: getattr(options, name)() if hasattr(options, name) else otherwise
