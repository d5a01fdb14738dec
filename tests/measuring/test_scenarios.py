"""Bursts, sustained runs and paced runs, with a meter, in this process and through tools."""

import hashlib
import itertools
from types import SimpleNamespace

import pytest

from app.backends.interface import BackendConfig, SensorOptions
from app.measuring.measurer import Measurer
from app.measuring.scenarios import in_process
from app.measuring.scenarios.curves import throttle_seconds
from app.measuring.sensors.choice import Sensors
from app.measuring.sensors.instruments import Instruments
from app.schemas.agents import Assignment, Task, TaskInput
from app.schemas.measurements import CurvePoint
from app.settings import Settings
from tests.support import boards, meters
from tests.support.ethos import pooling

# It works for as long as it is told, and says so in a file. It is three times as slow from its third start.
BOARD = """#!/bin/sh
echo "$@" >> "$0.starts"
for argument; do case $argument in --min_secs=*) seconds=${argument#*=} ;; esac; done
touch "$0.busy"; sleep $seconds; rm "$0.busy"
us=$(test $(wc -l < "$0.starts") -lt 3 && echo 1000 || echo 3000)
echo "count=$((${seconds%.*} * 1000000 / us)) first=$us curr=$us min=$us max=$us avg=$us std=0"
echo "count=$((${seconds%.*} * 1000000 / us)) first=$us curr=$us min=$us max=$us avg=$us std=0"
echo "Inference timings in us: Init: 12, First inference: 90, Warmup (avg): 8, Inference (avg): $us"
"""
CONTENT = pooling()


def assignment(driver="1", **changes):
    inputs = [TaskInput(name="x", dtype="int8", shape=[1, 16, 16, 8])]
    fixed = {"format": "tflite", "outputs": ["y"], "own_inputs": False, "reduced_precision": True}
    task = Task(digest=hashlib.sha256(CONTENT).hexdigest(), inputs=inputs, **fixed, **changes)
    return Assignment(id="1", model="m", model_version=1, driver_version=driver, task=task)


@pytest.fixture
def simulated(monkeypatch):
    """Runs a scenario on a clock that only inferences and sleeps advance. `us_at` gives an inference's time."""
    clock = SimpleNamespace(now=0.0)

    def advance(seconds):
        clock.now += seconds

    def samples_for(call, seconds):
        return original(call, seconds, lambda: clock.now)

    original = in_process.samples_for
    monkeypatch.setattr(in_process, "time", SimpleNamespace(perf_counter=lambda: clock.now, sleep=advance))
    monkeypatch.setattr(in_process, "samples_for", samples_for)

    def simulated(us_at, **task):
        instruments = Instruments(
            Sensors(SimpleNamespace(link=None, is_local=False), SensorOptions("none", thermometer="none"))
        )
        steps = in_process.timed(lambda: advance(us_at(clock.now) / 1e6), assignment(**task), instruments)
        shares = []
        while True:
            try:
                shares.append(next(steps).share)
            except StopIteration as end:
                return end.value, shares, clock.now

    return simulated


def test_a_sustained_run_takes_all_of_its_time_and_shows_the_fall(simulated):
    result, shares, seconds = simulated(lambda now: 2000 if now < 100 else 5000, scenario="sustained", seconds=300)
    assert seconds == pytest.approx(300, abs=0.01)
    assert result.metrics == {"sustainedUs": pytest.approx(5000), "throttleSeconds": pytest.approx(100, abs=3)}
    assert [result.curve[0].median_us, result.curve[-1].median_us] == [2000, 5000]
    assert result.latency.runs == pytest.approx(90_000, abs=5)
    assert shares == sorted(shares) and len(shares) > 90


@pytest.mark.parametrize(
    ("times_us", "seconds"),
    [
        ([100, 101, 99, 104, 100, 103], None),
        ([150, 100, 100, 100, 100, 100], None),
        ([100, 100, 200, 200, 100, 100], None),
        ([100, 100, 200, 200, 100, 100, 100, 200, 200], 6),
        ([100, 101, 102, 104, 110, 120, 130, 130], 3),
    ],
)
def test_throttling_begins_where_the_opening_speed_is_lost_for_good(times_us, seconds):
    curve = [CurvePoint(seconds=at, median_us=us) for at, us in enumerate(times_us)]
    assert throttle_seconds(curve, times_us[-1]) == seconds


@pytest.mark.parametrize(
    ("times_us", "missed"),
    [([9000], 0), ([25_000], 1), ([1000] * 9 + [15_000], 0.1), ([1000] * 7 + [35_000], 0.3)],
)
def test_a_paced_run_counts_frames_that_were_late_or_never_taken(simulated, times_us, missed):
    each = itertools.cycle(times_us)
    result, _, seconds = simulated(lambda _: next(each), scenario="paced", rate=100, seconds=10)
    assert result.metrics["missedShare"] == pytest.approx(missed)
    assert seconds == pytest.approx(10, abs=0.05)


class Source:
    def __init__(self, wanted=True):
        self.wanted = wanted

    def download(self, assignment, digest, start):
        return [CONTENT]

    def still_wanted(self, assignment, progress):
        return self.wanted or not progress


@pytest.fixture
def take(tmp_path, monkeypatch):
    """Measures on a board whose meter and thermometer are files."""
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    program = boards.script(tmp_path / "tools" / "benchmark_model", BOARD)
    thermometer = meters.write(tmp_path, temp=35_000) / "temp"
    with meters.powercap(tmp_path / "a $meter", program.with_suffix(".busy").exists) as meter:

        def take(backend="command", options=None, wanted=True, **task):
            run = {"run": f"{program} --graph={{model}} --min_secs={{seconds}}"}
            options = {"meter": meter, "thermometer": thermometer, **({"tool": program, **options} if options else run)}
            config = BackendConfig.of(Settings(), backend, {key: str(value) for key, value in options.items()})
            measurer = Measurer.of(Settings(data_dir=tmp_path), config)
            driver = measurer.opener(measurer.config).hardware.driver_version
            return measurer.take(assignment(driver, **task), Source(wanted))

        take.starts = program.with_suffix(".starts")
        yield take


@pytest.mark.parametrize("kind", ["ssh", "dropbear", "adb"])
def test_a_boards_own_meter_is_read_over_its_link(take, kind, tmp_path, monkeypatch):
    with boards.device(kind, tmp_path, monkeypatch) as (backend, _, options):
        result = take(backend, options | {"folder": tmp_path}, seconds=3)
    wanted = {"idleW": meters.IDLE_WATTS, "powerW": meters.BUSY_WATTS, "energyUj": 10_000, "startC": 35, "peakC": 35}
    assert result.metrics == pytest.approx(wanted, rel=0.35)
    assert (result.meter.name, result.meter.problem) == ("powercap", None)


def test_a_tool_is_run_again_and_again_for_a_sustained_run(take):
    result = take(scenario="sustained", seconds=5)
    assert [point.median_us for point in result.curve[:3]] == [1000, 1000, 3000]
    assert (result.metrics["sustainedUs"], result.curve[-1].temperature_c, result.load_us) == (3000, 35, None)
    assert result.metrics["energyUj"] == pytest.approx(30_000, rel=0.35)


def test_a_tool_that_cannot_keep_a_rate_gives_late_frames_and_no_energy(take):
    result = take(scenario="paced", rate=500, seconds=3.5)
    starts = len(take.starts.read_text().splitlines())
    assert result.metrics["missedShare"] == pytest.approx(1 - 2 / starts)
    assert "energyUj" not in result.metrics
    assert "cannot pause" in result.meter.problem


def test_a_tool_that_can_is_told_the_rate(take, tmp_path):
    with boards.board(tmp_path) as (_, options):
        result = take("ssh", options | {"folder": tmp_path}, scenario="paced", rate=30, seconds=1)
    assert "--run_frequency=30" in take.starts.read_text()
    assert result.metrics["missedShare"] == 0


def test_a_long_run_ends_when_it_is_withdrawn(take):
    assert take(wanted=False, scenario="sustained", seconds=40) is None
    assert len(take.starts.read_text().splitlines()) < 15
