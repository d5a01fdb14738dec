"""A model's history and the lab's report, through the API, the dashboard and the command line."""

import json
import re
from datetime import UTC, datetime

import pytest

from app.errors import NotFound
from app.schemas.measurements import ErrorCode, Result
from tests.support.agents import ManualAgent, relu_graph, timed
from tests.support.compiled import compiled
from tests.support.documents import graph
from tests.support.pages import csv_rows, said, text_of

OFFER = {"threads": ["1", "4"]}


class Lab:
    """One model on one device, which both have the test's name."""

    def __init__(self, server, name):
        self.server, self.client, self.name = server, server.client, name
        self.commits = 0
        self.store_version()
        self.attach("1")

    def attach(self, driver):
        self.agent = ManualAgent(self.server, self.name, driver, variants=OFFER)

    def store_version(self):
        self.client.add_model(self.name, relu_graph((None, 4), f"{self.name}-{self.commits}"))

    def measure(self, *results, **request):
        """Each at a new commit. Returns the last one's id."""
        for result in results:
            self.commits += 1
            checkout = {"commit": f"c{self.commits}", "commit_url": f"https://git.example/c{self.commits}"}
            started = self.client.start_benchmark([self.name], devices=[self.name], **checkout | request)
            self.agent.answer(result if isinstance(result, Result) else timed(result))
        return started.measurements[0].id

    def medians(self, **narrowed):
        return [x for x in self.client.history(self.name, self.name, **narrowed).changes if x.metric == "medianUs"]

    def page(self, **query):
        return self.server.http.get("/v1/report.html", params={"model": self.name, **query})


def test_each_step_names_its_cause(server, name):
    lab = Lab(server, name)
    lab.measure(1000, 1001, 999)
    lab.store_version()
    lab.measure(Result.failure(ErrorCode.CRASHED, "No."), 1400, 1401, 1399)
    lab.attach("2")
    lab.agent.answer(timed(1540))
    lab.measure(1541, 1539)
    lab.client.set_variant(name, name, {"threads": "4"})
    lab.measure(700, 701, 699)
    last = lab.measure(800, 801, 799, branch="main")

    found = [(x.cause, x.before, x.after, x.commit, x.driver_version) for x in lab.medians()]
    assert found == [
        ("model", 1000, 1400, "c4", "1"),
        ("driver", 1400, 1540, None, "2"),
        ("variant", 1540, 700, "c10", "2"),
        ("unexplained", 700, 800, "c13", "2"),
    ]
    page = server.http.get(f"/measurements/{last}")
    assert "Median 1 ms → 1.4 ms +40.0% model version 2, commit c4" in text_of(page)
    assert "Commit c15 Branch main" in text_of(page)
    assert re.search(r'<a class="linked" href="https://git.example/c4"[^>]*><text[^>]*>\+40.0% model c4', page.text)


def test_other_variants_and_drafts_are_no_part_of_a_history(server, name):
    lab = Lab(server, name)
    lab.measure(1000, 1001, 999)
    one_off = lab.measure(300, 301, variant={"threads": "4"})
    lab.measure(1000)
    draft = lab.client.add_draft(relu_graph((None, 4), "draft"), name)
    lab.client.start_benchmark([], drafts=[draft.id], devices=[name])
    lab.agent.answer(timed(5000))

    history = lab.client.history(name, name)
    assert [x.metrics["medianUs"] for x in history.series[0].results] == [1000, 1001, 999, 1000]
    assert history.changes == []
    assert "All 2" in said(server, f"/measurements/{one_off}")


def test_each_shape_has_its_own_history(process_server, name):
    lab = Lab(process_server, name)
    lab.measure(100, 100, 100, 200, 200, 200)
    lab.measure(800, 800, shapes={"x": [8, 4]})
    for shapes, count in ((None, 1), ({"x": [1, 4]}, 1), ({"renamed": [1, 4]}, 1), ({"x": [8, 4]}, 0)):
        assert len(lab.medians(shapes=shapes)) == count
    with pytest.raises(NotFound, match="results at: x=8,4; x=1,4"):
        lab.medians(scenario="paced")

    printed = process_server.cli("history", name, "-d", name).stdout
    assert re.search(
        r"x=8,4.*No lasting step.*x=1,4.*▁▁▁███.*commit c4: unexplained.*Median +100 µs +200 µs", printed, re.S
    )
    as_json = json.loads(process_server.cli("history", name, "-d", name, "--shape", "x=1,4", "--json").stdout)
    assert {"metric": "medianUs", "before": 100, "after": 200, "driverVersion": "1"}.items() <= as_json["changes"][
        0
    ].items()


def test_the_time_of_an_npus_part_is_in_the_history_and_the_tables(sqlite_server, name):
    model = graph(f"{name}=Relu(x) y=Tanh({name})", shape=[8, 8])
    sqlite_server.client.add_model(name, json.dumps(model).encode())
    agent = ManualAgent(sqlite_server, name, formats=["json"])
    started = sqlite_server.client.start_benchmark([name], devices=[name])
    agent.answer(compiled(model, left="y", us=25))
    ManualAgent(sqlite_server, name, "2", formats=["json"]).answer(compiled(model, left="y", us=30))

    step = "NPU part est. 25 µs → est. 30 µs +20.0% driver 2"
    assert step in said(sqlite_server, f"/measurements/{started.measurements[0].id}")
    assert step in said(sqlite_server, "/v1/report.html", model=name)
    (cell,) = csv_rows(sqlite_server, "/models.csv", model=name, q=name)
    assert (cell["time_us"], float(cell["accelerator_us"])) == ("", 30)


def test_the_report_has_problems_first_and_needs_no_server(server, name):
    lab = Lab(server, name)
    lab.measure(1000, 1001, 999)
    lab.attach("<script>")
    lab.agent.answer(timed(2000))
    lab.measure(2000, budgets=["medianUs<=1.5ms"])
    lab.measure(2000)

    page = lab.page()
    in_order = (
        r" regression .* over budget .*Median: 2 ms, and may be at most 1.5 ms.*\+100.0%.* driver <script> .*Where each"
    )
    assert re.search(in_order, text_of(page))
    assert "<svg" in page.text and not re.search(r"<script|<link|<img|url\(|@import", page.text)
    assert all(link.startswith(("#", "https://git.example/")) for link in re.findall('href="([^"]*)', page.text))

    from_now = text_of(lab.page(since=datetime.now(UTC).isoformat()))
    assert "over budget" in from_now and "No lasting step" in from_now
    assert "0 problems" in text_of(lab.page(selector=f"lab={name}"))
    assert lab.page(selector="=").status_code == 422
    assert server.http.get("/v1/report.html", headers={"Authorization": ""}).status_code == 401


def test_the_csv_has_a_row_for_each_result_and_metric(server, name):
    lab = Lab(server, name)
    first = lab.measure(1000, branch="=1+1")
    between = datetime.now(UTC).isoformat()
    second = lab.measure(1010)

    rows = csv_rows(server, "/v1/results.csv", model=name)
    expected = {(id, *metric) for id in (first, second) for metric in lab.client.measurement(id).metrics.items()}
    assert sorted((row["id"], row["metric"], float(row["value"])) for row in rows) == sorted(expected)
    assert [rows[0][key] for key in ("branch", "unit", "source")] == ["'=1+1", "µs", "measured"]
    assert {row["id"] for row in csv_rows(server, "/v1/results.csv", model=name, since=between)} == {second}
    assert csv_rows(server, "/v1/results.csv", model=name, selector=f"lab={name}") == []


def test_a_refused_report_leaves_the_last_one(process_server, name, tmp_path):
    Lab(process_server, name).measure(1000)
    file = tmp_path / "lab.html"
    assert process_server.cli("report", "-o", file, "-m", name, "--since", "7d").returncode == 0
    refused = process_server.cli("report", "-o", file, "-m", f"{name}x")
    assert (refused.returncode, name in file.read_text()) == (2, True)
    assert "Did you mean" in refused.stderr
