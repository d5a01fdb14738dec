"""Operand types. Numbers below 1000 and from 10000 are NNAPI's; the rest are types that NNAPI lacks."""

from enum import IntEnum
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from app.base.documents import Choice, refuse
from app.errors import FaultCode, suggestion


class OperandType(IntEnum):
    FLOAT32 = 0
    INT32 = 1
    UINT32 = 2
    TENSOR_FLOAT32 = 3
    TENSOR_INT32 = 4
    TENSOR_QUANT8_ASYMM = 5
    BOOL = 6
    TENSOR_QUANT16_SYMM = 7
    TENSOR_FLOAT16 = 8
    TENSOR_BOOL8 = 9
    FLOAT16 = 10
    TENSOR_QUANT8_SYMM_PER_CHANNEL = 11
    TENSOR_QUANT16_ASYMM = 12
    TENSOR_QUANT8_SYMM = 13
    TENSOR_QUANT8_ASYMM_SIGNED = 14
    SUBGRAPH = 15
    TENSOR_FLOAT64 = 1000
    TENSOR_INT64 = 1001
    TENSOR_BFLOAT16 = 1002
    TENSOR_INT8 = 1003
    TENSOR_UINT8 = 1004
    TENSOR_INT16 = 1005
    TENSOR_UINT16 = 1006
    TENSOR_UINT32 = 1007
    TENSOR_UINT64 = 1008
    OEM = 10000
    TENSOR_OEM_BYTE = 10001

    @classmethod
    def lookup(cls, value: object) -> "OperandType | None":
        """The type with this name, in any letter case, or this number."""
        if isinstance(value, str):
            name = value.strip().upper()
            return _BY_DIGITS.get(name, cls.__members__.get(name))
        return _BY_DIGITS.get(str(int(value))) if isinstance(value, int) and not isinstance(value, bool) else None

    @property
    def storage(self) -> str:
        """The numpy dtype name of one stored element."""
        return _STORAGE.get(self) or self.name.removeprefix("TENSOR_").lower()

    @property
    def is_scalar(self) -> bool:
        return not self.name.startswith("TENSOR_")

    @property
    def is_quantized(self) -> bool:
        return "QUANT" in self.name

    @property
    def precision(self) -> "Precision | None":
        return PRECISION_OF.get(self.storage)


class Precision(Choice):
    HALF = "half"
    SINGLE = "single"
    DOUBLE = "double"


class Layout(Choice):
    NCHW = "NCHW"
    NHWC = "NHWC"


PRECISION_OF = {"float16": Precision.HALF, "float32": Precision.SINGLE, "float64": Precision.DOUBLE}
_BY_DIGITS = {str(member.value): member for member in OperandType}
_STORAGE = {
    OperandType.TENSOR_QUANT8_ASYMM: "uint8",
    OperandType.TENSOR_QUANT16_SYMM: "int16",
    OperandType.TENSOR_BOOL8: "bool",
    OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL: "int8",
    OperandType.TENSOR_QUANT16_ASYMM: "uint16",
    OperandType.TENSOR_QUANT8_SYMM: "int8",
    OperandType.TENSOR_QUANT8_ASYMM_SIGNED: "int8",
    OperandType.SUBGRAPH: "uint8",
    OperandType.OEM: "uint8",
    OperandType.TENSOR_OEM_BYTE: "uint8",
}


def parse_type(value: Any) -> OperandType:
    found = OperandType.lookup(value)
    if found is None:
        hint = suggestion(str(value), OperandType.__members__) or " Use a name such as TENSOR_FLOAT32, or its number."
        if stored_so := [kind.name for kind in OperandType if kind.storage == str(value).lower()]:
            hint = f" Here it must be one of those that are stored so: {', '.join(stored_so[:4])}."
        raise refuse(FaultCode.UNKNOWN_TYPE, f"{str(value)[:100]!r} is not an operand type.{hint}")
    if found is OperandType.SUBGRAPH:
        raise refuse(FaultCode.UNKNOWN_TYPE, "SUBGRAPH holds no data and has no performance; leave it out.")
    return found


_DATA_TYPES = [member for member in OperandType if member is not OperandType.SUBGRAPH]
TypeName = Annotated[
    OperandType,
    PlainValidator(parse_type),
    PlainSerializer(lambda member: member.name, return_type=str),
    WithJsonSchema({"enum": [member.name for member in _DATA_TYPES] + [member.value for member in _DATA_TYPES]}),
]
