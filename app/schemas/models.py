"""Stored models."""

from datetime import datetime

from pydantic import Field

from app.base.documents import ResponseModel


class TensorInfo(ResponseModel):
    name: str
    type: str | None
    dtype: str | None
    shape: list[int | None] | None = Field(description="null stands for a dynamic size, or an unknown rank")
    scale: float | None = None
    zero_point: int | None = None


class ModelSummary(ResponseModel):
    format: str
    bytes: int
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    operations: int = Field(description="After constants are folded")
    operators: dict[str, int]
    unrunnable: list[str] = Field(description="Operators that Muster has no kernel for. A runtime may have")


class ModelInfo(ModelSummary):
    name: str
    version: int
    digest: str = Field(description="The SHA-256 of the file")
    uploaded_at: datetime
