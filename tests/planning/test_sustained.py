"""SUSTAINED_SPEED goes by the time of a device that is hot, and says where it has none."""

import pytest

from app.errors import NoDevice
from app.fleet.snapshot import Fleet
from app.planning.evidence import FleetEvidence, WholeTime
from app.planning.learning.history import History, PastTime
from tests.support.documents import capabilities, device, graph, plan

MODEL = graph("t=Relu(x) y=Tanh(t)", shape=[512, 512])
BOARDS = [device(name, capabilities({}), product="Board") for name in ("sprinter", "steady")]
BURSTS = {"sprinter": WholeTime(1000, 900, 1100), "steady": WholeTime(2000, 1900, 2100)}
BOTH_HOT = {"sprinter": 3000, "steady": 2000}


def sustained(fleet=BOARDS, devices=None, deadline_us=None, **observed):
    evidence = FleetEvidence(**{"measured": BURSTS} | observed)
    options = {"devices": devices, "deadlineUs": deadline_us}
    return plan(MODEL, *fleet, evidence=evidence, preference="SUSTAINED_SPEED", **options)


def slowed(fleet, name, slowdown):
    return History([PastTime(name, "other", 500, None, None, slowdown=slowdown)], Fleet.of(*fleet))


def test_a_burst_alone_is_not_passed_off_as_sustained():
    found = sustained(sustained_us={"steady": 2000})
    assert [(x.device, x.sustained) for x in found.candidates] == [("sprinter", False), ("steady", True)]
    assert "No sustained time was measured on sprinter" in found.notes[0]
    assert (found.next_measurement.device, found.next_measurement.sustained) == ("sprinter", True)


@pytest.mark.parametrize(("slowdown", "expected_us"), [(3, 3000), (0.9, 1000)])
def test_a_device_slows_as_it_did_on_other_models(slowdown, expected_us):
    found = sustained(devices=["sprinter"], history=slowed(BOARDS, "sprinter", slowdown))
    assert (found.estimated_us, found.evidence, found.source) == (pytest.approx(expected_us), "fitted", "estimated")
    assert found.range_us[0] < 0.9 * expected_us < 1.1 * expected_us < found.range_us[1]
    assert (found.checked, "slowed on other models" in found.notes[0]) == (True, True)


def test_a_documents_time_slows_too():
    fleet = [device("probed", capabilities(1))]
    found = sustained(fleet, measured={}, history=slowed(fleet, "probed", 2))
    assert (found.estimated_us, found.evidence) == (pytest.approx(2 * plan(MODEL, *fleet).estimated_us), "fitted")


def test_a_pipeline_does_not_escape_a_sustained_time():
    fleet = [device("gpu", capabilities(0.1)), device("cpu", capabilities(1), "CPU")]
    us = plan(MODEL, fleet[0]).estimated_us
    assert sustained(fleet, measured={"gpu": WholeTime(us, us, us)}, sustained_us={"gpu": 100 * us}).shares == {
        "cpu": 1
    }


def test_a_missed_deadline_names_the_best_sustained_time():
    with pytest.raises(NoDevice, match=r"The best is 2 ms \(measured\), on steady"):
        sustained(sustained_us=BOTH_HOT, deadline_us=1500)


def test_an_idle_twin_that_throttles_does_not_stand_in():
    assert sustained(sustained_us=BOTH_HOT, live={"steady": 2, "sprinter": 0}).device == "steady"
