"""Energy, scenarios and curves on the pages."""

import html
import json
import re

import pytest

from app.schemas.measurements import CurvePoint, ErrorCode, MeterInfo, Result
from app.services.placements.planner import Planner
from tests.support.agents import ManualAgent, relu_graph, timed
from tests.support.documents import capabilities, graph
from tests.support.metered import measure, metered
from tests.support.pages import csv_rows, said, submitted, text_of

CHARGING = MeterInfo(name="battery", covers="the phone", problem="It is <b>charging</b>.")


def agents_of(server, name, *devices):
    server.client.add_model(name, relu_graph(label=name))
    return [ManualAgent(server, f"{name}-{device}") for device in devices]


def table(server, name, metric):
    """What each cell of the model's row says, with what it tells on request, in the order of the devices' names."""
    page = server.http.get("/models", params={"model": name, "q": name, "metric": metric}).text
    cells = (re.sub(r' title="([^"]*)">(.*?)</a>', r">\2 \1", x) for x in re.findall(r"<td.*?</td>", page, re.DOTALL))
    return [" ".join(html.unescape(re.sub(r"<[^>]+>", " ", cell)).split()) for cell in cells]


def plots(server, path):
    """By each plot's title, the titles of its dots."""
    found = re.findall(r"<figcaption>(.*?)</figcaption>(.*?)</figure>", server.http.get(path).text, re.DOTALL)
    return {title: list(map(html.unescape, re.findall(r"<title>(.*?)</title>", body))) for title, body in found}


def test_the_table_shows_each_metric_from_the_measurement_that_has_it(server, name):
    quick, thrifty, charging, refusing = agents_of(server, name, *"abcd")
    measure(server, name, quick, metered(100, 50))
    measure(server, name, quick, timed(100, peak_bytes=9_000_000))
    hot = timed(150, metrics={"sustainedUs": 180, "throttleSeconds": 40})
    measure(server, name, quick, hot, scenario="sustained")
    measure(server, name, thrifty, metered(400, 2, peak_bytes=0))
    measure(server, name, thrifty, metered(500, 70), scenario="paced", rate=30)
    measure(server, name, charging, timed(300, meter=CHARGING))
    measure(server, name, refusing, Result.failure(ErrorCode.REFUSED, "No such kernel"))

    def starts(metric, *expected):
        cells = table(server, name, metric)
        assert all(cell.startswith(start) for cell, start in zip(cells, expected, strict=True)), cells
        return cells

    starts("medianUs", "★ 100 µs measured", "400 µs", "300 µs", "refused")
    starts("peakBytes", "9 MB", "★ 0 B", "not measured", "refused")
    starts("sustainedUs", "180 µs measured, throttled after 40 s", "not measured", "not measured", "refused")
    cells = starts("energyUj", "5 mJ", "★ 800 µJ measured, at 2 W, by rail: the board", "", "refused")
    assert CHARGING.problem in cells[2]
    assert "★" not in cells[2]
    assert "medianUs, energyUj" in said(server, "/models", 422, metric="joules")

    rows = csv_rows(server, "/models.csv", model=name, q=name)
    keys = "time_us", "energy_uj", "energy_evidence", "power_w", "idle_w", "meter", "meter_covers", "sustained_us"
    assert [rows[0][key] for key in keys] == ["100.0", "5000", "measured", "50", "12.5", "rail", "the board", "180"]
    assert [rows[1][key] for key in ("energy_uj", "sustained_us", "scenario")] == ["800", "", "burst"]
    assert {rows[3][key] for key in keys} == {""}


def test_figures_at_other_shapes_say_so_and_are_never_best(sqlite_server, name):
    sqlite_server.client.add_model(name, json.dumps(graph(f"{name.replace('-', '')}=Relu(x)", shape=[None, 4])))
    usual, other = (ManualAgent(sqlite_server, f"{name}-{device}") for device in "ab")
    measure(sqlite_server, name, usual, metered(100, 5))
    measure(sqlite_server, name, other, metered(100, 1), shapes={"x": [8, 4]})
    measure(sqlite_server, name, other, timed(900), shapes={"x": [8, 4]}, scenario="sustained")
    assert table(sqlite_server, name, "medianUs")[1].startswith("100 µs*")
    cells = table(sqlite_server, name, "energyUj")
    assert cells[0].startswith("500 µJ")
    assert cells[1].startswith("100 µJ* at x=8,4")
    for query, device in (("", usual), ("?shape_name=x&shape_0=8,4", other)):
        (dots,) = plots(sqlite_server, f"/models/{name}{query}").values()
        assert [dot.partition(":")[0] for dot in dots] == [device.name]


def test_only_devices_that_none_beats_on_both_are_marked(server, name):
    # Microseconds and watts.
    figures = {"quick": (10, 900), "twin": (10, 900), "hungry": (10, 901), "slow": (5000, 1), "late": (10_000, 0.5)}
    *agents, crashed, unmetered = agents_of(server, name, *figures, "crashed", "unmetered")
    measure(server, name, unmetered, timed(1))
    assert "Time against energy" not in said(server, f"/models/{name}")
    for agent, (us, watts) in zip(agents, figures.values(), strict=True):
        measure(server, name, agent, metered(us, watts))
    measure(server, name, crashed, metered(1, 1))
    measure(server, name, crashed, Result.failure(ErrorCode.CRASHED, "Segmentation fault"))
    unbeaten = re.findall(
        rf'"key unbeaten">(\d)</span> <a href="/devices/{name}-(\w+)', server.http.get(f"/models/{name}").text
    )
    assert unbeaten == [("1", "quick"), ("2", "twin"), ("3", "slow")]
    ((title, dots),) = plots(server, f"/models/{name}").items()
    assert title.endswith("Time, logarithmic")
    assert f"{name}-late: 10 ms, 5 mJ by rail, which covers the board" in dots
    assert not any("crashed" in dot for dot in dots)


def test_an_estimate_of_energy_is_marked_and_beats_nothing(sqlite_server, name, monkeypatch):
    counted, estimated = agents_of(sqlite_server, name, *"ab")
    measure(sqlite_server, name, counted, metered(100, 5))
    measure(sqlite_server, name, estimated, timed(10))
    each_alone = Planner.each_alone
    cheap = {"energy_uj": 2, "energy_evidence": "fitted"}
    monkeypatch.setattr(
        Planner, "each_alone", lambda *given: {key: x.model_copy(update=cheap) for key, x in each_alone(*given).items()}
    )
    cells = table(sqlite_server, name, "energyUj")
    assert (cells[0].startswith("500 µJ measured"), cells[1]) == (
        True,
        "est. 2 µJ not measured estimate from its other models",
    )
    row = csv_rows(sqlite_server, "/models.csv", model=name, q=name)[1]
    assert (row["energy_uj"], row["energy_evidence"], row["meter"]) == ("2", "fitted", "")
    page = said(sqlite_server, f"/models/{name}")
    assert f"Meter 1 {counted.name} 100 µs 500 µJ rail: the board 1 other device" in page
    assert f"{estimated.name}: 10 µs, est. 2 µJ" in page


def test_a_measurement_has_its_scenario_its_meter_and_its_curve(sqlite_server, name):
    (agent,) = agents_of(sqlite_server, name, "a")
    curve = [CurvePoint(seconds=1, median_us=100, temperature_c=-5), CurvePoint(seconds=90, median_us=200)]
    hot = timed(150, curve=curve, meter=CHARGING, metrics={"throttleSeconds": 30})
    here = f"/measurements/{measure(sqlite_server, name, agent, hot, scenario='sustained').id}"
    page = said(sqlite_server, here)
    assert f"Scenario sustained Meter battery: the phone No energy {CHARGING.problem}" in page
    assert "throttled after 30 s" in page
    assert plots(sqlite_server, here) == {
        "Time of an inference": ["100 µs after 1 s", "200 µs after 90 s"],
        "Temperature": ["-5 °C after 1 s"],
    }
    paced = measure(sqlite_server, name, agent, timed(100), scenario="paced", rate=29.97)
    assert "paced at 29.97 frames a second Meter none" in said(sqlite_server, f"/measurements/{paced.id}")
    listed = said(sqlite_server, "/measurements", model=name)
    assert re.search(f"{name}@1 paced at 29.97 frames a second .* {name}@1 sustained", listed)


def test_a_history_has_every_metric_of_its_own_series_only(sqlite_server, name):
    (agent,) = agents_of(sqlite_server, name, "a")
    measure(sqlite_server, name, agent, metered(100, 2))
    measure(sqlite_server, name, agent, metered(700, 9), scenario="sustained")
    measure(sqlite_server, name, agent, metered(800, 9), scenario="paced", rate=5)
    measure(sqlite_server, name, agent, timed(101, peak_bytes=2000))
    here = f"/measurements/{measure(sqlite_server, name, agent, metered(100, 4)).id}"

    def figures(path):
        return {title: [dot.partition(",")[0] for dot in dots] for title, dots in plots(sqlite_server, path).items()}

    assert figures(here) == {
        "Median": ["100 µs", "101 µs", "100 µs"],
        "Energy": ["200 µJ", "400 µJ"],
        "Power": ["2 W", "4 W"],
        "Idle power": ["500 mW", "1 W"],
    }
    assert figures(f"{here}?metric=peakBytes") == {"Memory": ["2 kB"]}
    assert sqlite_server.http.get(here).text.count('class="dot worse"') == 1


@pytest.mark.parametrize("extreme", [0, -3, 5e-324, 1e30])
def test_no_figure_that_an_agent_may_send_breaks_a_page(sqlite_server, name, extreme):
    odd, usual = agents_of(sqlite_server, name, "a", "b")
    measure(sqlite_server, name, usual, metered(100, 2))
    curve = [CurvePoint(seconds=abs(extreme), median_us=1, power_w=extreme, temperature_c=extreme)]
    metrics = dict.fromkeys(("energyUj", "powerW", "idleW", "sustainedUs", "throttleSeconds"), extreme)
    for _ in range(2):
        found = measure(sqlite_server, name, odd, timed(5, curve=curve, metrics=metrics), scenario="sustained")
    assert {"Temperature", "Energy"} <= plots(sqlite_server, f"/measurements/{found.id}").keys()
    assert table(sqlite_server, name, "energyUj")[1].count("200 µJ") == 1
    assert f"{usual.name}: 100 µs" in str(plots(sqlite_server, f"/models/{name}"))


def test_a_form_asks_for_the_chosen_scenario_only(sqlite_server, name):
    (agent,) = agents_of(sqlite_server, name, "a")
    form = {"ticked_model": name, "ticked_device": agent.name, "sustained_seconds": 900, "paced_rate": 12.5}
    for scenario, expected in {"burst": (3, None), "sustained": (900, None), "paced": (30, 12.5)}.items():
        submitted(sqlite_server, "/benchmarks", scenario=scenario, **form)
        task = agent.answer(timed(100)).task
        assert (task.scenario, task.seconds, task.rate) == (scenario, *expected)
    for rate, words in {"fast": "'rate' takes a number", "": "go together", "-1": "rate", "nan": "rate"}.items():
        refusal = sqlite_server.http.post("/benchmarks", data=form | {"scenario": "paced", "paced_rate": rate})
        assert (refusal.status_code, words in text_of(refusal)) == (422, True)


def test_energy_that_no_meter_stands_behind_says_so(sqlite_server, name):
    sqlite_server.client.add_model(name, relu_graph(label=name))
    sqlite_server.add(name, capabilities(0.5, ops="Relu"))
    placement = sqlite_server.client.place(model=name, devices=[name], preference="LOW_POWER")
    assert re.search(r"energy est. \S+ \SJ estimate from ratios", said(sqlite_server, f"/placements/{placement.id}"))


def test_power_that_is_only_assumed_gives_no_energy(sqlite_server, name):
    sqlite_server.client.add_model(name, relu_graph(label=name))
    sqlite_server.add(name, capabilities(0.5, ops="Relu", sources={"energy": "estimated"}), host=name)
    placement = sqlite_server.client.place(model=name, devices=[name], preference="LOW_POWER")
    assert (placement.estimated_energy > 0, placement.energy_uj) == (True, None)
    page = said(sqlite_server, f"/placements/{placement.id}")
    assert ("energy unknown" in page, f"{name} {name} unknown" in page) == (True, True)


@pytest.mark.parametrize(("preference", "scenario"), [("SUSTAINED_SPEED", "sustained"), ("LOW_POWER", "burst")])
def test_a_plans_next_measurement_is_started_in_its_scenario(sqlite_server, name, preference, scenario):
    sqlite_server.client.add_model(name, json.dumps(graph(f"{name}=Relu(x)", shape=[None, 4])))
    agent = ManualAgent(sqlite_server, name)
    placement = sqlite_server.client.place(model=name, devices=[name], preference=preference, shapes={"x": [3, 4]})
    advice = re.search('id="advice".*?</section>', sqlite_server.http.get(f"/placements/{placement.id}").text, re.S)[0]
    fields = dict(re.findall(r'name="(\w+)" value="([^"]*)"', advice))
    submitted(sqlite_server, "/benchmarks", scenario=re.search(r'value="(\w+)" selected', advice)[1], **fields)
    task = agent.take().task
    assert (task.scenario, list(task.inputs[0].shape)) == (scenario, [3, 4])
