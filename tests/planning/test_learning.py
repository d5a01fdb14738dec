"""Estimates that learn from what the fleet has measured."""

import numpy as np
import pytest

from app.errors import NoDevice
from app.fleet.snapshot import Fleet
from app.planning.cost.workload import Workload
from app.planning.evidence import FleetEvidence, WholeTime
from app.planning.learning.history import History, PastTime
from tests.support.documents import capabilities, device, graph, plan, resolved

MODEL = graph("t=Relu(x) y=Tanh(t)", shape=[512, 512])
REFERENCE_US = Workload(resolved(MODEL)).total_reference_us


def blank(name):
    return device(name, capabilities({}), "CPU")


def times(name, **us_by_case):
    return [PastTime(name, case, us, None, None) for case, us in us_by_case.items()]


def learnt(past, *fleet, **options):
    """The plan on the first device. The model's case is "asked"."""
    evidence = FleetEvidence(history=History(past, Fleet.of(*fleet)), case="asked")
    return plan(MODEL, *fleet, evidence=evidence, devices=[fleet[0].name], **options)


def test_a_device_follows_the_peer_that_behaves_like_it():
    past = times("new", a=20, b=200, c=2000) + times("twin", a=10, b=100, c=1000, asked=500)
    past += times("other", a=20, b=30, c=9000, asked=40)
    found = learnt(past, blank("new"), blank("twin"), blank("other"))
    assert (found.estimated_us, found.evidence, found.source) == (pytest.approx(1000), "fitted", "estimated")
    assert not found.checked


def test_peers_that_disagree_widen_the_range():
    def span(*peers_us):
        past = times("new", a=10, b=100)
        for number, us in enumerate(peers_us):
            past += times(f"peer{number}", a=10, b=100, asked=us)
        low, high = learnt(past, blank("new"), blank("peer0"), blank("peer1"), blank("peer2")).range_us
        return high / low

    assert span(50, 50, 50) < 1.3 < 2 < span(25, 50, 100)


def test_without_peers_a_device_scales_the_reference_cpu():
    past = [PastTime("new", case, 7 * us, us, None) for case, us in {"a": 100, "b": 900}.items()]
    assert learnt(past, blank("new")).estimated_us == pytest.approx(7 * REFERENCE_US)


def test_runs_of_a_similar_size_correct_a_probe_and_tiny_ones_do_not():
    probed = device("probed", capabilities(1))

    def after(*estimates_us):
        return learnt([PastTime("probed", str(us), 2 * us, us, us) for us in estimates_us], probed)

    assert after(300, 400, 500, 600).estimated_us == pytest.approx(2 * REFERENCE_US, rel=0.06)
    assert (after(2, 3).estimated_us, after(2, 3).evidence) == (pytest.approx(REFERENCE_US), "ratios")


def test_a_fit_never_outranks_a_rule():
    past = times("new", a=10) + times("twin", a=10, asked=50)
    for document in (capabilities(ops="Relu"), capabilities(memory={"totalBytes": 100})):
        with pytest.raises(NoDevice):
            learnt(past, device("new", document), blank("twin"))


def test_a_documents_range_comes_from_the_fleets_own_errors():
    past = [PastTime("old", str(n), 100 * factor, 100, 100) for n, factor in enumerate(np.linspace(0.9, 1.9, 101))]
    found = learnt(past, device("new", capabilities(1)), device("old", capabilities(1)))
    assert found.range_us == pytest.approx((REFERENCE_US, 1.8 * REFERENCE_US), rel=0.001)


@pytest.mark.parametrize("seed", range(5))
def test_ranges_hold_most_real_times(seed):
    rng = np.random.default_rng(seed)
    families = rng.normal(0, 0.5, (4, 6))
    real = np.exp(families[rng.integers(4, size=200)] + rng.normal(5, 1, (200, 1)) + rng.normal(0, 0.08, (200, 6)))
    fleet = Fleet.of(*(blank(f"d{n}") for n in range(200)))
    hidden = np.arange(200) % 2 == 0
    past = [
        PastTime(f"d{n}", str(case), us, None, None) for (n, case), us in np.ndenumerate(real) if case or not hidden[n]
    ]
    us, error = History(past, fleet).fit("0", None, np.full(200, np.nan))
    factors = np.exp(abs(np.log(us / real[:, 0])))[hidden]
    assert np.median(factors) < 1.12
    assert 0.65 < np.mean(factors <= error[hidden]) < 0.95


def test_a_plan_names_the_measurement_that_could_change_it():
    def next_device(*fleet, **measured_us):
        evidence = FleetEvidence(measured={name: WholeTime(us, us, us) for name, us in measured_us.items()})
        suggested = plan(MODEL, *fleet, evidence=evidence, strategy="single").next_measurement
        return suggested and suggested.device

    best, close, far = (device(name, capabilities(x)) for name, x in {"best": 1, "close": 1.3, "far": 90}.items())
    assert next_device(best, far, close, best=REFERENCE_US) == "close"
    assert next_device(best, far, best=REFERENCE_US) is None
    assert next_device(best, far) == "best"
    assert next_device(best, blank("unknown"), best=REFERENCE_US) == "unknown"
