"""Keeps the best of the plans that it is shown, by the request's preference and within its limits."""

import math

from app.planning.cost.checker import InvalidPlan, Priced, price
from app.planning.cost.model import CostModel, Steps
from app.planning.strategies.ordering import Assignment, few_steps, overlapping
from app.schemas.plan_options import Executor, PlanOptions, Preference

# Sums in another order differ in their last bits, which must not decide between plans.
_DIGITS = 12


def objective(options: PlanOptions, priced: Priced) -> float:
    if options.preference is Preference.LOW_POWER:
        return priced.energy
    return max(priced.busy_us) if options.preference is Preference.SUSTAINED_SPEED else priced.us


class PlanSelector:
    def __init__(self, options: PlanOptions) -> None:
        self.options = options
        self.best: tuple[CostModel, Priced] | None = None
        self._score: tuple[float, ...] = (math.inf,)
        # Why the last plan that was turned down could not be used.
        self.objection: str | None = None

    @property
    def bound(self) -> float:
        """What a plan's objective must be under, to be of interest."""
        return self._score[0] * (1 - 10**-9)

    def consider(self, problem: CostModel, steps: Steps | None) -> Priced | None:
        """The plan's price if it is valid, whether or not it is kept."""
        if steps is None:
            return None
        try:
            priced = price(problem, steps)
        except InvalidPlan as fault:
            self.objection = str(fault)
            return None
        options = self.options
        if options.max_steps and len(steps) > options.max_steps:
            self.objection = f"a plan needs more than {options.max_steps} steps"
        elif options.deadline_us is not None and priced.us > options.deadline_us:
            self.objection = f"no plan was found that ends within {options.deadline_us:g} us"
        else:
            score = (*(float(f"{x:.{_DIGITS}g}") for x in (objective(options, priced), priced.us)), len(steps))
            if score < self._score:
                self.best, self._score = (problem, priced), score
        return priced

    def consider_assignment(self, problem: CostModel, assignment: Assignment | None) -> Priced | None:
        if assignment is None:
            return None
        if self.options.executor is Executor.PARALLEL:
            self.consider(problem, overlapping(problem.workload, assignment, range(len(assignment))))
        return self.consider(problem, few_steps(problem, assignment))
