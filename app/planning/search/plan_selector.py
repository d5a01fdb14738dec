"""Keeps the best of the plans that it is offered, by the request's preference and within its limits."""

import math

from app.planning.cost.checker import InvalidPlan, PricedPlan, price
from app.planning.cost.model import CostModel, Steps
from app.planning.search.ordering import Assignment, fewest_steps, overlapping_steps
from app.schemas.plan_options import Executor, PlanOptions, Preference

# Scores are rounded to this many digits, so that the order in which costs were added never decides between plans.
_DIGITS = 12


def objective(options: PlanOptions, priced: PricedPlan) -> float:
    """The figure that the request's preference minimises."""
    if options.preference is Preference.LOW_POWER:
        return priced.energy
    return max(priced.busy_us) if options.preference is Preference.SUSTAINED_SPEED else priced.us


class PlanSelector:
    """The least objective wins, then the least time, then the fewest steps, then the plan offered first."""

    def __init__(self, options: PlanOptions, is_hurried: bool = False) -> None:
        self.options = options
        # Searches may then settle for a plan that is a little worse.
        self.is_hurried = is_hurried
        self.best: tuple[CostModel, PricedPlan] | None = None
        self.score: tuple[float, ...] = (math.inf,)
        # Why the last plan that was turned down could not be used.
        self.objection: str | None = None

    @property
    def bound(self) -> float:
        """A plan beats the best so far if its objective is under this."""
        return self.score[0] * (1 - 10**-9)

    def consider(self, costs: CostModel, steps: Steps | None) -> PricedPlan | None:
        """Returns the priced plan if it is valid, whether or not it is kept."""
        if steps is None:
            return None
        try:
            priced = price(costs, steps)
        except InvalidPlan as fault:
            self.objection = str(fault)
            return None
        options = self.options
        if options.max_steps and priced.step_count > options.max_steps:
            self.objection = f"a plan needs more than {options.max_steps} steps"
        elif options.deadline_us is not None and priced.us > options.deadline_us:
            self.objection = f"no plan was found that ends within {options.deadline_us:g} us"
        else:
            score = (_rounded(objective(options, priced)), _rounded(priced.us), priced.step_count)
            if score < self.score:
                self.best = costs, priced
                self.score = score
        return priced

    def consider_assignment(self, costs: CostModel, assignment: Assignment | None) -> PricedPlan | None:
        """Groups the assignment into steps, and considers the result."""
        if assignment is None:
            return None
        if self.options.executor is Executor.PARALLEL:
            self.consider(costs, overlapping_steps(costs.workload, assignment, range(len(assignment))))
        return self.consider(costs, fewest_steps(costs, assignment))


def _rounded(value: float) -> float:
    return float(f"{value:.{_DIGITS}g}")
