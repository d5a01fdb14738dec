"""Energy and sustained times, from a log or an agent to a placement."""

import pytest

from tests.support.agents import ManualAgent, relu_graph, timed
from tests.support.tool_logs import energy_log


class Lab:
    """Three models, and agents that answer as the test says. Both go by short names."""

    def __init__(self, server, name):
        self.server, self.name, self.agents = server, name, {}
        for size in (300, 400, 500):
            server.client.add_model(f"{name}-{size}", relu_graph((size, size), name))

    def measure(self, device, size, us, options=None, **metrics):
        if device not in self.agents:
            self.agents[device] = ManualAgent(self.server, f"{self.name}-{device}")
        agent = self.agents[device]
        self.server.client.start_benchmark([f"{self.name}-{size}"], devices=[agent.name], **options or {})
        agent.answer(timed(us, metrics=metrics))

    def request(self, size, preference):
        devices = [agent.name for agent in self.agents.values()]
        return {"model": f"{self.name}-{size}", "devices": devices, "preference": preference}

    def place(self, size, preference):
        return self.server.client.place(**self.request(size, preference))

    def printed(self, size, *flags):
        devices = [part for agent in self.agents.values() for part in ("-d", agent.name)]
        return self.server.cli("place", f"{self.name}-{size}", *devices, *flags).stdout


SUSTAINED = {"scenario": "sustained"}
PACED = {"scenario": "paced", "rate": 30}


def test_an_energy_log_is_kept_and_placed_on(server, name, tmp_path):
    server.client.add_model(name, relu_graph(label=name))
    for board, uj, us in (("fast", 900, 1000), ("frugal", 200, 4000)):
        (tmp_path / "results.txt").write_text(energy_log(uj, us))
        assert server.cli("upload", f"{name}-{board}", tmp_path / "results.txt", "--model", name).returncode == 0
    found = server.client.place(model=name, devices=[f"{name}-fast", f"{name}-frugal"], preference="LOW_POWER")
    assert (found.device, found.energy_uj, found.energy_evidence) == (f"{name}-frugal", 200, "measured")


def test_energy_outlasts_a_result_without_it_and_teaches_other_models(server, name):
    lab = Lab(server, name)
    lab.measure("board", 300, 1000, energyUj=2000)
    lab.measure("board", 300, 1100)
    lab.measure("board", 300, 1100, PACED, energyUj=50_000)
    lab.measure("board", 400, 1500)
    own, other, unseen = (lab.place(size, "LOW_POWER") for size in (300, 400, 500))
    assert (own.estimated_us, own.energy_uj, own.energy_evidence) == (1100, 2000, "measured")
    assert (other.energy_uj, other.energy_evidence) == (pytest.approx(3000), "fitted")
    assert (unseen.energy_uj, unseen.evidence) == (pytest.approx(2 * unseen.estimated_us), "fitted")
    ManualAgent(server, f"{name}-board", driver="2")
    assert lab.place(300, "LOW_POWER").energy_evidence == "none"


def test_where_no_energy_is_known_the_quickest_is_chosen(sqlite_server, name):
    lab = Lab(sqlite_server, name)
    lab.agents["quick"] = ManualAgent(sqlite_server, f"{name}-quick", formats=["json"])
    lab.measure("quick", 300, 1)
    found = sqlite_server.client.place(
        model=f"{name}-300", devices=["local-0", f"{name}-quick"], preference="LOW_POWER"
    )
    assert (found.device, found.energy_uj, found.estimated_energy) == (f"{name}-quick", None, None)
    assert any("No plan's energy is known" in note for note in found.notes)


@pytest.mark.parametrize("value", [0, -5])
def test_a_figure_that_is_not_above_zero_is_none(sqlite_server, name, value):
    lab = Lab(sqlite_server, name)
    lab.measure("board", 300, 1000)
    lab.measure("board", 300, 1000, SUSTAINED, energyUj=value, sustainedUs=value)
    found = lab.place(300, "SUSTAINED_SPEED")
    assert (found.estimated_us, found.sustained, found.energy_uj) == (1000, False, None)


def test_each_preference_takes_its_own_scenarios_time(server, name):
    lab = Lab(server, name)
    for board, cool_us, hot_us in (("sprinter", 1000, 3000), ("steady", 2000, 2000)):
        lab.measure(board, 300, cool_us)
        lab.measure(board, 300, 0.9 * hot_us, SUSTAINED, sustainedUs=hot_us)
        lab.measure(board, 300, 7000, PACED)
    fast, hot = lab.place(300, "FAST_SINGLE_ANSWER"), lab.place(300, "SUSTAINED_SPEED")
    assert (fast.device, fast.estimated_us, fast.sustained) == (f"{name}-sprinter", 1000, False)
    assert (hot.device, hot.next_measurement, hot.notes) == (f"{name}-steady", None, [])
    assert [(x.estimated_us, x.evidence) for x in hot.candidates] == [(2000, "measured"), (3000, "measured")]
    ranking = server.client.rank(**lab.request(300, "SUSTAINED_SPEED"))
    assert [x.estimated_us for x in ranking.items] == [2000, 3000]

    # Another model is estimated from the bursts alone, and slowed only where that is asked for.
    scale = (400 / 300) ** 2
    assert lab.place(400, "FAST_SINGLE_ANSWER").estimated_us == pytest.approx(1000 * scale, rel=0.03)
    fitted = lab.place(400, "SUSTAINED_SPEED").candidates
    assert [x.estimated_us for x in fitted] == pytest.approx([2000 * scale, 3000 * scale], rel=0.03)


def test_place_prints_energy_where_it_is_known_or_asked_for(sqlite_server, name):
    lab = Lab(sqlite_server, name)
    lab.measure("plain", 300, 500)
    assert "nergy" not in lab.printed(300)
    assert "500 µs (measured), energy unknown" in lab.printed(300, "--preference", "low_power")
    lab.measure("board", 300, 1000, energyUj=2000)
    # In the table of hosts and in that of devices, and under LOW_POWER in the first line too.
    assert lab.printed(300).count("2 mJ (measured)") == 2
    assert lab.printed(300, "--preference", "LOW_POWER").count("2 mJ (measured)") == 3
    assert "mJ (estimated, fitted)" in lab.printed(400)
    hot = lab.printed(300, "--preference", "SUSTAINED_SPEED")
    assert ("500 µs (measured, burst)" in hot, f"-d {name}-plain --scenario sustained" in hot) == (True, True)
