"""Advice whose edit, to the request or to the graph, Muster can try out.

An edited graph is good for planning only: no value is converted.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from app.base.units import counted
from app.capability.index import TIME
from app.errors import Invalid
from app.graph.ir import Graph, Operand, Operation, Quantization, describe_shape
from app.graph.origins import origins_of
from app.graph.resolve import resolve
from app.graph.structure import handed_on, part
from app.graph.types import OperandType
from app.planning.advice.trial import OPERATIONS_LISTED, Trial
from app.planning.cost.workload import LAST_RESORT, Workload
from app.planning.evidence import FleetEvidence
from app.schemas.plans import Advice

_OPERATORS_NAMED = 4
# The end of a graph counts as post-processing if it has at most this share of the arithmetic.
_POST_PROCESSING_SHARE = 0.1
_FLOATS = (OperandType.TENSOR_FLOAT32, OperandType.TENSOR_FLOAT16)
_BECOME_INT8 = (*_FLOATS, OperandType.TENSOR_QUANT8_ASYMM)
# The operators whose third input is a bias, which quantizers store in 32 bits.
_WITH_BIAS = ("Conv", "ConvTranspose", "Gemm")
_ANY_SCALE = Quantization((1 / 128,), (0,))


def allow_float16(trial: Trial) -> Iterator[Advice]:
    has_float32 = any(work.type is OperandType.TENSOR_FLOAT32 for work in trial.workload.works)
    if has_float32 and not trial.eligible.options.relaxed:
        yield from trial.if_better("relaxed", "Allow float16", trial.replan(relaxed=True))


def allow_several_hosts(trial: Trial) -> Iterator[Advice]:
    if not trial.eligible.options.across_hosts:
        yield from trial.if_better("acrossHosts", "Allow a plan across hosts", trial.replan(across_hosts=True))


def fix_shapes(trial: Trial) -> Iterator[Advice]:
    """What fixing each unknown size at 1 would gain."""
    graph = trial.workload.graph
    shapes = {name: graph.operands[name].sizes for name in trial.workload.dynamic_inputs}
    if not shapes:
        return
    try:
        fixed = Workload(resolve(graph, shapes))
    except Invalid:
        return  # The model does not work with those sizes, and nothing says what they should be.
    old = None
    if trial.plan:
        # The current plan is priced at the same sizes, so that the two figures compare.
        pins = {name: step.device for step in trial.plan.steps for name in step.operations if name in fixed.index}
        old = trial.replan(fixed, pin=pins, exclude={})
    listed = ", ".join(f"'{name}' to {describe_shape(shape)}" for name, shape in shapes.items())
    yield from trial.if_better("shapes", f"Fix the shape of {listed}", trial.replan(fixed), old)


def quantize(trial: Trial) -> Iterator[Advice]:
    """Only where it lets a device in that refuses the model now: anywhere else, a benchmark would know better."""
    heaviest = max(trial.workload.works, key=lambda work: work.flops, default=None)
    if heaviest is None or heaviest.type not in _BECOME_INT8:
        return
    new = trial.replan(Workload(_as_int8(trial.workload.graph)), devices=trial.promising_devices)
    if new is None or new.device in _priced_devices(trial) or _compiler_takes_its_type(new.device, trial):
        return
    if heaviest.type is OperandType.TENSOR_QUANT8_ASYMM:
        edit = "Requantize it from uint8 to int8"
    else:
        edit = f"Quantize it from {heaviest.type.storage} to int8, and check its accuracy with `muster check`"
    yield from trial.if_better("quantize", edit, new)


def _compiler_takes_its_type(device: str, trial: Trial) -> bool:
    """Then something else keeps the model off the NPU, and would keep it off in int8 too."""
    compiled = trial.eligible.compiled.get(device)
    return compiled is not None and bool(compiled.taken[trial.workload.operation_reference_us.argmax()])


def _priced_devices(trial: Trial) -> set[str]:
    """Those that have a time for the whole model as it is."""
    eligible = trial.eligible
    alone_us = {x.name: eligible.alone[eligible.fleet.slots[x.name], TIME] for x in trial.promising_devices}
    return {name for name, us in alone_us.items() if us < LAST_RESORT}


def cut_post_processing(trial: Trial) -> Iterator[Advice]:
    for device, refused in trial.refused.items():
        tail = _with_dependants(trial.workload.graph, refused)
        if not _is_post_processing(tail, trial.workload):
            continue
        shortened = Workload(_without(trial.workload.graph, tail))
        new = trial.replan(shortened, _evidence_without(tail, trial.eligible.evidence), trial.promising_devices)
        if new is None or device not in new.shares:
            continue
        operators = list(dict.fromkeys(origin.op for origin in origins_of(tail)))
        named = ", ".join(operators[:_OPERATORS_NAMED]) + (", ..." if len(operators) > _OPERATORS_NAMED else "")
        edit = f"Move the post-processing from '{tail[0].name}' on ({counted(len(tail), 'operation')}: {named})"
        names = [operation.name for operation in tail[:OPERATIONS_LISTED]]
        yield from trial.if_better("postProcessing", f"{edit} out of the graph. The rest takes", new, operations=names)
        return


def _is_post_processing(tail: list[Operation], workload: Workload) -> bool:
    flops = [workload.works[kind].flops for kind in workload.kind_of]
    tail_flops = sum(flops[workload.index[operation.name]] for operation in tail)
    return 0 < len(tail) < len(flops) and tail_flops <= _POST_PROCESSING_SHARE * sum(flops)


def _evidence_without(tail: list[Operation], evidence: FleetEvidence) -> FleetEvidence:
    """A compiler's verdicts on the other operations still hold."""
    removed = {origin.index for origin in origins_of(tail)}
    compiled = {
        name: result.model_copy(update={"operations": [x for x in result.operations if x.index not in removed]})
        for name, result in evidence.compiled.items()
    }
    return replace(evidence.without_figures(), compiled=compiled)


def _as_int8(graph: Graph) -> Graph:
    """Returns the graph with every float or uint8 tensor quantized to int8."""
    biases = {name for x in graph.operations if x.op in _WITH_BIAS for name in x.inputs[2:3]}
    operands = {name: _quantized(operand, name in biases) for name, operand in graph.operands.items()}
    # An ONNX operation would otherwise see the integers themselves, which a convolution does not take.
    operations = tuple(replace(operation, decodes=True) for operation in graph.operations)
    return replace(graph, operands=operands, operations=operations)


def _quantized(operand: Operand, is_bias: bool) -> Operand:
    if operand.type not in _BECOME_INT8:
        return operand
    dtype = np.dtype(np.int32 if is_bias else np.int8)
    return replace(operand, dtype=dtype, quantization=_ANY_SCALE, declared_type=None)


def _with_dependants(graph: Graph, names: Collection[str]) -> list[Operation]:
    """These operations, and all that read their results, directly or not."""
    found = []
    written: set[str] = set()
    for operation in graph.operations:
        if operation.name in names or not written.isdisjoint(operation.reads):
            found.append(operation)
            written.update(operation.writes)
    return found


def _without(graph: Graph, tail: Collection[Operation]) -> Graph:
    """Returns the graph without the operations in `tail`. What they read becomes its outputs."""
    removed = set(tail)
    kept = [operation for operation in graph.operations if operation not in removed]
    return replace(part(graph, kept, handed_on(graph, kept)), format=graph.format)
