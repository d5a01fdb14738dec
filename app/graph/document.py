"""The JSON form of a graph."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from app.base.documents import Count, Document, Int64
from app.graph.ir import DEFAULT_OPSET
from app.graph.tensors import MAX_RANK
from app.graph.types import Layout, TypeName

OperandName = Annotated[str, Field(min_length=1, max_length=1024)]
Size = Annotated[Count | None, BeforeValidator(lambda size: None if isinstance(size, str) or size == -1 else size)]
Scale = Annotated[float, Field(strict=True, allow_inf_nan=False)]


class OperandDocument(Document):
    type: TypeName | None = None
    extension: str | None = Field(None, pattern=r"^[a-z0-9._]+:\d{1,5}$", description="Instead of `type`: 'name:id'")
    shape: list[Size] | None = Field(None, max_length=MAX_RANK, description="null, -1 or a name is a dynamic size")
    data: Any = Field(None, description="Makes it a constant: a flat or nested list of stored values")
    base64: str | None = Field(None, description="Instead of `data`: little-endian bytes")
    scale: Scale | None = None
    zero_point: Int64 | None = None
    scales: list[Scale] | None = Field(None, description="One per index along `channelDim`")
    channel_dim: Count | None = None


class OperationDocument(Document):
    name: OperandName | None = None
    op: str = Field(min_length=1, max_length=255)
    inputs: list[str | None] = Field([], description="An optional input that is left out is '' or null")
    outputs: list[str | None]
    attributes: dict[str, Any] = {}
    layout: Layout = Layout.NCHW


class GraphDocument(Document):
    operands: dict[OperandName, OperandDocument] = {}
    operations: list[OperationDocument]
    inputs: list[OperandName] = []
    outputs: list[OperandName]
    opset: Count = Field(DEFAULT_OPSET, description="The ONNX opset that gives the operators their meaning")
