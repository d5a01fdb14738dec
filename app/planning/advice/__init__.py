"""What would make a model fit or cost less. Each piece of advice names an edit, and is priced by planning again."""

import math

from app.fleet.snapshot import Fleet
from app.planning.advice import edits, refusals
from app.planning.advice.trial import Trial
from app.planning.cost.workload import Workload
from app.planning.eligible import EligibleDevices
from app.planning.evidence import FleetEvidence
from app.schemas.plan_options import PlanOptions, Preference
from app.schemas.plans import Advice, Plan

_ADVISERS = (
    edits.fix_shapes,
    edits.quantize,
    edits.cut_post_processing,
    edits.allow_float16,
    edits.allow_several_hosts,
    refusals.remove_refused_operators,
    refusals.lower_peak_memory,
)


def advise(
    workload: Workload, fleet: Fleet, options: PlanOptions, evidence: FleetEvidence, plan: Plan | None
) -> list[Advice]:
    """Most time saved first, or under LOW_POWER the least energy. `plan` is None when there is no feasible one."""
    trial = Trial(EligibleDevices(workload, fleet, options.model_copy(update={"limit": 0}), evidence), plan)
    found = [advice for adviser in _ADVISERS for advice in adviser(trial)]
    found.sort(key=lambda advice: (-(advice.saved_us or 0), advice.estimated_us or math.inf))
    if options.preference is Preference.LOW_POWER:
        found.sort(key=lambda advice: advice.energy_uj or math.inf)
    return found
