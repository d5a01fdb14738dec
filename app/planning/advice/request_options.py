"""Advice that changes the request, and leaves the model as it is."""

from collections.abc import Iterator

from app.graph.types import OperandType
from app.planning.advice.trial import Trial
from app.schemas.plans import Advice


def allow_float16(trial: Trial) -> Iterator[Advice]:
    has_float32 = any(work.type is OperandType.TENSOR_FLOAT32 for work in trial.workload.works)
    if has_float32 and not trial.eligible.options.relaxed:
        yield from trial.if_better("relaxed", "Allow float16", trial.replan(relaxed=True))


def allow_several_hosts(trial: Trial) -> Iterator[Advice]:
    if not trial.eligible.options.across_hosts:
        yield from trial.if_better("acrossHosts", "Allow a plan across hosts", trial.replan(across_hosts=True))
