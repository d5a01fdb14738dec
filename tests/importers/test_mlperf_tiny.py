"""MLPerf Tiny's energy results."""

import random

import pytest

from app.errors import Invalid
from app.importers.detect import read_report
from tests.support.tool_logs import LOGS, energy_log

LOG = energy_log(uj=100, us=2500)
# The later runner gives milliwatts, and no throughput.
TRIALS = """Power Edition Output
Energy data for trial 0
  Elapsed time  : 10.0
  Inferences    : 4000
  Power         : 40.0000 mW.
  Total Energy  : 400000.000 uJ
  Energy/Inf    : 100.000 uJ/inf
Median energy cost is 100.0000 uJ/inf.
"""


def results_in(text):
    return [device.run.result for device in read_report(text.encode()).devices]


@pytest.mark.parametrize(
    ("text", "runs"),
    [
        (LOG, 300),
        (LOG.replace(" uW", " µW").replace(" uJ", " µJ"), 300),
        (LOG.upper(), 300),
        (LOG.partition("Median throughput")[0], 300),
        (LOG.partition("Performance results")[0], None),
        (LOG.partition("Median energy")[0], None),
        (TRIALS, 4000),
    ],
    ids=["whole", "micro signs", "capitals", "no median throughput", "no throughput", "no median", "trials"],
)
def test_an_energy_result_gives_the_medians_of_its_windows(text, runs):
    (result,) = results_in(text)
    assert result.metrics == pytest.approx({"energyUj": 100, "powerW": 0.04})
    assert (result.latency.median_us, result.latency.runs) == (pytest.approx(2500), runs)
    assert (result.meter.name, result.meter.problem) == ("MLPerf Tiny's energy monitor", None)


def test_a_performance_result_has_no_energy_and_no_meter():
    (result,) = results_in(LOGS["mlperf-tiny"])
    assert (result.metrics, result.meter) == ({}, None)


def test_runs_in_one_file_keep_their_own_figures():
    results = results_in(LOG + LOGS["mlperf-tiny"] + TRIALS + energy_log(uj=7, us=500) + TRIALS)
    assert [x.metrics.get("energyUj") for x in results] == [100, None, 100, 7, 100]
    assert [x.latency.median_us for x in results] == pytest.approx([2500, 2500, 2500, 500, 2500])


def test_a_cut_off_run_is_warned_of():
    start = LOG.partition("Median energy")[0]
    assert "windows were read" in read_report(start.encode()).warnings[0]
    report = read_report((LOG + start).encode())
    assert (len(report.devices), "left out" in report.warnings[0]) == (1, True)


@pytest.mark.parametrize("uj", [0, -3])
def test_a_monitor_that_counted_nothing_gives_a_time_and_the_reason(uj):
    (result,) = results_in(energy_log(uj, us=2500))
    assert (result.latency.median_us, result.metrics) == (2500, {})
    assert "no energy" in result.meter.problem


def test_wherever_it_is_cut_no_part_of_a_number_is_read():
    rng = random.Random(0)
    for end in rng.sample(range(LOG.index("uJ/inf.") + 7, len(LOG)), 60):
        (result,) = results_in(LOG[:end])
        assert 100 <= result.metrics["energyUj"] <= 110
        assert result.latency.median_us == pytest.approx(2500, rel=0.05)


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("0102.030405 ulp-ml: Median energy cost is 31.5 uJ/inf.", "all of results.txt"),
        ("0102.030405 ulp-mlperf: Top 1% = 90.1", "performance or energy run"),
    ],
)
def test_a_result_without_a_time_is_told_which_file_to_give(text, fix):
    with pytest.raises(Invalid, match=fix):
        results_in(text)
