"""What `place` needs to know about a strategy."""

from collections.abc import Callable
from dataclasses import dataclass

from app.graph.ir import Array
from app.planning.eligible import EligibleDevices
from app.planning.search.plan_selector import PlanSelector

# Offers the plan selector plans on the devices in these slots: one host's, or with `acrossHosts` the whole fleet's.
# Returns True only if it has proven that no plan on those devices beats the plan selector's best.
Propose = Callable[[EligibleDevices, Array, PlanSelector], bool]


@dataclass(frozen=True)
class StrategySpec:
    # None for a strategy that never splits a graph.
    propose: Propose | None
    # True if only its own proposals may be the answer, as when it reproduces another system's scheduler. Otherwise
    # they compete with the best device alone, and a less loaded device may stand in for an equally fast one.
    follows_rule: bool = False
