"""An outline stands for a file that is no graph to Muster: one opaque operation from its inputs to its outputs.

Such a model is then stored, measured, gated and placed whole by the code that serves graphs.
"""

from collections.abc import Mapping, Sequence

from app.errors import NotRunnable
from app.graph.ir import Graph, Operand, Operation, Origin


def outline(
    format_name: str,
    inputs: Sequence[Operand] = (),
    outputs: Sequence[Operand] = (),
    file_operations: Sequence[Origin] = (),
    facts: Mapping[str, str] | None = None,
) -> Graph:
    """Give what the file tells. With no outputs it gets one of no type, as every operation must write something."""
    outputs = outputs or [Operand("output")]
    reads, writes = (tuple(operand.name for operand in side) for side in (inputs, outputs))
    doubt = f"Muster reads no graph from {format_name} files."
    origins = tuple(file_operations)
    whole = Operation("model", f"whole.{format_name}", reads, writes, decodes=False, origins=origins, doubt=doubt)
    return Graph(
        {operand.name: operand for operand in (*inputs, *outputs)},
        (whole,),
        reads,
        writes,
        file_operations=origins,
        is_outline=True,
        facts=facts or {},
    )


def require_graph(graph: Graph, action: str) -> None:
    """`action` starts the sentence, as in "Comparing layers"."""
    if graph.is_outline:
        raise NotRunnable(
            f"{action} needs the model's graph, and Muster reads none from {graph.format} files. "
            "Such a model can be measured, tuned, gated and placed whole."
        )
