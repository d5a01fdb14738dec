"""Opens a model's file on any back end. Muster's own engine is then measured as a vendor's runtime is."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from app.backends.interface import Backend, BaseBackend, OpenModel
from app.base.manifest import model_bytes
from app.base.units import size
from app.errors import Invalid, NotRunnable
from app.formats.local import read_file
from app.formats.parts import MAX_ENGINE_BYTES
from app.graph.ir import Array
from app.graph.resolve import resolve
from app.schemas.measurements import OperationResult


def open_model(backend: Backend, path: Path, file_format: str) -> OpenModel:
    if not backend.is_runtime or needs_export(backend, file_format):
        return EngineModel(backend, path)
    require_format(backend, file_format)
    return backend.open(path)


def require_format(backend: BaseBackend, file_format: str) -> None:
    if file_format not in backend.formats:
        raise NotRunnable(wrong_format(backend.name, backend.formats, file_format))


def wrong_format(backend: str, taken: Sequence[str], file_format: str) -> str:
    return f"{backend} takes only {' and '.join(taken)} files, and this is {file_format}."


def needs_export(backend: Backend, file_format: str) -> bool:
    """Only a JSON graph is exported. A converted ONNX or TFLite file is not what ships, and its time would mislead."""
    return backend.is_runtime and backend.takes_graphs and file_format == "json"


class EngineModel:
    """An `OpenModel` that goes through Muster's own reader, for a back end that does not take the file."""

    def __init__(self, backend: Backend, path: Path) -> None:
        if (nbytes := model_bytes(path)) > MAX_ENGINE_BYTES:
            raise NotRunnable(f"The model has {size(nbytes)}, and Muster's engine takes {size(MAX_ENGINE_BYTES)}.")
        try:
            self._graph = resolve(read_file(path))
        except Invalid as error:
            raise NotRunnable(f"Muster's engine cannot read the model. {error.detail}") from None
        self._loaded = backend.load(self._graph)
        self._inputs: dict[str, Array] = {}
        self._outputs: dict[str, Any] = {}

    def bind(self, inputs: Sequence[Array]) -> None:
        self._inputs = dict(zip(self._graph.inputs, inputs, strict=True))
        self._loaded.prepare(self._inputs)

    def invoke(self) -> None:
        self._outputs = self._loaded.run(self._inputs)

    def outputs(self) -> list[Array]:
        return [self._outputs[name] for name in self._graph.outputs]

    def operations(self) -> list[OperationResult]:
        """The engine has no accelerator to hand work to, so it says nothing of where each ran."""
        return [OperationResult(index=x.index, name=x.name, op=x.op) for x in self._graph.file_operations]

    def details(self) -> Mapping[str, str]:
        return {}
