"""Steps in made-up series."""

import numpy as np
import pytest

from app.results.changes import steps_in
from app.results.metrics import METRICS

MEDIAN = METRICS["medianUs"]


def noisy(seed, *stretches, noise=0.015):
    """Each stretch is a level and a length."""
    levels = np.concatenate([np.full(length, level) for level, length in stretches])
    return (levels * np.random.default_rng(seed).normal(1, noise, len(levels))).tolist()


def places(values, known=(), metric=MEDIAN):
    return [step.at for step in steps_in(metric, values, known)]


def test_a_large_and_a_small_step_are_found_and_no_other():
    for seed in range(200):
        large, small = steps_in(MEDIAN, noisy(seed, (1000, 6), (1400, 7), (1540, 8)), [6, 13])
        assert (large.at, small.at) == (6, 13)
        assert (small.before, small.after) == pytest.approx((1400, 1540), 0.03)


@pytest.mark.parametrize("seed", range(10))
def test_a_step_is_found_where_nothing_is_known_and_among_many_versions(seed):
    values = noisy(seed, (1000, 300), (1100, 200), (900, 40))
    assert places(values) == pytest.approx([300, 500], abs=1)
    assert places(values, range(1, len(values))) == pytest.approx([300, 500], abs=1)


@pytest.mark.parametrize("factor", [0.5, 1.2, 10])
def test_one_outlier_is_no_step_even_at_a_known_change(factor):
    for at in range(20):
        values = noisy(at, (1000, 20))
        values[at] *= factor
        assert places(values) == places(values, {at, at + 1} - {0, 20}) == []


def test_a_step_near_a_known_change_is_that_changes():
    values = noisy(0, (1000, 20), (1200, 20))
    assert [places(values, [known]) for known in (18, 21, 14)] == [[18], [21], [20]]


def test_a_known_change_needs_less_to_show():
    values = noisy(0, (1000, 20), (1040, 20), noise=0.005)
    assert (places(values), places(values, [20])) == ([], [20])


def test_an_exact_metric_steps_at_once_even_from_zero():
    assert steps_in(METRICS["fallbacks"], [0, 2], [1]) == [(1, 0, 2)]
    assert places([100, 101, 150, 150], [1, 2], METRICS["sramBytes"]) == [1, 2]


def test_any_values_give_ordered_steps():
    rng = np.random.default_rng(0)
    for _ in range(300):
        values = np.repeat(rng.choice([0, -3, 5e-324, 1, 2, 1e30], 5), rng.integers(0, 6, 5)).tolist()
        known = [at for at in range(1, len(values)) if rng.random() < 0.2]
        found = places(values, known, METRICS[rng.choice(["energyUj", "top1"])])
        assert found == sorted(set(found)) and all(0 < at < len(values) for at in found)
