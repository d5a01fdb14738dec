"""Chooses a plan for a workload from a whole fleet."""

from app.capability.fleet import Fleet
from app.errors import NoDevice
from app.planning import report
from app.planning.answer import Decision
from app.planning.check import price
from app.planning.field import Field, Situation
from app.planning.options import Options
from app.planning.problem import Step
from app.planning.workload import Workload


def place(workload: Workload, fleet: Fleet, options: Options, situation: Situation | None = None) -> Decision:
    field = Field(workload, fleet, options, situation or Situation())
    if not len(field.candidates):
        raise _no_device(field)
    problem = field.problem([field.candidates[0]])
    plan = report.plan(field, problem, price(problem, [Step(0, tuple(range(len(workload.operations))))]), "exact")
    return Decision(
        **dict(plan),
        candidates=report.candidates(field),
        candidates_total=len(field.candidates),
        rejected=report.rejections(field),
        rejected_total=len(field.rejected),
    )


def _no_device(field: Field) -> NoDevice:
    rejected = report.rejections(field)
    if not len(field.selected):
        detail = "No device matches the request. Register one with `muster upload`, or widen `devices` and `selector`."
    else:
        first = f" {rejected[0].device}: {rejected[0].reasons[0].detail}" if rejected else ""
        detail = f"No feasible plan on the {len(field.selected)} devices considered.{first}"
    return NoDevice(detail, rejected=[x.model_dump(mode="json") for x in rejected], rejectedTotal=len(field.rejected))
