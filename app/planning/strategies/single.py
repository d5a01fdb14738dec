"""The whole graph on the best one device. `place` already considers that plan, so there is nothing to propose."""

from app.planning.strategies.spec import StrategySpec

STRATEGY = StrategySpec(propose=None)
