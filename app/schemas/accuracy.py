"""What an accuracy check reports."""

from pydantic import Field

from app.base.documents import Choice, ResponseModel


class OutputAccuracy(ResponseModel):
    name: str
    atol: float
    rtol: float
    elements: int
    mismatched: int = Field(description="Elements further than atol + rtol x |expected| from the full-precision run")
    max_error: float | None = Field(description="Among the elements that are finite in both runs")


class FindingKind(Choice):
    OVERFLOW = "overflow"
    FLUSH = "flush"
    TOLERANCE = "tolerance"


class Finding(ResponseModel):
    kind: FindingKind
    operation: str
    op: str
    tensor: str
    detail: str


class Accuracy(ResponseModel):
    passed: bool
    outputs: list[OutputAccuracy]
    findings: list[Finding] = Field(description="The first operation with each kind of trouble, earliest first")
    reference: str | None = Field(None, description="What the outputs were compared with")
    independent: bool | None = Field(None, description="False if the run was the reference's own arithmetic")
