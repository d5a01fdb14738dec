"""What needs attention, and what does not."""

import re

from app.schemas.measurements import ErrorCode, Result
from tests.support.agents import ManualAgent, relu_graph, timed
from tests.support.metered import measure
from tests.support.pages import said, submitted

CRASH = Result.failure(ErrorCode.CRASHED, "SIGSEGV at 0x0")
REFUSAL = Result.failure(ErrorCode.REFUSED, "No such kernel")


def counts(server, **chosen):
    """Regressed, failed and over budget."""
    return tuple(map(int, re.search(r"(\d+) regressed (\d+) failed (\d+) over", said(server, "/", **chosen)).groups()))


def board(server, name, letter=""):
    server.client.add_model(name, relu_graph(label=name))
    return ManualAgent(server, name + letter)


def test_counts_follow_the_filter_and_a_devices_count_leads_to_its_own(server, name):
    for letter, results in {
        "a": [timed(100), timed(900)],
        "b": [timed(100), REFUSAL],
        "c": [CRASH],
        "d": [REFUSAL],
    }.items():
        agent = board(server, name, letter)
        for result in results:
            measure(server, name, agent, result)
    assert counts(server, model=name) == (2, 1, 0)
    assert counts(server, q=f"{name}c") == (0, 1, 0)
    assert counts(server, q=name, model="absent") == (0, 0, 0)
    assert "· 1 open regression " in said(server, "/models", model=name, q=f"{name}a")
    assert "regression" not in said(server, "/fleet", q=f"{name}d")
    assert f'href="/?device={name}b"' in server.http.get("/fleet", params={"q": name}).text
    assert counts(server, device=f"{name}b") == (1, 0, 0)
    assert "It ran before. The runtime does not take this model." in said(server, "/", device=f"{name}b")
    table = server.http.get("/models", params={"model": name, "q": name}).text
    assert re.findall(r'class="figure (\w+)"', table) == ["broken", "broken", "broken", "absent"]


def test_a_failure_stays_until_it_is_repaired_accepted_or_no_longer_served(server, name):
    agent = board(server, name)
    crash = measure(server, name, agent, CRASH)
    for action, failed in (("accept", 0), ("undo-acceptance", 1)):
        submitted(server, f"/measurements/{crash.id}/{action}")
        assert counts(server, model=name) == (0, failed, 0)
    server.client.add_model(name, relu_graph(label="next"))
    assert counts(server, model=name) == (0, 0, 0)
    measure(server, name, agent, CRASH)
    assert counts(server, model=name) == (0, 1, 0)
    later = ManualAgent(server, name, driver="2")
    while assignment := later.take():
        later.source.report(assignment, timed(100))
    assert counts(server, model=name) == (0, 0, 0)


def test_only_a_result_with_budgets_takes_back_a_missed_one(server, name):
    agent = board(server, name)
    for budgets, over in ((["medianUs<=50"], 1), ([], 1), (["medianUs<=60"], 1), (["medianUs<=500"], 0)):
        measure(server, name, agent, timed(100), budgets=budgets)
        assert counts(server, model=name) == (0, 0, over)


def test_undoing_an_acceptance_puts_the_baseline_and_its_pin_back(server, name):
    agent = board(server, name)
    good, slow = (measure(server, name, agent, timed(us)).id for us in (100, 900))
    server.client.pin_measurement(good)
    for _ in range(2):
        server.client.accept_measurement(slow)
    server.client.undo_measurement_acceptance(slow)
    assert [(x.pinned, x.open) for x in map(server.client.measurement, (good, slow))] == [(True, False), (False, True)]
    assert server.client.measurement(measure(server, name, agent, timed(900)).id).verdict.compared_with == good


def test_a_drivers_long_name_is_given_whole_below_its_chart(sqlite_server, name):
    driver = "Vendor NPU SDK 2.14.0-rc3+build.8841"
    measure(sqlite_server, name, board(sqlite_server, name), timed(100))
    newest = ManualAgent(sqlite_server, name, driver=driver).answer(timed(100))
    assert re.search(
        f"driver #2, from [-0-9 :]+: {re.escape(driver)}", said(sqlite_server, f"/measurements/{newest.id}")
    )
