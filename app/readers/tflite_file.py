"""Reads TFLite models."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import tflite
from onnx import helper

from app.errors import InvalidGraph
from app.graph import codec, operators
from app.graph.composites import COMPOSITES
from app.graph.ir import Graph, Operand, Operation, Origin, Quantization, unused_name, with_subgraphs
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
class _Body:
    operands: dict[str, Operand] = field(default_factory=dict)
    operations: list[Operation] = field(default_factory=list)


class _Reader:
    def __init__(self, file: memoryview, max_operations: int) -> None:
        self._file = file
        self._model = tflite.Model.GetRootAs(file, 0)
        self._max_operations = max_operations
        self._operands: dict[str, Operand] = {}
        self._file_operations: list[Origin] = []
        self._codes: dict[int, tuple[str, str]] = {}
        self._count = 0
        self._depth = 0

    def main(self) -> Graph:
        body, subgraph = _Body(), self._subgraph(0)
        tensors = [self._tensor(subgraph, index) for index in vector(subgraph.InputsAsNumpy())]
        inputs = [self._declare(body, as_input(self._operand(x), x)) for x in tensors]
        outputs = self._splice(body, 0, inputs, top_level=True)
        fed = [name for name in inputs if not body.operands[name].constant]
        return with_file_operations(assemble(body.operands, body.operations, fed, outputs), self._file_operations)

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

    def _declare(self, body: _Body, operand: Operand) -> str:
        name = unused_name(operand.name, self._operands)
        body.operands[name] = self._operands[name] = replace(operand, name=name)
        return name

    def _splice(self, body: _Body, index: int, inputs: Sequence[str], top_level: bool = False) -> list[str]:
        """Adds a subgraph's operations to `body`, reading these inputs. Returns its outputs."""
        subgraph = self._subgraph(index)
        check_size(self._count + subgraph.OperatorsLength(), self._max_operations)
        names = {-1: "", **dict(zip(vector(subgraph.InputsAsNumpy()), inputs, strict=True))}

        def named(indices: Any) -> list[str]:
            for at in vector(indices):
                if at not in names:
                    names[at] = self._declare(body, self._operand(self._tensor(subgraph, at)))
            return [names[at] for at in vector(indices)]

        for at in range(subgraph.OperatorsLength()):
            operator = subgraph.Operators(at)
            first_added = len(body.operations)
            self._operator(body, operator, named(operator.InputsAsNumpy()), named(operator.OutputsAsNumpy()))
            if top_level:
                body.operations[first_added:] = self._record_origin(at, operator, body.operations[first_added:])
        return named(subgraph.OutputsAsNumpy())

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

    def _name(self, op: str) -> str:
        self._count += 1
        return f"{op.rpartition('.')[2]}_{self._count - 1}"

    def _operator(self, body: _Body, operator: Any, inputs: list[str], outputs: list[str]) -> None:
        builtin, custom_code = self._operator_code(operator)
        option = _option_reader(operator)
        translation = BUILTINS.get(builtin)
        if builtin == "CUSTOM":
            builtin = f"custom.{custom_code}"
            translation = custom(custom_code, bytes(vector(operator.CustomOptionsAsNumpy())))
        if builtin in ("DEQUANTIZE", "DENSIFY") and (stored := self._operands[inputs[0]]).data is not None:
            real = Operand.of("", codec.decode(stored.data, stored)) if builtin == "DEQUANTIZE" else stored
            body.operands[outputs[0]] = self._operands[outputs[0]] = replace(real, name=outputs[0])
            return
        if builtin in ("IF", "WHILE"):
            operation = (self._if if builtin == "IF" else self._while)(body, option, inputs, outputs)
        elif translation is None:
            results = outputs or [self._declare(body, Operand("effect"))]
            body.operations.append(Operation(self._name(builtin), f"tflite.{builtin}", tuple(inputs), tuple(results)))
            return
        else:
            operation = self._translated(body, builtin, translation, option, inputs, outputs)
        body.operations.append(operation)
        for name in operation.writes:  # LiteRT works shapes out again too, and the stated ones can be stale.
            body.operands[name] = replace(self._operands[name], shape=None, data=None, constant=False)

    def _translated(
        self, body: _Body, builtin: str, translation: Translation, option: Option, inputs: list[str], outputs: list[str]
    ) -> Operation:
        if translation.order:
            inputs = [inputs[at] if at < len(inputs) else "" for at in translation.order]
        attributes = translation.attributes(option)
        if translation.has_bias and any(inputs[2:3]):
            inputs[2] = self._bias(body, *(self._operands[name] for name in inputs[:3]))
        if translation.weight_axes:
            weights = self._operands[inputs[1]]
            inputs[1] = self._transposed(body, weights, translation.weight_axes)
            if translation.op == "Conv":
                attributes["group"] = self._operands[inputs[0]].sizes[-1] // weights.sizes[translation.weight_axes[1]]
        if builtin in TYPED_BY_OUTPUT:
            attributes["to"] = helper.np_dtype_to_tensor_dtype(np.dtype(self._operands[outputs[0]].dtype))
        composite = COMPOSITES.get(translation.op)
        op = composite.counts_as if composite else translation.op
        # A fused activation is the LSTM's own cell function.
        activation = None if op == "LSTM" else ACTIVATIONS[option("FusedActivationFunction")]
        return Operation(
            self._name(op),
            op,
            tuple(inputs),
            tuple(outputs),
            attributes,
            layout=Layout.NHWC if translation.channels_last else Layout.NCHW,
            activation=activation,
            definition=translation.op if composite else "",
            decodes=op != "Cast" and not self._moves_bare_integers(op, inputs, outputs),
        )

    def _moves_bare_integers(self, op: str, inputs: list[str], outputs: list[str]) -> bool:
        """Converters may leave the scale off one side of an operator that only moves elements."""
        ends = [self._operands[name] for name in inputs[:1] + outputs[:1]]
        return op in operators.MOVES and ends[0].dtype == ends[-1].dtype and not all(x.quantization for x in ends)

    def _bias(self, body: _Body, x: Operand, weights: Operand, bias: Operand) -> str:
        """Kernels add an integer bias straight to the accumulator, whatever scale the file states for it."""
        if not (x.quantization and weights.quantization and bias.data is not None and bias.data.dtype.kind == "i"):
            return bias.name
        scales = tuple(x.quantization.scales[0] * scale for scale in weights.quantization.scales)
        quantization = Quantization(scales, (0,) * len(scales), 0 if len(scales) > 1 else None)
        return self._declare(body, replace(bias, quantization=quantization))

    def _transposed(self, body: _Body, weights: Operand, axes: tuple[int, ...]) -> str:
        quantization = weights.quantization
        if quantization and quantization.axis is not None:
            quantization = replace(quantization, axis=axes.index(quantization.axis))
        if weights.data is not None:
            return self._declare(body, Operand.of(weights.name, weights.data.transpose(axes), quantization))
        name = self._declare(body, replace(weights, shape=None, quantization=quantization))
        body.operations.append(
            Operation(self._name("Transpose"), "Transpose", (weights.name,), (name,), {"perm": axes})
        )
        return name

    def _nested(self, inputs: Sequence[str], body: _Body, fill: Any) -> Graph:
        self._depth += 1
        if self._depth > _MAX_NESTING:
            raise ValueError("its subgraphs nest too deeply, or call each other")
        outputs = fill()
        self._depth -= 1
        return assemble(body.operands, body.operations, inputs, outputs, self._operands)

    def _if(self, body: _Body, option: Option, inputs: list[str], outputs: list[str]) -> Operation:
        def branch(index: int) -> Graph:
            inner = _Body()
            return self._nested((), inner, lambda: self._splice(inner, index, inputs[1:]))

        branches = {f"{side}_branch": branch(option(f"{side.title()}SubgraphIndex")) for side in ("then", "else")}
        return with_subgraphs(Operation(self._name("If"), "If", (inputs[0],), tuple(outputs)), branches)

    def _while(self, body: _Body, option: Option, inputs: list[str], outputs: list[str]) -> Operation:
        """ONNX's Loop tests its condition after the body, so the first test is made before it."""
        inner, test = _Body(), option("CondSubgraphIndex")
        counters = [self._declare(inner, Operand(name)) for name in ("trip", "going")]
        state = [self._declare(inner, replace(self._operands[name], data=None, constant=False)) for name in inputs]

        def fill() -> list[str]:
            results = self._splice(inner, option("BodySubgraphIndex"), state)
            return self._splice(inner, test, results) + results

        loop = self._nested(counters + state, inner, fill)
        first_test = self._splice(body, test, inputs)
        operation = Operation(self._name("Loop"), "Loop", ("", *first_test, *inputs), tuple(outputs))
        return with_subgraphs(operation, {"body": loop})


def _code_names(code: Any) -> tuple[str, str]:
    # Old files fill only the deprecated field, and the accessor reads only that for small numbers.
    number = max(code.DeprecatedBuiltinCode(), _modern_code(code))
    builtin = tflite.BUILTIN_OPCODE2NAME.get(number, f"BUILTIN_{number}")
    custom_code = code.CustomCode().decode(errors="replace").replace("\0", "") if builtin == "CUSTOM" else ""
    return builtin, custom_code


def _modern_code(code: Any) -> int:
    table = code._tab
    return int(struct.unpack_from("<i", table.Bytes, table.Pos + at)[0]) if (at := table.Offset(10)) else 0


def _option_reader(operator: Any) -> Option:
    table, options = operator.BuiltinOptions(), None
    if table is not None and (kind := getattr(tflite, _OPTION_TABLES.get(operator.BuiltinOptionsType(), ""), None)):
        options = kind()
        options.Init(table.Bytes, table.Pos)
    return lambda name, otherwise=0: getattr(options, name)() if hasattr(options, name) else otherwise
