"""LOW_POWER goes by what meters counted, and never takes an unknown for cheap."""

import itertools
import random

import pytest

from app.capability.document import Capabilities
from app.capability.merge import remeasured
from app.fleet.snapshot import Fleet
from app.planning.advice import advise
from app.planning.cost.checker import InvalidPlan, price
from app.planning.cost.workload import Workload
from app.planning.eligible import EligibleDevices
from app.planning.evidence import FleetEvidence, WholeTime
from app.planning.learning.history import History, PastTime
from app.planning.ranking import rank_hosts
from app.planning.search.ordering import fewest_steps
from app.schemas.plan_options import PlanOptions, Preference, Strategy
from tests.planning.cases import random_case
from tests.support.compiled import compiled
from tests.support.documents import F32, capabilities, device, graph, plan, resolved, tensor

MODEL = graph("t=Relu(x) y=Tanh(t)", shape=[512, 512])
REFERENCE_US = Workload(resolved(MODEL)).total_reference_us
ASSUMED = {"sources": {"energy": "estimated"}}


def blank(name, **fields):
    return device(name, capabilities({}), "CPU", **fields)


def metered(live=None, **figures):
    """Each is (microseconds, microjoules or None)."""
    times = {name: WholeTime(us, us, us) for name, (us, _) in figures.items()}
    return FleetEvidence(live or {}, times, {name: uj for name, (_, uj) in figures.items() if uj})


def drew(name, **watts_by_case):
    return [PastTime(name, case, 1000, None, None, watts) for case, watts in watts_by_case.items()]


def learnt(past, fleet, **measured_us):
    times = {name: WholeTime(us, us, us) for name, us in measured_us.items()}
    return FleetEvidence(measured=times, history=History(past, Fleet.of(*fleet)), case="asked")


def thriftiest(*fleet, model=MODEL, **options):
    return plan(model, *fleet, preference="LOW_POWER", **options)


def ranked(fleet, evidence, count, model=MODEL, **options):
    options = PlanOptions(preference=Preference.LOW_POWER, **options)
    return rank_hosts(EligibleDevices(Workload(resolved(model)), Fleet.of(*fleet), options, evidence), count)[0]


@pytest.mark.parametrize("strategy", Strategy)
@pytest.mark.parametrize("preference", Preference)
def test_each_preference_gives_the_measured_energy_and_one_goes_by_it(preference, strategy):
    evidence = metered(fast=(10, 900), frugal=(80, 200))
    found = plan(MODEL, blank("fast"), blank("frugal"), evidence=evidence, preference=preference, strategy=strategy)
    expected = ("frugal", 200) if preference is Preference.LOW_POWER else ("fast", 900)
    assert (found.device, found.energy_uj, found.energy_evidence) == (*expected, "measured")
    assert {x.device: x.energy_uj for x in found.candidates} == {"fast": 900, "frugal": 200}


@pytest.mark.parametrize(("share", "winner"), [(0.9, "board"), (1.1, "sheet")])
def test_a_documents_energy_and_a_meters_are_on_one_scale(share, winner):
    by_sheet_uj = 2 * 5 * REFERENCE_US
    fleet = device("sheet", capabilities({F32: (1, 2)})), blank("board")
    found = thriftiest(*fleet, evidence=metered(board=(10, share * by_sheet_uj)))
    sheet = next(x for x in found.candidates if x.device == "sheet")
    assert (found.device, sheet.energy_uj, sheet.energy_evidence) == (winner, pytest.approx(by_sheet_uj), "ratios")
    assert found.energy_uj == pytest.approx(5 * found.estimated_energy)


@pytest.mark.parametrize("strategy", Strategy)
@pytest.mark.parametrize("one_host", [True, False])
def test_an_unknown_energy_ranks_after_every_known_one(strategy, one_host):
    documents = {
        "slow-agent": capabilities({}),
        "agent": capabilities({}),
        "probed": capabilities(0.001, **ASSUMED),
        "sheet": capabilities({F32: (1, 1e7)}),
        "hungry": capabilities({}),
    }
    fleet = [device(name, each, host=None if one_host else name) for name, each in documents.items()]
    evidence = metered(**{"slow-agent": (9, None), "agent": (1, None), "hungry": (5000, 1e9)})
    found = thriftiest(*fleet, evidence=evidence, strategy=strategy)
    order = ["hungry", "sheet", "probed", "agent", "slow-agent"]
    assert (found.device, [x.device for x in found.candidates]) == ("hungry", order)
    assert [(x.energy_uj, x.energy_evidence) for x in found.candidates[2:]] == [(None, "none")] * 3
    assert "3 devices is not known" in found.notes[-1]
    for count in range(1, 6) if not one_host else ():
        assert [x.host for x in ranked(fleet, evidence, count, strategy=strategy)] == order[:count]


def test_an_assumed_power_still_orders_the_devices_that_have_nothing_better():
    def fleet(**more):
        return device("npu", capabilities(0.01, ops="Relu", **more)), device("cpu", capabilities(9, **more), "CPU")

    found, by_figures = thriftiest(*fleet(**ASSUMED)), thriftiest(*fleet())
    assert (found.steps, found.estimated_energy) == (by_figures.steps, by_figures.estimated_energy)
    assert (len(found.steps), found.energy_uj, found.energy_evidence) == (2, None, "none")
    assert "No plan's energy is known" in found.notes[-1]


def test_an_assumed_power_stays_one_when_a_worker_keeps_those_rows():
    kept = remeasured(Capabilities.parse(capabilities(**ASSUMED)), Capabilities.parse(capabilities({})))
    assert thriftiest(device("probed", kept.to_json())).energy_evidence == "none"


def test_an_estimate_of_the_users_own_is_a_figure():
    assert thriftiest(device("sheet", capabilities({F32: (1, 3)}, **ASSUMED))).energy_evidence == "ratios"


def test_a_deadline_or_a_pin_can_still_choose_an_unknown():
    fleet = device("probed", capabilities(0.01, **ASSUMED)), blank("board")
    evidence = metered(board=(9000, 5))
    assert thriftiest(*fleet, evidence=evidence, deadlineUs=100).device == "probed"
    assert thriftiest(*fleet, evidence=evidence, pin={"Relu": "probed"}).device == "probed"


@pytest.mark.parametrize("launch_us", [0, 5000])
def test_a_split_does_not_escape_a_bad_energy_by_moving_one_operation(launch_us):
    model = graph(" ".join(f"t{n + 1}=Relu(t{n})" for n in range(10)), shape=[512, 512])
    gpu = device("gpu", capabilities({F32: (0.1, 0.01)}, launchUs=launch_us))
    cpu = device("cpu", capabilities({F32: (1, 50)}), "CPU")
    on_gpu, on_cpu = (thriftiest(each, model=model) for each in (gpu, cpu))
    assert on_gpu.energy_uj < on_cpu.energy_uj
    evidence = metered(gpu=(on_gpu.estimated_us, 2 * on_cpu.energy_uj))
    assert thriftiest(gpu, cpu, model=model, evidence=evidence).shares == {"cpu": 1}
    pins = {f"t{n + 1}": "gpu" for n in range(9)} | {"t10": "cpu"}
    forced = thriftiest(gpu, cpu, model=model, evidence=evidence, pin=pins)
    assert (forced.energy_uj > 0.9 * 2 * on_cpu.energy_uj, forced.energy_evidence) == (True, "ratios")


def test_a_model_that_was_never_metered_takes_the_power_of_those_like_it():
    fleet = [blank("board")]
    past = [PastTime("board", "tiny", 10, None, None, 1), PastTime("board", "large", 1e6, None, None, 8)]
    for us, watts in ((20, 1), (5e5, 8)):
        found = thriftiest(*fleet, evidence=learnt(past, fleet, board=us))
        assert (found.energy_uj, found.energy_evidence) == (pytest.approx(us * watts, rel=0.01), "fitted")
        assert (found.evidence, "The energy is an estimate" in found.notes[0]) == ("measured", True)


def test_a_model_that_is_hungry_on_a_peer_is_so_here():
    fleet = [blank("board"), blank("peer"), blank("unmetered")]
    past = drew("board", a=2, b=3) + drew("peer", a=4, b=6, asked=20)
    found = thriftiest(*fleet, evidence=learnt(past, fleet, board=100, unmetered=1), devices=["board", "unmetered"])
    assert [(x.device, x.energy_uj) for x in found.candidates] == [("board", pytest.approx(1000)), ("unmetered", None)]


def test_a_meter_outranks_an_assumed_power_where_only_the_document_gives_a_time():
    fleet = [device("probed", capabilities(1, launchUs=100, **ASSUMED))]
    found = thriftiest(*fleet, evidence=learnt(drew("probed", other=0.05), fleet))
    assert (found.evidence, found.energy_evidence) == ("ratios", "fitted")
    assert found.energy_uj == found.candidates[0].energy_uj == pytest.approx(0.05 * (REFERENCE_US + 100))


def test_a_split_with_a_compiled_npu_takes_each_devices_power():
    fleet = [device("npu", capabilities({}), "ACCELERATOR"), blank("cpu")]
    history = History(drew("npu", other=0.1), Fleet.of(*fleet))
    on_npu = {"npu": compiled(MODEL, "y", us=100)}
    evidence = FleetEvidence({}, {"cpu": WholeTime(4e4, 4e4, 4e4)}, {"cpu": 8e4}, compiled=on_npu, history=history)
    found = thriftiest(*fleet, evidence=evidence)
    between_us = sum(move.estimated_us for move in found.movements)
    expected_uj = 0.1 * 100 + 2 * found.steps[1].estimated_us + 5 * between_us
    assert (found.energy_uj, found.energy_evidence) == (pytest.approx(expected_uj), "fitted")


def test_with_sizes_open_only_a_measurement_has_energy():
    model = graph("y=Relu(x)", x=tensor(4, None))
    found = thriftiest(
        device("sheet", capabilities(0.01)), blank("board"), model=model, evidence=metered(board=(9, 70))
    )
    assert [(x.device, x.energy_uj) for x in found.candidates] == [("board", 70), ("sheet", None)]


@pytest.mark.parametrize(("idle_uj", "winner"), [(105, "idle"), (300, "busy"), (None, "busy")])
def test_an_idle_twin_stands_in_only_if_it_is_known_to_use_as_little(idle_uj, winner):
    fleet = [device(name, capabilities(0.001, **ASSUMED), product="Board") for name in ("busy", "idle")]
    evidence = metered({"busy": 3, "idle": 0}, busy=(10, 100), idle=(10, idle_uj))
    assert thriftiest(*fleet, evidence=evidence).device == winner


def test_the_next_measurement_is_one_that_could_give_an_energy():
    fleet = [blank("known"), blank("close"), blank("far"), blank("no-meter")]
    history = History(drew("close", other=1.1) + drew("far", other=90), Fleet.of(*fleet))
    times = {each.name: WholeTime(100, 100, 100) for each in fleet}
    evidence = FleetEvidence({}, times, {"known": 100}, history=history)
    assert thriftiest(*fleet, evidence=evidence).next_measurement.device == "close"
    assert thriftiest(*fleet, evidence=evidence, devices=["known", "far", "no-meter"]).next_measurement is None


@pytest.mark.parametrize(("relaxed", "is_advised"), [((2, 0.5), True), ((0.5, 2), False)])
def test_advice_is_what_saves_energy(relaxed, is_advised):
    row = {"relaxedFloat32toFloat16PerformanceTensor": {"execTime": relaxed[0], "powerUsage": relaxed[1]}}
    fleet = [device("gpu", capabilities(1, **row))]
    before = thriftiest(*fleet)
    options = PlanOptions(preference=Preference.LOW_POWER)
    advice = advise(Workload(resolved(MODEL)), Fleet.of(*fleet), options, FleetEvidence(), before)
    assert [x.energy_uj for x in advice] == ([pytest.approx(before.energy_uj / 2)] if is_advised else [])
    assert all("It uses an estimated" in x.detail for x in advice)


@pytest.mark.parametrize("seed", range(12))
def test_no_assignment_uses_less_whatever_the_meters_showed(seed):
    rng = random.Random(seed)
    model, fleet = random_case(rng, operations=4, devices=9, hosts=3)
    watts = {each.name: 10 ** rng.uniform(-2, 2) for each in fleet if rng.random() < 0.7}
    past = [x for name, drawn in watts.items() for x in drew(name, other=drawn)]
    times = {name: WholeTime(*[rng.choice([20, 150, 5000])] * 3) for name in watts if rng.random() < 0.5}
    energies = {name: time.us * watts[name] * rng.uniform(0.5, 2) for name, time in times.items()}
    evidence = FleetEvidence({}, times, energies, history=History(past, Fleet.of(*fleet)))
    options = PlanOptions(preference=Preference.LOW_POWER)
    eligible = EligibleDevices(Workload(resolved(model)), Fleet.of(*fleet), options, evidence)

    def energies_on(host):
        costs = eligible.cost_model(list(range(host, 9, 3)))
        for assignment in itertools.product(range(3), repeat=4):
            try:
                yield price(costs, fewest_steps(costs, list(assignment))).energy
            except InvalidPlan:
                continue

    least = sorted(min(energies_on(host)) for host in range(3))
    assert thriftiest(*fleet, model=model, evidence=evidence).estimated_energy == pytest.approx(least[0])
    for count in (1, 3):
        assert [x.estimated_energy for x in ranked(fleet, evidence, count, model)] == pytest.approx(least[:count])
