"""Tells a model's format from its content."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from app.base.text import decode
from app.errors import UnknownFormat
from app.formats import gguf_file, json_graph, onnx_file, pte_file, tflite_file
from app.graph.ir import Graph

DEFAULT_MAX_OPERATIONS = 100_000


@dataclass(frozen=True)
class ModelFormat:
    name: str
    recognises: Callable[[memoryview], bool]
    read: Callable[[memoryview, int], Graph]
    # Only a search for model files goes by these.
    suffixes: tuple[str, ...]
    # Where other files have the same suffix: something that every model holds.
    telltale: bytes = b""
    # The other files that a model at this path consists of, relative to its folder.
    companions: Callable[[Path], list[str]] = lambda _: []


FORMATS = (
    ModelFormat("tflite", tflite_file.recognises, tflite_file.read, (".tflite", ".lite")),
    ModelFormat("pte", pte_file.recognises, pte_file.read, (".pte",)),
    ModelFormat("gguf", gguf_file.recognises, gguf_file.read, (".gguf",), companions=gguf_file.companions),
    ModelFormat("onnx", onnx_file.recognises, onnx_file.read, (".onnx",)),
    ModelFormat("json", json_graph.recognises, json_graph.read, (".json",), telltale=b'"operations"'),
)


def format_of(content: bytes | memoryview) -> ModelFormat:
    view = memoryview(content)
    for candidate in FORMATS:
        if candidate.recognises(view):
            return candidate
    first = decode(bytes(view[:80])).strip().partition("\n")[0]
    hint = f"It starts with {first!r}. Give the model's own file: no form, archive or comment line."
    if not view:
        hint = "It is empty."
    if bytes(view[:40]).startswith(b"version https://git-lfs"):
        hint = "It is a Git LFS pointer; run `git lfs pull` to get the model."
    raise UnknownFormat(f"This is not an ONNX, TFLite or JSON graph. {hint}")


def read(content: bytes | memoryview, max_operations: int = DEFAULT_MAX_OPERATIONS) -> Graph:
    """The graph as written, to be resolved. Large weights are views of `content`."""
    found = format_of(content)
    return replace(found.read(memoryview(content), max_operations), format=found.name)
