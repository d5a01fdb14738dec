"""Stored models."""

from collections.abc import Collection, Mapping
from datetime import datetime

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from app.base.documents import ResponseModel
from app.base.manifest import Manifest, Part
from app.fleet.device import can_measure


class TensorInfo(ResponseModel):
    name: str
    type: str | None
    dtype: str | None
    shape: list[int | None] | None = Field(description="null stands for a dynamic size, or an unknown rank")
    scale: float | None = None
    zero_point: int | None = None
    alias: str | None = Field(None, description="Its name in the TFLite signature, by which an input may be given")


class ModelSummary(ResponseModel):
    format: str
    bytes: int = Field(description="With all its parts")
    parts: list[Part] = Field([], description="Empty for one file of a format that Muster recognises")
    main: str | None = Field(None, description="Of the parts, the file or folder that a runtime is given")
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    has_graph: bool = Field(True, description="If false, it is only measured, gated and placed whole")
    facts: dict[str, str] = Field({}, description="What the file says of itself, such as its architecture")
    operations: int = Field(description="After constants are folded")
    operators: dict[str, int]
    unrunnable: list[str] = Field(description="Operators that Muster has no kernel for. A runtime may have")
    signatures: list[str] = Field([], description="All those of a TFLite file")
    signature: str | None = Field(None, description="The one that this version runs")

    @property
    def is_language_model(self) -> bool:
        """It is measured at lengths and on a text, where others have shapes and samples."""
        return self.format == "gguf"


def devices_for(files: Collection[ModelSummary], formats_by_device: Mapping[str, Collection[str]]) -> list[str]:
    """The devices that can measure one of the files. If none can, all are returned, so that their refusals say why."""
    able = [
        name
        for name, formats in formats_by_device.items()
        if any(can_measure(formats, file.format, file.has_graph) for file in files)
    ]
    return able or list(formats_by_device)


class ModelInfo(ModelSummary):
    name: str
    version: int
    digest: str = Field(description="The SHA-256 of the file, or of the manifest if it has parts")
    uploaded_at: datetime
    # The copy in which the chosen signature comes first, if the file itself has it elsewhere.
    copy_digest: SkipJsonSchema[str | None] = Field(None, exclude=True)

    @property
    def graph_digest(self) -> str:
        """Of the file that is read and run."""
        return self.copy_digest or self.digest

    @property
    def manifest(self) -> Manifest:
        """With it, the model can be stored again or drafted, and none of it is sent."""
        parts = self.parts or [Part(path="model", digest=self.digest, bytes=self.bytes)]
        return Manifest(format=self.format, main=self.main or "model", parts=parts)

    @property
    def file_digest(self) -> str | None:
        """The SHA-256 of its only file, which is what a Git LFS pointer holds. None if it has several."""
        return None if len(self.parts) > 1 else self.manifest.parts[0].digest


class MissingFile(ResponseModel):
    digest: str
    received: int = Field(description="The bytes that have arrived. Send the rest")


class MissingFiles(ResponseModel):
    missing: list[MissingFile]
