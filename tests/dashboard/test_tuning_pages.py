"""Tuning, from the form to the variant in use."""

import re

import pytest
from playwright.sync_api import expect

from app.schemas.accuracy import ReferenceComparison
from app.schemas.measurements import ErrorCode, Result
from tests.dashboard.test_jobs import press, unfold
from tests.support.agents import ManualAgent, relu_graph, timed
from tests.support.pages import said, submitted, text_of

TIMES = "\N{MULTIPLICATION SIGN}"
OFFER = {"threads": ["1", "2", "4"], "mode": ["plain", "<b>wrong</b>", "crash"]}


def result_of(variant):
    if variant["mode"] == "crash":
        return Result.failure(ErrorCode.CRASHED, "Bus <i>error</i>")
    threads = int(variant["threads"])
    accuracy = ReferenceComparison(reference="cpu", passed=variant["mode"] == "plain")
    return timed(8000 / threads, accuracy=accuracy, peak_bytes=threads * 10**6, recipe=[f"use(<{threads}>)"])


def answer_all(agent):
    while assignment := agent.take():
        agent.source.report(assignment, result_of(assignment.task.variant))


def board(server, name):
    server.client.add_model(name, relu_graph(label=name))
    return ManualAgent(server, name, variants=OFFER)


def test_a_model_is_tuned_and_its_variant_is_seen_changed_and_cleared(page, lab, name):
    agent = board(lab, name)
    page.goto(f"/devices/{name}")
    unfold(page, "variants")
    form = page.locator("#tune")
    form.get_by_label("Model").select_option(name)
    form.get_by_label("Budgets").fill("peakBytes<2")
    press(form, "Tune")
    expect(page.get_by_role("alert")).to_contain_text("is no budget")
    form.get_by_label("Budgets").fill("peakBytes<=3MB, medianUs<=1s")
    press(form, "Tune")
    expect(page.locator("#progress")).to_contain_text("0 of 1 search ended")
    answer_all(agent)
    expect(page.get_by_role("heading", level=2)).to_contain_text(f"2.00{TIMES} as good")
    rows = page.locator(".bars tbody tr")
    expect(page.locator("tr.winner")).to_contain_text(re.compile(r"threads=2.*winner\s+4 ms\s+in use", re.DOTALL))
    expect(page.locator("tr.default")).to_contain_text("8 ms")
    expect(rows.first).to_contain_text("misses peakBytes<=3MB")
    expect(rows.filter(has_text="<b>wrong</b>").first).to_contain_text("outputs differ")
    expect(rows.filter(has_text="crash").first).to_contain_text("The runtime crashed.")
    expect(page.locator("pre")).to_have_text("use(<2>)")
    tuning_url = page.url

    page.set_viewport_size({"width": 360, "height": 700})
    winner, default = (page.locator(f"tr.{x} rect:not(.track)").bounding_box()["width"] for x in ("winner", "default"))
    assert (default > 200, winner) == (True, pytest.approx(default / 2, rel=0.02))
    for path in (f"/devices/{name}", f"/models/{name}", "/tunings"):
        page.goto(path)
        expect(page.locator(f'[id="choice-{name}@{name}"]')).to_contain_text(re.compile(r"threads=2.*2\.00", re.DOTALL))
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path

    page.goto(tuning_url)
    rows.first.get_by_role("link").click()
    expect(page.locator("#variant")).to_contain_text("In use instead: threads=2")
    press(page, "Use this variant")
    expect(page.locator("#variant")).to_contain_text("It is in use")
    assert [x.variant["threads"] for x in lab.client.variants(model=name)] == ["4"]
    press(page, "Go back to the defaults")
    expect(page.locator("#variant")).to_contain_text("In use instead: defaults")

    page.goto(f"/devices/{name}")
    unfold(page, "variants")
    form = page.locator("#set-variant")
    form.get_by_label("Model").select_option(name)
    form.get_by_label("threads").select_option("2")
    press(form, "Use this variant")
    expect(page.locator("#variants table")).to_contain_text("set by admin")
    page.goto(f"/models/{name}")
    unfold(page, "variants")
    press(page.locator("#variants"), "Clear")
    expect(page.locator("#variants")).to_contain_text("every device uses its defaults")

    press(page, "Tune on every device")
    press(page, "Cancel the tuning")
    expect(page.locator("#progress")).to_contain_text("Tuning cancelled")
    assert agent.take() is None


def test_the_fleets_gain_counts_only_variants_that_were_tuned_and_are_in_use(lab, name):
    for choice in lab.client.variants():
        lab.client.clear_variant(choice.model, choice.device)
    assert "Every device uses its defaults" in said(lab, "/tunings")
    for suffix, budgets in (("a", ""), ("b", "peakBytes<=3MB"), ("withdrawn", ""), ("set", "")):
        agent = board(lab, f"{name}-{suffix}")
        submitted(lab, "/tunings", model=agent.name, device=agent.name, budgets=budgets)
        answer_all(agent)
    lab.client.set_variant(agent.name, agent.name, {"threads": "2"})
    ManualAgent(lab, f"{name}-withdrawn")
    page = said(lab, "/tunings")
    assert f"Median 2 2.83{TIMES} 4.00{TIMES}" in page
    assert "no longer offered, so the defaults are used not known" in page


def test_forms_refuse_bad_input_and_pages_outlast_their_model_and_device(sqlite_server, name):
    server = sqlite_server
    agent = board(server, name)
    for path, fields, words in (
        ("/tunings", {"minutes": "soon"}, "'minutes' takes a number"),
        ("/tunings", {"minutes": "nan"}, "limitSeconds"),
        ("/tunings", {"metric": "speed"}, "no metric 'speed'"),
        (f"/devices/{name}/variants/set", {"setting_run": "true"}, "no setting 'run'"),
    ):
        refusal = server.http.post(path, data={"model": name, "device": name, **fields})
        assert (refusal.status_code, words in text_of(refusal)) == (422, True), text_of(refusal)
    here = submitted(server, "/tunings", model=name, device=name, minutes="5")
    answer_all(agent)
    reader = {"Authorization": f"Bearer {server.token('read')}"}
    trial = f"/measurements/{next(server.client.measurements(model=name)).id}"
    for path in (here, trial, "/tunings", f"/models/{name}", f"/devices/{name}"):
        assert not re.search(r'action="[^"]*(tunings|variants)', server.http.get(path, headers=reader).text), path
    assert server.http.post(f"/devices/{name}/variants/clear", data={"model": name}, headers=reader).status_code == 403
    for remove in (server.client.remove_device, server.client.remove_model):
        remove(name)
        assert "★ winner" in said(server, here)
        assert "use(<4>)" in said(server, trial)


def test_a_large_tuning_shows_a_stretch_of_its_searches_and_counts_them_all(lab, name):
    agent = board(lab, name)
    models = [f"{name}-{number:02}" for number in range(12)]
    for model in models:
        lab.client.add_model(model, relu_graph(label=model))
    path = f"/tunings/{lab.client.start_tuning(models, devices=[name]).id}"
    assert "0 of 12 searches ended" in text_of(lab.http.get(path))
    answer_all(agent)
    for start, shown in ((0, models[:10]), (10, models[10:]), (99, models[10:])):
        answer = lab.http.get(path, params={"searches": start})
        assert re.findall('id="search-(.*)@', answer.text) == shown
        assert "12 of 12 searches ended" in text_of(answer)
