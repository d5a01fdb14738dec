"""The judge, the metrics and budgets."""

import random

import pytest

from app.errors import Invalid
from app.reports.measurements import cells_of
from app.results.budgets import parse_budget
from app.results.judge import Baseline, Terms, judge
from app.results.metrics import METRICS, metrics_of
from app.schemas.measurements import Latency, Measurement, MeterInfo, OperationResult, Result


def ran(us=1000, quiet_us=None, pace_us=100, p90_us=None, p99_us=None, waiting_share=0, runs=500, **more):
    tail = {"p90_us": p90_us or us, "p99_us": p99_us or p90_us or us}
    noise = {"quiet_us": quiet_us or us, "pace_us": pace_us, "waiting_share": waiting_share}
    usual = {"load_us": 10_000, "first_us": 2000, "peak_bytes": 10**7}
    return Result(status="SUCCEEDED", latency=Latency(median_us=us, runs=runs, **tail, **noise), **usual | more)


def level(result):
    return Baseline(metrics_of(result), result, result.latency.pace_us)


def operations(total, fallen_back):
    return [OperationResult(index=at, name=str(at), op="ADD", accelerated=at >= fallen_back) for at in range(total)]


@pytest.mark.parametrize(
    ("result", "outcome", "quoted"),
    [
        (ran(1140), "PASSED", []),
        (ran(1160), "REGRESSION", ["medianUs"]),
        (ran(2000, pace_us=190), "TOO_NOISY", ["medianUs"]),
        (ran(4000, pace_us=190), "REGRESSION", ["medianUs"]),
        (ran(1300, quiet_us=1000), "PASSED", ["quietUs"]),
        (ran(1000, pace_us=50), "TOO_NOISY", []),
        (ran(500, pace_us=50), "PASSED", []),
        (ran(load_us=25_000), "PASSED", []),
        (ran(load_us=5_000_000), "REGRESSION", ["loadUs"]),
        (ran(load_us=5_000_000, waiting_share=0.3), "REGRESSION", ["loadUs"]),
        (ran(first_us=200_000), "REGRESSION", ["firstUs"]),
        (ran(p90_us=1500, p99_us=3000), "PASSED", []),
        (ran(p99_us=9000), "REGRESSION", ["p99Us"]),
        (ran(p99_us=9000, waiting_share=0.3), "TOO_NOISY", ["p99Us"]),
        (ran(p99_us=9000, runs=20), "PASSED", []),
        (ran(peak_bytes=2 * 10**7), "REGRESSION", ["peakBytes"]),
        (Result(status="SUCCEEDED"), "UNKNOWN", []),
    ],
)
def test_each_metric_has_room_for_its_own_noise(result, outcome, quoted):
    verdict = judge(result, level(ran()), Terms(0.15))
    assert (verdict.outcome, verdict.metrics) == (outcome, quoted)


def test_a_metric_that_a_device_sends_by_name_is_judged_and_an_unknown_one_is_dropped():
    result = ran(metrics={"energyUj": 130, "madeUp": 1, "medianUs": 1})
    assert judge(result, level(ran(metrics={"energyUj": 100})), Terms(0.15)).metrics == ["energyUj"]
    assert ("madeUp" in metrics_of(result), metrics_of(result)["medianUs"]) == (False, 1000)


def test_one_more_fallback_fails_a_model_against_itself_and_only_a_lost_share_against_another():
    before = ran(operations=operations(25, 0))
    outcomes = [
        judge(ran(operations=operations(25, fallen_back)), baseline, Terms(0.15)).outcome
        for baseline in (level(before), Baseline.of(before))
        for fallen_back in (1, 20)
    ]
    assert outcomes == ["REGRESSION", "REGRESSION", "PASSED", "REGRESSION"]


def test_a_reason_quotes_the_figures_that_are_shown_beside_it():
    rng = random.Random(0)
    unrelated = dict.fromkeys(Measurement.model_fields.keys() - Result.model_fields.keys())

    def any_result():
        us = rng.uniform(500, 2000)
        times = {name: us * rng.choice([1, 1, 30]) for name in ("p99_us", "load_us", "first_us")}
        return ran(us, quiet_us=us * rng.uniform(0.6, 1), pace_us=rng.choice([100, 150]), **times)

    quotes = 0
    for _ in range(300):
        result = any_result()
        verdict = judge(result, level(any_result()), Terms(0.15, [parse_budget("coldUs<=20ms")]))
        cells = cells_of(
            Measurement.model_construct(**unrelated, **dict(result) | {"metrics": metrics_of(result)}), verdict
        )
        for reason in verdict.reasons:
            for metric in METRICS.values():
                if f"{metric.label} went" in reason or reason.startswith(f"{metric.label}:"):
                    quotes += 1
                    assert cells[f"{metric.label}>"] in reason
                    assert metric.name != "medianUs" or cells["Baseline>"] in reason
    assert quotes > 300


@pytest.mark.parametrize(
    ("text", "name", "limit", "is_upper"),
    [
        ("p99Us<=5ms", "p99Us", 5000, True),
        (" coldus <= .5 S ", "coldUs", 500_000, True),
        ("medianUs<=250\N{GREEK SMALL LETTER MU}s", "medianUs", 250, True),
        ("peakBytes<=64MiB", "peakBytes", 64 * 2**20, True),
        ("fileBytes<=1e6", "fileBytes", 10**6, True),
        ("agreement>=98%", "agreement", 0.98, False),
        ("snrDb>=-3dB", "snrDb", -3, False),
    ],
)
def test_budgets_as_people_write_them(text, name, limit, is_upper):
    budget = parse_budget(text)
    assert (budget.metric.name, budget.limit, budget.is_upper_limit) == (name, pytest.approx(limit), is_upper)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("p99<=5ms", "p99Us"),
        ("p99Us<5ms", "in quotes"),
        ("p99Us<=5MiB", "us, µs, ms, s"),
        ("p99Us<=nan", "no budget"),
        ("p99Us<=1,5ms", "no unit"),
        ("agreement>=98", "98%"),
    ],
)
def test_a_mistake_in_a_budget_is_named(text, words):
    with pytest.raises(Invalid, match=words):
        parse_budget(text)


def test_a_budget_that_is_barely_missed_or_lacks_runs_says_so():
    terms = Terms(0.15, [parse_budget("medianUs<=100"), parse_budget("p99Us<=1s")])
    missed, unknown = judge(ran(100.2, runs=30), None, terms).reasons
    assert "100.2 against 100" in missed
    assert "needs 100 runs" in unknown


PLUG = MeterInfo(name="command", covers="the plug")


def metered(uj, idle_w=2, meter=PLUG, **more):
    return ran(metrics={"energyUj": uj, "powerW": uj / 1000, "idleW": idle_w}, meter=meter, **more)


@pytest.mark.parametrize(
    ("result", "outcome", "words"),
    [
        (metered(11_000), "PASSED", ""),
        (metered(12_000), "REGRESSION", "Energy went from 10 mJ to 12 mJ"),
        (metered(12_000, idle_w=4), "TOO_NOISY", "drew more while idle"),
        (metered(20_000, idle_w=4), "REGRESSION", "to 20 mJ"),
        (metered(13_000, us=1300, quiet_us=1000), "TOO_NOISY", "busier"),
        (metered(90_000, meter=MeterInfo(name="hwmon", covers="the board")), "PASSED", "baseline's meter was command"),
        (ran(meter=PLUG.model_copy(update={"problem": "It is stuck."})), "UNKNOWN", "It is stuck."),
        (ran(), "PASSED", "has no meter"),
    ],
)
def test_energy_is_held_to_what_the_same_meter_counted(result, outcome, words):
    before = metered(10_000)
    verdict = judge(result, Baseline(metrics_of(before), before, 100, meter=PLUG.label), Terms(0.15))
    assert verdict.outcome == outcome
    assert words in " ".join(verdict.reasons)


@pytest.mark.parametrize(
    ("budget", "words"), [("energyUj<=1mJ", "option 'meter'"), ("missedShare<=1%", "--scenario paced")]
)
def test_a_budget_on_what_was_not_measured_says_how_to_measure_it(budget, words):
    verdict = judge(ran(), None, Terms(0.15, [parse_budget(budget)]))
    assert verdict.outcome == "UNKNOWN"
    assert words in verdict.reasons[0]
