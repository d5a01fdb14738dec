"""One measurement on a device, whatever its runtime does."""

import hashlib
from functools import partial

import numpy as np
import pytest

from app.base.file_cache import FileCache
from app.errors import Conflict
from app.measuring.isolation import Limits
from app.measuring.measurer import Measurer, best_attempt
from app.measuring.timing import warm_latency
from app.schemas.agents import Assignment, Task, TaskInput
from app.schemas.measurements import ErrorCode, Result
from tests.support.agents import relu_graph, timed
from tests.support.scripted_runtime import open_scripted

CONTENT = relu_graph()


class Source:
    def __init__(self, content=CONTENT, wanted=True):
        self.content, self.wanted = content, wanted

    def download(self, assignment, digest, start):
        return [self.content[:10], self.content[10:]]

    def kept_inputs(self, assignment):
        return {"x": np.full((1, 4), 5, np.float32)}

    def still_wanted(self, assignment, progress):
        return self.wanted


@pytest.fixture
def take(tmp_path, monkeypatch):
    # A machine lock of its own, so that these tests do not wait for others.
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def take(behaviour="fine", source=None, driver="1", limit_seconds=60, **changes):
        fields = {
            "digest": hashlib.sha256(CONTENT).hexdigest(),
            "format": "json",
            "inputs": [TaskInput(name="x", dtype="float32", shape=[1, 4])],
            "outputs": ["y"],
            "own_inputs": False,
            "reduced_precision": False,
            "seconds": 0.1,
        }
        assignment = Assignment(id="1", model="m", model_version=1, driver_version="1", task=Task(**fields | changes))
        cache = FileCache(tmp_path / "cache", 2**20)
        measurer = Measurer(partial(open_scripted, behaviour, driver), cache, Limits(limit_seconds, 400 * 2**20))
        return measurer.take(assignment, source or Source())

    return take


def test_a_model_is_measured_on_the_users_inputs_and_without_our_token(take, monkeypatch):
    monkeypatch.setenv("MUSTER_TOKEN", "secret")
    result = take(own_inputs=True)
    assert 1000 <= result.latency.min_us <= result.latency.median_us <= result.latency.p90_us
    assert (result.accuracy.passed, result.accuracy.reference) == (True, "reference")
    assert result.details == {"sum": "20.0", "token": "none"}


def test_a_file_that_changed_after_it_was_checked_gives_no_measurement(take, tmp_path):
    class Damaging(Source):
        def kept_inputs(self, assignment):
            next((tmp_path / "cache").glob("*.json")).write_bytes(CONTENT + b" ")
            return super().kept_inputs(assignment)

    assert take(source=Damaging(), own_inputs=True).error.code == "NOT_DOWNLOADED"
    assert take().error is None


@pytest.mark.parametrize(
    ("behaviour", "status", "code", "words"),
    [
        ("refuses", "UNSUPPORTED", "REFUSED", "No kernel for Relu"),
        ("falls back", "UNSUPPORTED", "REFUSED", "would be the CPU's"),
        ("fails", "FAILED", "RUNTIME_ERROR", "The queue was lost"),
        ("crashes", "FAILED", "CRASHED", "assertion failed in the driver"),
        ("leaks", "FAILED", "OUT_OF_MEMORY", "MUSTER_MAX_RUN_BYTES"),
        ("hangs", "FAILED", "TIMED_OUT", "MUSTER_MAX_RUN_SECONDS"),
    ],
)
def test_a_runtimes_trouble_is_a_result_without_a_time(take, behaviour, status, code, words):
    result = take(behaviour, limit_seconds=2 if behaviour == "hangs" else 60)
    assert (result.status, result.error.code, result.latency) == (status, code, None)
    assert words in result.error.detail


@pytest.mark.parametrize(
    ("dtype", "is_given", "is_said"), [("int64", False, True), ("int64", True, False), ("float32", False, False)]
)
def test_a_failure_says_which_integers_were_random(take, dtype, is_given, is_said):
    result = take("fails", inputs=[TaskInput(name="x", dtype=dtype, shape=[1, 4])], own_inputs=is_given)
    assert ("random values for 'x'" in " ".join(result.notes)) is is_said


def test_wrong_outputs_are_reported_beside_the_time(take):
    result = take("is wrong")
    assert result.latency and not result.accuracy.passed


def test_a_crash_of_the_reference_loses_only_the_comparison(take):
    result = take("reference crashes")
    assert result.latency and result.accuracy is None
    assert "not compared" in result.notes[0]


def test_another_format_is_refused_in_plain_words(take):
    assert take(format="onnx").error.detail == "scripted takes only json files, and this is onnx."


def test_nothing_is_recorded_under_a_driver_that_has_changed(take):
    with pytest.raises(Conflict, match="from '1' to '2'"):
        take(driver="2")


def test_a_withdrawn_measurement_is_stopped(take):
    assert take("hangs", Source(wanted=False)) is None


def test_a_damaged_download_is_never_run(take):
    assert take(source=Source(b"something else")).error.code == "NOT_DOWNLOADED"


def test_files_are_downloaded_once_and_the_oldest_make_room(tmp_path):
    cache, downloads = FileCache(tmp_path, 250), []

    def fetch(letter):
        content = letter.encode() * 100
        return cache.fetch(hashlib.sha256(content).hexdigest(), "onnx", lambda _: downloads.append(letter) or [content])

    fetch("a")
    fetch("a").write_bytes(b"damaged")
    assert fetch("a").read_bytes() == b"a" * 100
    fetch("b")
    fetch("c")
    assert (downloads, len(list(tmp_path.glob("*.onnx")))) == (["a", "a", "b", "c"], 2)


def latency_of(seconds_of_call, max_seconds, baseline=None):
    """On a clock that only the call advances."""
    now = [0.0]

    def call():
        now[0] += seconds_of_call(now[0])

    def pace():
        now[0] += 0.0001

    return warm_latency(call, max_seconds, baseline, pace=pace, clock=lambda: now[0]), now[0]


def test_timing_waits_out_a_disturbance_but_not_for_ever():
    baseline, _ = latency_of(lambda _: 0.001, 1)
    disturbed, ended = latency_of(lambda now: 0.0015 if now < 3 else 0.001, 1, baseline)
    assert (round(disturbed.quiet_us), 3 < ended < 3.2) == (1000, True)
    slower, ended = latency_of(lambda _: 0.0015, 1, baseline)
    assert (round(slower.quiet_us), 5 < ended < 5.5) == (1500, True)


def test_timing_stops_when_the_median_settles_and_says_when_it_does_not():
    steady, ended = latency_of(lambda _: 0.001, 10)
    assert (round(steady.median_us), steady.settled, ended < 1.5) == (1000, True, True)
    drifting, ended = latency_of(lambda now: 0.001 * (1 + now), 3)
    assert (drifting.settled, 3 <= ended < 3.5) == (False, True)
    slow, _ = latency_of(lambda _: 10, 3)
    assert slow.runs == 5


def test_warm_up_is_left_out():
    latency, _ = latency_of(lambda now: 0.05 if now < 0.1 else 0.001, 3)
    assert round(latency.p90_us) == 1000


@pytest.mark.parametrize(
    ("loads_us", "reported_us"),
    [([9000], 9000), ([90_000, 9000], 9000), ([90_000] * 3, 90_000), ([90_000, None], None)],
)
def test_a_slow_load_is_measured_again_and_a_crash_is_never_measured_away(loads_us, reported_us):
    attempts = iter([timed(100, load_us=us) if us else Result.failure(ErrorCode.CRASHED, "Gone.") for us in loads_us])
    assignment = Assignment.model_construct(task=Task.model_construct(), baseline_metrics={"loadUs": 10_000})
    assert best_attempt(lambda: next(attempts), assignment).load_us == reported_us
    assert next(attempts, None) is None
