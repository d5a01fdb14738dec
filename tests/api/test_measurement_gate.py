"""The gate on measurements, whether they come from an agent or from a log."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest

from app.errors import Forbidden, Invalid
from app.schemas.measurements import ErrorCode, Latency, OperationResult, ReferenceComparison, Result
from tests.support.agents import ManualAgent, relu_graph, timed
from tests.support.documents import capabilities

TOOK_ALL = "Explicitly applied NNAPI delegate, and the model graph will be completely executed by the delegate."
TOOK_NONE = "Though NNAPI delegate is explicitly applied, the model graph will not be executed by the delegate."


@pytest.fixture
def measure(server, name):
    """Gives the measurement that a result becomes. The device and the model both have the test's name."""
    server.client.add_model(name, relu_graph((None, 4), name))
    agent = ManualAgent(server, name)

    def measure(result, **request):
        benchmark = server.client.start_benchmark([name], devices=[name], **request)
        agent.answer(result)
        return server.client.benchmark(benchmark.id).measurements[0]

    return measure


def paced(us, pace_us):
    return Result(status="SUCCEEDED", latency=Latency(median_us=us, quiet_us=us, pace_us=pace_us))


def ran(accelerated=True, agrees=True, peak_bytes=10**7):
    operations = [OperationResult(index=0, name="y", op="RELU", accelerated=accelerated)]
    accuracy = ReferenceComparison(reference="the CPU", passed=agrees)
    return timed(100, operations=operations, accuracy=accuracy, peak_bytes=peak_bytes)


def open_regressions(server, name):
    return [x.id for x in server.client.measurements(device=name, open=True)]


@pytest.mark.parametrize(
    ("worse", "words"),
    [
        (timed(130), "from 100 µs to 130 µs (1.30x)"),
        (ran(peak_bytes=2 * 10**7), "from 10 MB to 20 MB"),
        (ran(accelerated=False), "Fallbacks went from 0 to 1 (RELU)"),
        (ran(agrees=False), "out of tolerance"),
        (Result.failure(ErrorCode.REFUSED, "No kernel."), "It no longer runs. No kernel."),
        (Result.failure(ErrorCode.CRASHED, "Signal 11."), "It no longer runs. Signal 11."),
    ],
)
def test_a_regression_fails_again_and_closes_when_repaired(server, name, measure, worse, words):
    first = measure(ran())
    assert first.outcome == "NO_BASELINE"
    for _ in range(2):
        bad = measure(worse)
        assert (bad.outcome, bad.verdict.compared_with) == ("REGRESSION", first.id)
        assert words in " ".join(bad.verdict.reasons)
        assert open_regressions(server, name) == [bad.id]
    assert measure(ran()).outcome == "PASSED"
    assert open_regressions(server, name) == []


def test_accepting_makes_a_baseline_and_a_pin_holds_it_after_a_gain(server, name, measure):
    measure(timed(100))
    accepted = server.client.accept_measurement(measure(timed(200)).id)
    assert open_regressions(server, name) == []
    server.client.pin_measurement(accepted.id)
    assert [measure(timed(us)).outcome for us in (240, 100, 100, 100)] == ["REGRESSION", *["PASSED"] * 3]
    assert measure(timed(220)).outcome == "PASSED"
    server.client.pin_measurement(accepted.id, pinned=False)
    assert measure(timed(220)).outcome == "REGRESSION"


def test_a_slow_machine_is_too_noisy_to_judge_and_settles_nothing(server, name, measure):
    first = measure(paced(100, pace_us=50))
    regression = measure(paced(150, pace_us=50))
    noisy = measure(paced(150, pace_us=75))
    assert (noisy.outcome, noisy.verdict.compared_with) == ("TOO_NOISY", first.id)
    assert open_regressions(server, name) == [regression.id]
    assert measure(paced(400, pace_us=75)).outcome == "REGRESSION"


def test_shapes_and_thresholds_have_their_own_say(measure):
    measure(timed(100))
    assert measure(timed(900), shapes={"x": [9, 4]}).outcome == "NO_BASELINE"
    assert measure(timed(140), threshold=0.5).outcome == "PASSED"


def test_a_new_version_is_compared_with_the_one_before(server, name, measure):
    measure(timed(100))
    server.client.add_model(name, relu_graph((None, 4), "second"))
    assert "The baseline is version 1" in measure(timed(200)).verdict.reasons[-1]


def test_an_older_version_closes_no_regression_and_removing_a_version_reopens_one(server, name, measure):
    measure(timed(100))
    slow = measure(timed(200))
    server.client.add_model(name, relu_graph((None, 4), f"{name}-2"))
    slower = measure(timed(300))
    assert open_regressions(server, name) == [slower.id]
    server.client.remove_model(name, 2)
    assert open_regressions(server, name) == [slow.id]


def test_kept_inputs_follow_a_renamed_input(server, name, measure):
    measure(timed(100), inputs={name: {"x": np.ones((2, 4), "f")}})
    server.client.add_model(name, relu_graph((None, 4), name).replace(b'"x"', b'"image"'))
    renamed = measure(timed(400))
    assert (renamed.outcome, renamed.own_inputs, renamed.shapes) == ("REGRESSION", True, {"image": [2, 4]})
    assert measure(timed(400), inputs={name: {"image": np.ones((2, 4), "f")}}).outcome == "REGRESSION"
    assert measure(timed(400), inputs={name: {"image": np.zeros((2, 4), "f")}}).outcome == "NO_BASELINE"


def test_a_draft_is_judged_as_the_next_version_and_changes_nothing(server, name, measure):
    measure(timed(100))
    draft = server.client.add_draft(relu_graph((None, 4), f"{name}-changed"), name)
    benchmark = server.client.start_benchmark([], drafts=[draft.id], devices=[name])
    ManualAgent(server, name).answer(timed(400))
    (measured,) = server.client.benchmark(benchmark.id).measurements
    assert (measured.outcome, measured.draft, open_regressions(server, name)) == ("REGRESSION", name, [])
    assert server.client.place(draft=draft.id, devices=[name]).estimated_us == 400
    assert server.client.place(model=name, devices=[name]).estimated_us == 100


def test_a_token_for_some_devices_moves_no_other_baseline(server, name, measure):
    ManualAgent(server, f"{name}-ci", labels={"test": name})
    server.client.label(name, {"test": name})
    limited = server.client_with(server.token("upload", f"{name}-*"))
    with pytest.raises(Forbidden):
        limited.start_benchmark([name], devices=[name])
    with pytest.raises(Forbidden):
        limited.keep_inputs(name, {"x": np.ones((1, 4), "f")})
    started = limited.start_benchmark([name], selector=f"test={name}", inputs={name: {"x": np.ones((1, 4), "f")}})
    assert [(x.device, x.own_inputs) for x in started.measurements] == [(f"{name}-ci", True)]
    assert not measure(timed(100)).own_inputs


@pytest.mark.parametrize(
    ("shape", "given", "words"),
    [
        ((None, 3, None, None), {}, "--shape x=1,3,N,N"),
        ((None,), {}, "--shape x=N"),
        ((None, 8), {"x": [0, 8]}, "nothing to compute"),
    ],
)
def test_a_size_that_nobody_chose_or_an_empty_one_is_refused(sqlite_server, name, shape, given, words):
    sqlite_server.client.add_model(name, relu_graph(shape))
    with pytest.raises(Invalid, match=words):
        sqlite_server.client.start_benchmark([name], devices=["local-0"], shapes=given)


def test_what_a_new_driver_measures_again_is_judged(server, name, measure):
    measure(timed(100))
    ManualAgent(server, name, driver="2").answer(timed(200))
    assert len(open_regressions(server, name)) == 1


def log(us, file_bytes, delegate=TOOK_ALL, more=""):
    timings = f"Inference timings in us: Init: 900, First inference: 4000, Warmup (avg): 800, Inference (avg): {us}"
    size = f"The input model file size (MB): {file_bytes / 1e6}"
    return "\n".join(["STARTING!", "Graph: [m.tflite]", more, delegate, size, timings])


@pytest.fixture
def model(sqlite_server, name):
    return sqlite_server.client.add_model(name, relu_graph((None, 4), name))


def test_logs_are_judged_and_never_blended(sqlite_server, name, model):
    def upload(text):
        return sqlite_server.client.import_report(text.encode(), device=name, model=name)

    assert [upload(log(us, model.bytes)).regression for us in (2500, 2520, 25_000)] == [False, False, True]
    assert sqlite_server.client.place(model=name, devices=[name]).estimated_us == 25_000
    assert not upload(log(90_000, model.bytes, more="Input shapes: [64,4]")).regression
    assert upload(log(2500, model.bytes, TOOK_NONE)).regression
    assert next(sqlite_server.client.measurements(device=name)).latency is None
    with pytest.raises(Invalid, match="4300000 bytes"):
        upload(log(2500, 4_300_000))
    with pytest.raises(Invalid, match="shapes do not fit"):
        upload(log(2500, model.bytes, more="Input shapes: [1,5]"))


def test_the_cli_pins_fails_reports_and_accepts(sqlite_server, name, model, tmp_path):
    def upload(us, *flags, more=""):
        text = log(us, model.bytes, more=more)
        return sqlite_server.cli("upload", name, "-", "--model", name, "--pin", *flags, stdin=text)

    assert [upload(us, "--fail-on", "regression").returncode for us in (1000, 1100)] == [0, 0]
    drifted = upload(1200, "--fail-on", "regression", "--report", tmp_path / "gate.xml")
    assert (drifted.returncode, f"Model {name}, as measured" in drifted.stdout.splitlines()[1]) == (1, True)
    assert "1.20x" in ElementTree.parse(tmp_path / "gate.xml").find(".//failure").text

    noisy = upload(1300, "--fail-on", "regression", more="count=4 first=1 curr=1 min=900 max=2000 avg=1300 std=400")
    assert (noisy.returncode, "TOO NOISY" in noisy.stdout) == (1, True)

    (regression,) = open_regressions(sqlite_server, name)
    assert f"muster measurements accept {regression}" in sqlite_server.cli("regressions").stdout
    assert sqlite_server.cli("measurements", "accept", regression).returncode == 0
    assert sqlite_server.client.measurement(regression).pinned
    assert sqlite_server.cli("measurements", "accept", regression, "--undo").returncode == 0
    assert open_regressions(sqlite_server, name) == [regression]


def test_a_document_is_compared_with_the_last_good_one_and_a_repair_closes_it(server, name):
    def is_open():
        return name in [revision.device for revision in server.client.regressed_revisions()]

    server.add(name, capabilities(1.0), host=name)
    assert [server.client.upload(name, capabilities(x)).compared_with for x in (2.0, 2.1)] == [1, 1]
    assert is_open()
    assert not server.client.upload(name, capabilities(1.05)).regression
    assert not is_open()


def test_a_report_leads_with_models_and_cuts_operators_short(sqlite_server, name, model):
    operators = "Abs Ceil Cos Elu Erf Exp Floor Log Neg Round Sign Sin Tan"
    sqlite_server.add(name, capabilities(ops=f"Relu {operators}"), host=name)
    lines = sqlite_server.cli("upload", name, "-", stdin=json.dumps(capabilities(ops="Add"))).stdout.splitlines()
    assert "FAILED  Model" in lines[1]
    assert any("FAILED  And 4 more regressions, which --json lists." in line for line in lines)


def test_each_scenario_is_a_series_of_its_own(measure):
    def sustained(us, seconds):
        return measure(timed(us, metrics={"sustainedUs": us}), scenario="sustained", seconds=seconds)

    def at_rate(share, rate):
        return measure(timed(100, metrics={"missedShare": share}), scenario="paced", rate=rate)

    found = [measure(timed(100)), sustained(200, 20), sustained(300, 300), at_rate(0, 30), at_rate(0.5, 60)]
    assert [each.outcome for each in found] == ["NO_BASELINE"] * 5
    assert [(each.scenario, each.rate) for each in found[2:4]] == [("sustained", None), ("paced", 30)]
    assert [sustained(300, 20).outcome, at_rate(0.2, 30).outcome] == ["REGRESSION"] * 2
    assert measure(timed(100)).outcome == "PASSED"


def test_an_older_agents_burst_is_not_taken_for_a_sustained_run(measure):
    found = measure(timed(100), scenario="sustained")
    assert (found.error.code, found.latency, found.verdict) == ("NOT_OFFERED", None, None)


@pytest.mark.parametrize(
    "request_", [{"scenario": "paced"}, {"rate": 30}, {"seconds": 601}, {"scenario": "paced", "rate": 0.01}]
)
def test_a_scenario_that_does_not_add_up_is_refused(measure, request_):
    with pytest.raises(Invalid, match=r"rate|sustained"):
        measure(timed(100), **request_)


def test_another_meter_starts_the_level_of_energy_anew(measure):
    def metered(uj, meter):
        return measure(timed(100, metrics={"energyUj": uj}, meter={"name": meter, "covers": "it"})).outcome

    outcomes = [metered(10, "chip"), metered(50, "plug"), metered(52, "plug"), metered(70, "plug")]
    assert outcomes == ["NO_BASELINE", "PASSED", "PASSED", "REGRESSION"]
