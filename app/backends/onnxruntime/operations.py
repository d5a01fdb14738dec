"""Says where each of a file's own nodes ran, why, and for how long.

ONNX Runtime speaks only of the nodes that its optimizer leaves. They are joined to the file's by name and by tensor.
"""

import contextlib
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import onnx

from app.backends.native import failing_as
from app.backends.onnx_nodes import FileNodes, file_operations, outline
from app.backends.onnxruntime.providers import CPU, Provider
from app.backends.onnxruntime.sessions import (
    OPTIMIZATION,
    NodeAssignment,
    SessionFactory,
    profile,
    start_explained,
)
from app.base.manifest import Manifest, model_bytes
from app.errors import NotRunnable, RunFailed
from app.formats.local import content_of
from app.formats.parts import MAX_ENGINE_BYTES
from app.schemas.measurements import OperationResult

_PROFILE_SECONDS = 0.5
_RENAMED = re.compile(r"_token_\d+$")
# What optimizers add to the name of a node or of its output.
_DECORATIONS = re.compile(r"^InsertedPrecisionFreeCast_|(_nchwc|_token_\d+|/\w+Fusion/?|/duplicated)+$")


def operations_of(path: Path, sessions: SessionFactory, feed: Mapping[str, Any]) -> list[OperationResult]:
    origins = file_operations(path)
    with _with_every_node_named(path) as named:
        nodes = FileNodes(outline(content_of(named)).graph)
        with failing_as(RunFailed, f"{sessions.provider.name} failed"):
            kernels = profile(partial(sessions.start, named), sessions.options(), feed, _PROFILE_SECONDS)
        assigned = {}
        if not sessions.provider.is_plain_cpu:
            by_name = start_explained(named, sessions)[1]
            assigned = _file_assignments(nodes, named, sessions, by_name)
    times_us = nodes.times_us(kernels, partial(_node_of_kernel, nodes.by_name, nodes.by_output | nodes.by_name))
    results = []
    for origin in origins:
        accelerated, reason = assigned.get(origin.index, (None, None))
        us = None if accelerated else times_us.get(origin.index)
        results.append(OperationResult.of(origin, accelerated, us, reason))
    return results


def start_with_operations(path: Path, sessions: SessionFactory) -> tuple[Any, list[OperationResult]]:
    """Compiles the file once, and runs nothing."""
    origins = file_operations(path)
    with _with_every_node_named(path) as named:
        session, by_name = start_explained(named, sessions)
        assigned = _file_assignments(FileNodes(outline(content_of(named)).graph), named, sessions, by_name)
    results = []
    for origin in origins:
        accelerated, reason = assigned.get(origin.index, (None, None))
        results.append(OperationResult.of(origin, accelerated, reason=reason))
    return session, results


@contextlib.contextmanager
def _with_every_node_named(path: Path) -> Iterator[Path]:
    """The file itself, or a copy of it that finds the same parts beside it."""
    if all(node.name for node in outline(content_of(path)).graph.node):
        yield path
        return
    model = onnx.load(path, format="protobuf", load_external_data=False)
    for index, node in enumerate(model.graph.node):
        node.name = node.name or f"unnamed#{index}#"
    with tempfile.TemporaryDirectory() as folder:
        copy = (path.parent if Manifest.around(path) else Path(folder)) / f"{Path(folder).name}.onnx"
        try:
            copy.write_bytes(model.SerializeToString())
            del model
            yield copy
        finally:
            copy.unlink(missing_ok=True)


def _node_of_kernel(by_name: Mapping[str, int], by_name_or_output: Mapping[str, int], kernel: str) -> int | None:
    return by_name.get(kernel, by_name_or_output.get(_DECORATIONS.sub("", kernel)))


def _file_assignments(
    nodes: FileNodes, model: Path, sessions: SessionFactory, assigned: dict[str, NodeAssignment]
) -> dict[int, NodeAssignment]:
    """Leaves out the nodes that were folded away, or that went partly to each provider."""
    # A node gets a new name when it is moved to the layout that the provider prefers.
    assigned = {_RENAMED.sub("", name): assignment for name, assignment in assigned.items()} | assigned
    optimized = _as_offered_to_providers(model, sessions)
    kept_tensors = {name for node in optimized.node for name in [*node.input, *node.output]}
    parts = defaultdict(list)
    for node in optimized.node:
        if node.name in assigned:
            for index in nodes.behind(node.output, kept_tensors):
                parts[index].append(assigned[node.name])
    by_tensor = {index: found[0] for index, found in parts.items() if len({x.accelerated for x in found}) == 1}
    by_name = {index: assigned[name] for name, index in nodes.by_name.items() if name in assigned}
    return by_tensor | by_name


def _as_offered_to_providers(model: Path, sessions: SessionFactory) -> onnx.GraphProto:
    """The graph after the basic optimizations. A session that holds compiled nodes cannot save it, so the CPU does."""
    if model_bytes(model) > MAX_ENGINE_BYTES:
        return onnx.GraphProto()  # It could not be saved either.
    level = "disable" if sessions.optimization == "disable" else "basic"
    on_cpu = SessionFactory(Provider(CPU), sessions.threads, {OPTIMIZATION: level})
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "optimized.onnx"
        options = on_cpu.options()
        options.optimized_model_filepath = str(path)
        try:
            on_cpu.start(model, options)
        except NotRunnable:  # The model has an operator that only the provider has, so names must do.
            return onnx.GraphProto()
        return outline(content_of(path)).graph
