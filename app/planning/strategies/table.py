"""Every strategy, by the name that a request gives.

To add one, write `strategies/NAME.py` with a `STRATEGY = StrategySpec(...)`, and add NAME to the `Strategy` enum in
`app/schemas/plan_options.py`. The names are listed there because the client needs them and cannot import the planner.
"""

from importlib import import_module

from app.planning.strategies.spec import StrategySpec
from app.schemas.plan_options import Strategy

STRATEGIES: dict[Strategy, StrategySpec] = {
    name: import_module(f"app.planning.strategies.{name}").STRATEGY for name in Strategy
}
