"""The search for the best variant, on made-up devices."""

import itertools
from datetime import UTC, datetime

import numpy as np
import pytest

from app.results.budgets import parse_budget
from app.results.metrics import METRICS, metrics_of
from app.results.search import Search, Trial
from app.schemas.accuracy import ReferenceComparison
from app.schemas.measurements import ErrorCode, Latency, Measurement, Result
from tests.support.agents import timed

OFFER = {"threads": ["1", "2", "4", "8", "16"], "mode": ["a", "b", "c"], "precision": ["full", "half"]}
DEFAULT = {"threads": "1", "mode": "a", "precision": "full"}
PLACE = {"kind": "tuning", "benchmark": "t", "model": "m", "model_version": 1, "device": "d", "driver_version": "1"}


def searched(device, metric="medianUs", budgets=(), incumbent=None, time_for=None, **more):
    """`device` takes a variant and whether this is a quick look, and gives a time or a result."""
    trials = []
    while len(trials) < 200:
        time_used = len(trials) / time_for if time_for else 0
        terms = METRICS[metric], [parse_budget(x) for x in budgets], OFFER, incumbent or {}
        step = Search(*terms, trials, time_used=time_used, **more).next_step()
        if not isinstance(step, Trial):
            return step, trials
        result = device(*step)
        result = result if isinstance(result, Result) else timed(result)
        known = {"variant": step.variant, "screening": step.is_screening, "metrics": metrics_of(result)}
        times = {"created_at": datetime.now(UTC), "finished_at": datetime.now(UTC)}
        trials.append(
            Measurement(**dict(result) | known | times | PLACE, id=str(len(trials)), shapes={}, own_inputs=False)
        )
    raise AssertionError("It does not end.")


def compared(us, passed):
    return timed(us, accuracy=ReferenceComparison.model_construct(passed=passed, reference="plain", outputs=[]))


@pytest.mark.parametrize("seed", range(30))
def test_it_finds_the_best_without_trying_everything(seed):
    rng = np.random.default_rng(seed)
    best_threads = rng.choice([1, 2, 4, 8, 16])
    factors = {value: rng.uniform(1, 2) for value in (*OFFER["mode"], *OFFER["precision"])}

    def true_us(x):
        return (
            1000 * 1.6 ** abs(np.log2(int(x["threads"]) / best_threads)) * factors[x["mode"]] * factors[x["precision"]]
        )

    ending, trials = searched(lambda variant, _: true_us(variant) * rng.normal(1, 0.01))
    everything = [dict(zip(OFFER, values, strict=True)) for values in itertools.product(*OFFER.values())]
    assert true_us(ending.best.variant) <= 1.05 * min(map(true_us, everything))
    assert not ending.best.screening and not ending.default.screening
    assert sum(x.screening for x in trials) <= len(everything) / 2


def test_noise_alone_seldom_beats_the_default():
    rng = np.random.default_rng(0)
    endings = [searched(lambda *_: 1000 * rng.lognormal(0, 0.03))[0] for _ in range(60)]
    assert sum(ending.best.variant != DEFAULT for ending in endings) <= 3


def test_a_gain_in_every_turn_wins_on_a_machine_that_drifts():
    finals = itertools.count()

    def device(x, quick):
        return (1000 if quick else 1000 * 2 ** (next(finals) // 2)) / (1.3 if x == DEFAULT | {"mode": "b"} else 1)

    assert searched(device)[0].best.variant["mode"] == "b"


def test_two_settings_that_each_tie_are_tried_together():
    def device(x, _):
        if (x["threads"], x["precision"]) == ("16", "half") and x["mode"] == "a":
            return 1800
        return (
            16_000
            / min(int(x["threads"]), 8)
            * (1.03 if x["precision"] == "half" else 1)
            * (1 + "abc".index(x["mode"]))
        )

    assert searched(device)[0].best.variant == {"threads": "16", "mode": "a", "precision": "half"}


@pytest.mark.parametrize("dip", ["2", "4", "8"])
def test_one_worse_number_does_not_hide_the_better_ones_beyond_it(dip):
    def device(x, _):
        return 40_000 if x["threads"] == dip else 16_000 / int(x["threads"])

    assert searched(device)[0].best.variant["threads"] == "16"


def test_two_worse_numbers_in_a_row_end_the_walk():
    _, trials = searched(lambda x, _: 1000 * int(x["threads"]))
    assert {x.variant["threads"] for x in trials} == {"1", "2", "4"}


def disturbed(quiet_us, factor):
    return Result(status="SUCCEEDED", latency=Latency.of([quiet_us * factor], quiet_us=quiet_us))


def test_the_default_stays_when_only_noise_made_it_look_slower():
    assert searched(lambda x, _: disturbed(1000, 2 if x == DEFAULT else 1))[0].best.variant == DEFAULT


def test_a_real_gain_survives_one_disturbed_turn():
    finals = itertools.count()

    def device(x, quick):
        if x != DEFAULT | {"mode": "b"}:
            return disturbed(1000, 1)
        return disturbed(750, 2 if not quick and next(finals) == 0 else 1)

    assert searched(device)[0].best.variant["mode"] == "b"


def test_a_variant_that_is_quick_only_for_moments_does_not_win():
    def device(x, quick):
        return disturbed(500, 1 if quick else 3) if x["mode"] == "b" else disturbed(1000, 1)

    assert searched(device)[0].best.variant == DEFAULT


def test_a_lucky_quick_look_does_not_win():
    ending, _ = searched(lambda x, quick: 100 if quick and x["mode"] == "b" else 1000)
    assert (ending.best, ending.best.variant) == (ending.default, DEFAULT)
    assert "noise" in ending.reason


def test_wrong_outputs_never_win_and_are_not_tried_on_other_cores():
    def device(x, quick):
        us = 8000 / min(int(x["threads"]), 4) / (3 if x["precision"] == "half" else 1) * (1 + "abc".index(x["mode"]))
        return us if quick else compared(us * (1 + int(x["threads"]) / 100), passed=x["precision"] == "full")

    ending, trials = searched(device)
    assert ending.best.variant == DEFAULT | {"threads": "4"}
    assert sum(not x.screening and x.variant["precision"] == "half" for x in trials) <= 2


def test_outputs_that_could_not_be_compared_do_not_win_over_those_that_were():
    def device(x, quick):
        return 100 if x["precision"] == "half" else 1000 if quick else compared(1000, passed=True)

    assert searched(device)[0].best.variant == DEFAULT


def test_a_crash_is_passed_over_even_that_of_the_default():
    crash = Result.failure(ErrorCode.CRASHED, "Gone.")
    ending, _ = searched(lambda x, _: crash if x["threads"] in ("1", "4") else 16_000 / int(x["threads"]))
    assert (ending.default.error.code, ending.best.variant["threads"]) == ("CRASHED", "16")
    ending, _ = searched(lambda *_: crash)
    assert ending.best is None and "Gone." in ending.reason


def test_a_budget_outranks_the_metric():
    def device(x, _):
        return timed(16_000 / int(x["threads"]), metrics={"energyUj": 100 * int(x["threads"])})

    assert searched(device, "energyUj", ["medianUs<=5ms"])[0].best.variant["threads"] == "4"
    ending, _ = searched(device, "energyUj", ["medianUs<=0.5ms"])
    assert ending.best is None and "at most 500" in ending.reason


def test_a_metric_that_the_device_does_not_give_wins_nothing():
    ending, _ = searched(lambda *_: 1000, "energyUj")
    assert ending.best is None and "no meter" in ending.reason


def test_a_time_limit_ends_the_search_and_never_drops_the_variant_in_use_unmeasured():
    def device(x, _):
        return 16_000 / int(x["threads"])

    ending, trials = searched(device, time_for=4)
    assert (ending.best.variant["threads"], len(trials)) == ("4", 5)
    assert searched(device, incumbent={"threads": "16"}, time_for=1)[0].best.variant["threads"] == "16"


def test_a_confirmation_measures_only_the_variant_in_use_and_the_default():
    ending, trials = searched(lambda x, _: 16_000 / int(x["threads"]), incumbent={"threads": "4"}, explores=False)
    assert ([x.variant["threads"] for x in trials], ending.best) == (["1", "4"], trials[1])
