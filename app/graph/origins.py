"""Keeps the map from a graph's operations to those of the file that it was read from."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from app.graph.ir import Graph, Operation, Origin
from app.graph.structure import needed_operations


def origins_of(operations: Iterable[Operation]) -> tuple[Origin, ...]:
    """The file's operations that any of these came from, each once, in the file's order."""
    by_index = {origin.index: origin for operation in operations for origin in operation.origins}
    return tuple(by_index[index] for index in sorted(by_index))


def with_origin(operation: Operation, origin: Origin) -> Operation:
    """Gives this origin to the operation and to every operation in its subgraphs."""
    subgraphs = {
        key: replace(subgraph, operations=tuple(with_origin(inner, origin) for inner in subgraph.operations))
        for key, subgraph in operation.subgraphs.items()
    }
    return replace(operation, attributes={**operation.attributes, **subgraphs}, origins=(origin,))


def with_file_operations(graph: Graph, file_operations: Sequence[Origin]) -> Graph:
    """Records the file's operations, as a reader's last step. Those that gave no operation count as folded."""
    folded = _missing_from(graph, file_operations)
    return replace(graph, file_operations=tuple(file_operations), folded=folded)


def carry_over(before: Graph, after: Graph) -> Graph:
    """Gives a rewritten graph what is known of the original's file, and records what the rewrite folded away."""
    operations = before.setup + before.operations
    folded = before.folded
    if _missing_from(after, origins_of(operations)):
        live = origins_of(needed_operations(operations, before.outputs))
        folded = tuple(sorted(folded + _missing_from(after, live)))
    of_file = {
        key: getattr(before, key)
        for key in (
            "file_operations",
            "format",
            "input_aliases",
            "output_aliases",
            "optional_inputs",
            "is_outline",
            "facts",
        )
    }
    return replace(after, folded=folded, **of_file)


def _missing_from(graph: Graph, origins: Iterable[Origin]) -> tuple[Origin, ...]:
    present = {origin.index for operation in graph.setup + graph.operations for origin in operation.origins}
    return tuple(origin for origin in origins if origin.index not in present)
