"""Skipping hosts by their floors must never change an answer, however far a measurement is from its estimate."""

import random

import pytest

from app.fleet.snapshot import Fleet
from app.planning.cost.workload import Workload
from app.planning.eligible import EligibleDevices
from app.planning.evidence import FleetEvidence, WholeTime
from app.planning.place import place
from app.planning.ranking import rank_hosts
from app.schemas.plan_options import PlanOptions, Preference, Strategy
from tests.planning.cases import random_case
from tests.support.documents import capabilities, device, graph, plan, resolved

MODEL = graph("t=Relu(x) y=Tanh(t)", shape=[512, 512])
# By their documents, each is slower than the one before.
ONE_PER_HOST = [device(f"d{n}", capabilities(1 + n), host=f"h{n}") for n in range(5)]


def measured(**times):
    return FleetEvidence(measured={name: WholeTime(us, us, us) for name, us in times.items()})


def pages(workload, devices, options, evidence, size):
    """Every page in turn, each from a ranking of its own."""
    eligible = EligibleDevices(workload, Fleet.of(*devices), options, evidence)
    starts = range(0, len({each.host for each in devices}), size)
    return [entry for start in starts for entry in rank_hosts(eligible, start + size)[0][start:]]


def hosts_by_page(devices, evidence, size, **options):
    return [entry.host for entry in pages(Workload(resolved(MODEL)), devices, PlanOptions(**options), evidence, size)]


@pytest.mark.parametrize("preference", Preference)
@pytest.mark.parametrize("strategy", Strategy)
def test_the_host_with_the_worst_estimate_wins_once_it_is_measured_fastest(strategy, preference):
    options = {"strategy": strategy, "preference": preference}
    answer = plan(MODEL, *ONE_PER_HOST, evidence=measured(d4=1), **options)
    assert (answer.device, answer.estimated_us, answer.source) == ("d4", 1, "measured")
    assert hosts_by_page(ONE_PER_HOST, measured(d4=1), 1, **options) == ["h4", "h0", "h1", "h2", "h3"]


@pytest.mark.parametrize("size", [1, 2, 5])
def test_equal_hosts_are_in_the_order_registered_on_every_page(size):
    devices = ONE_PER_HOST[::-1]
    evidence = measured(d0=7, d1=7, d2=7, d3=7, d4=7)
    assert hosts_by_page(devices, evidence, size) == [each.host for each in devices]


def test_a_measured_device_without_performance_figures_is_ranked_by_its_time():
    devices = [*ONE_PER_HOST, device("blank", capabilities({}), host="new")]
    assert hosts_by_page(devices, measured(blank=1), 1)[0] == "new"


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("figure", ["estimated_us", "estimated_energy"])
@pytest.mark.parametrize("strategy", Strategy)
def test_rankings_and_placements_match_planning_every_host(strategy, figure, seed):
    rng = random.Random(seed)
    model, devices = random_case(rng, operations=4, devices=rng.randint(8, 16), hosts=8)
    workload = Workload(resolved(model))
    # A few values, far below and far above the estimates, so that hosts also tie.
    evidence = measured(**{each.name: rng.choice([3, 20, 150, 5000]) for each in devices if rng.random() < 0.6})
    preference = Preference.LOW_POWER if figure == "estimated_energy" else Preference.FAST_SINGLE_ANSWER
    options = PlanOptions(strategy=strategy, preference=preference, executor=rng.choice(["linear", "parallel"]))

    def best_on(chosen):
        narrowed = options.model_copy(update={"devices": [each.name for each in chosen]})
        return getattr(place(workload.detached(), Fleet.of(*devices), narrowed, evidence), figure)

    by_host = {f"h{n}": best_on(devices[n::8]) for n in range(8)}
    expected = sorted(by_host.items(), key=lambda item: item[1])
    for size in (1, 3, 8):
        ranked = pages(workload.detached(), devices, options, evidence, size)
        assert [(entry.host, getattr(entry, figure)) for entry in ranked] == expected
    assert best_on(devices) == expected[0][1]
