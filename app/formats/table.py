"""Tells a model's format from its content."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial

from app.base.text import decode
from app.errors import Invalid, InvalidGraph, UnknownFormat
from app.formats import external, gguf_file, json_graph, onnx_file, openvino_ir, pte_file, tflite_file
from app.formats.parts import Parts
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
    # The other files that its content calls for, given its own name. The server refuses a model without these.
    named_files: Callable[[memoryview, str], list[str]] = lambda *_: []


FORMATS = (
    ModelFormat("tflite", tflite_file.recognises, tflite_file.read, (".tflite", ".lite")),
    ModelFormat("pte", pte_file.recognises, pte_file.read, (".pte",)),
    ModelFormat("gguf", gguf_file.recognises, gguf_file.read, (".gguf",), named_files=gguf_file.named_files),
    ModelFormat("onnx", onnx_file.recognises, onnx_file.read, (".onnx",), named_files=external.named_files),
    ModelFormat(
        openvino_ir.NAME,
        openvino_ir.recognises,
        openvino_ir.read,
        (".xml",),
        b"<net",
        named_files=openvino_ir.named_files,
    ),
    ModelFormat("json", json_graph.recognises, json_graph.read, (".json",), telltale=b'"operations"'),
)


# Muster's own engine may be given their weights.
GRAPH_FORMATS = ("tflite", "onnx", "json")


def is_foreign(name: str | None) -> bool:
    """Whether it names a format that Muster has no reader for."""
    return name is not None and all(name != each.name for each in FORMATS)


def recognised(content: memoryview) -> ModelFormat | None:
    return next((candidate for candidate in FORMATS if candidate.recognises(content)), None)


def identify(content: memoryview, stated: str | None, name: str = "model", parts: Collection[str] = ()) -> ModelFormat:
    """As `format_of`, for a file that is to be stored with these parts. It must be what it is said to be, and whole."""
    found = format_of(content)
    if stated not in (None, found.name):
        raise Invalid(f"The format was given as {stated}, and the file is {found.name}. Leave the format out.")
    if absent := [each for each in found.named_files(content, name) if each not in parts]:
        raise InvalidGraph.at(
            "",
            f"The model's weights are in another file, '{absent[0]}', and the server opens no paths. "
            "Upload the model with `muster models add`, which sends that too.",
        )
    return found


def format_of(content: bytes | memoryview) -> ModelFormat:
    view = memoryview(content)
    if found := recognised(view):
        return found
    first = decode(bytes(view[:80])).strip().partition("\n")[0]
    hint = f"It starts with {first!r}. Give the model's own file: no form, archive or comment line."
    hint += " To store a vendor's file as it is, give --format NAME."
    if not view:
        hint = "It is empty."
    if bytes(view[:40]).startswith(b"version https://git-lfs"):
        hint = "It is a Git LFS pointer; run `git lfs pull` to get the model."
    raise UnknownFormat(f"This is not an ONNX, TFLite, ExecuTorch, GGUF or OpenVINO file, nor a JSON graph. {hint}")


def read(
    content: bytes | memoryview, max_operations: int = DEFAULT_MAX_OPERATIONS, parts: Parts | None = None
) -> Graph:
    """The graph as written, to be resolved. Large weights are views of `content`."""
    found = format_of(content)
    reader = partial(onnx_file.read, parts=parts) if found.name == "onnx" else found.read
    return replace(reader(memoryview(content), max_operations), format=found.name)
