"""How much memory a graph needs: its weights, and the tensors that are live at once."""

from collections import Counter
from typing import NamedTuple

from app.graph.ir import Graph, Operand, Operation


class WorkingPeak(NamedTuple):
    """The moment at which most is live, when operations run in order."""

    bytes: int
    # None if the inputs alone are the peak.
    operation: Operation | None
    # Of that operation, or of the inputs.
    largest: Operand | None


def constant_bytes(graph: Graph) -> int:
    read = {name for operation in graph.operations for name in operation.reads} | set(graph.outputs)
    own = sum(graph.operands[name].nbytes for name in read if graph.operands[name].constant)
    return own + sum(constant_bytes(inner) for operation in graph.operations for inner in operation.subgraphs.values())


def working_peak(graph: Graph) -> WorkingPeak:
    uses = Counter([*graph.outputs, *(name for operation in graph.operations for name in operation.reads)])
    most = live = sum(graph.operands[name].nbytes for name in graph.inputs)
    busiest = None
    for operation in graph.operations:
        live += sum(graph.operands[name].nbytes for name in operation.writes)
        if live > most:
            most, busiest = live, operation
        uses.subtract(operation.reads)
        dead = (graph.operands[name] for name in {*operation.reads, *operation.writes} if not uses[name])
        live -= sum(operand.nbytes for operand in dead if not operand.constant)
    involved = (graph.operands[name] for name in (busiest.writes + busiest.reads if busiest else graph.inputs))
    largest = max((x for x in involved if not x.constant), key=lambda operand: operand.nbytes, default=None)
    return WorkingPeak(most, busiest, largest)


def peak_bytes(graph: Graph) -> int:
    """The weights and the working peak together."""
    largest_setup = max((graph.operands[name].nbytes for x in graph.setup for name in x.writes), default=0)
    return max(working_peak(graph).bytes + constant_bytes(graph), largest_setup)
