"""Each job can be finished in a browser."""

import io
import itertools
import json
import re

import numpy as np
from playwright.sync_api import expect

from app.schemas.agents import Progress
from app.schemas.measurements import CurvePoint, OperationResult
from tests.support.agents import ManualAgent, relu_graph, timed
from tests.support.documents import capabilities, graph
from tests.support.metered import measure, metered
from tests.support.processes import free_port
from tests.support.reports import REPORTS

FELL_BACK = [
    OperationResult(index=0, name="a", op="CONV_2D", accelerated=True),
    OperationResult(index=1, name="b", op="SOFTMAX", accelerated=False, reason="Beta is not 1"),
]
# Without the halo around the letters.
LETTERS_BOXES = """texts => texts.map(text => {
    const {x, y, width, height} = text.getBBox();
    return {x: x + text.getScreenCTM().e, y, width, height};
})"""

# Of any text against the cards, by WCAG's formula. Text on a ground of its own is left out.
LEAST_CONTRAST = """() => {
    const linear = x => (x /= 255) <= 0.03928 ? x / 12.92 : ((x + 0.055) / 1.055) ** 2.4;
    const light = colour => {
        const [r, g, b] = colour.match(/[0-9.]+/g).map(linear);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const ground = light(getComputedStyle(document.querySelector("header")).backgroundColor);
    const texts = document.querySelectorAll("main :not(svg, svg *, .primary, .key)");
    const colours = new Set([...texts].map(text => getComputedStyle(text).color));
    return Math.min(...[...colours].map(light).map(each => Math.max(each / ground, ground / each)));
}"""


def file(name, content):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": content}


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def unfold(page, card):
    page.locator(f"#{card} > summary").click()


def follow(page, *links):
    for name in links:
        page.get_by_role("link", name=name, exact=True).click()


def main(page):
    return expect(page.get_by_role("main"))


def test_several_models_are_dropped_named_and_removed(screen, lab):
    page = screen
    follow(page, "Models")
    dropped = [file(f"{stem}.json", relu_graph(label=stem)) for stem in ("模型", "网络")]
    page.set_input_files("input[type=file]", [*dropped, file("notes.txt", b"hello")])
    cards = page.locator("form.card")
    expect(cards).to_have_count(3)
    names = [cards.nth(at).get_by_label("Name").input_value() for at in (0, 1)]
    assert names[0] != names[1]
    cards.last.get_by_label("Name").fill("typed")
    press(cards.last, "Store")
    expect(page.get_by_role("alert")).to_contain_text("not an ONNX")
    expect(cards.last.get_by_label("Name")).to_have_value("typed")
    press(cards.last, "Discard")

    press(cards.first, "Store")
    expect(page.locator("#matrix")).to_contain_text(names[0])
    cards.first.get_by_label("Name").fill(names[0])
    expect(cards.first).to_contain_text("it becomes the next version")
    press(cards.first, "Store")
    page.get_by_role("link", name=re.compile(f"{names[0]}, version")).last.click()
    unfold(page, "versions")
    press(page.locator("#versions tbody tr").last, "Remove")
    expect(page.locator("#done")).to_contain_text(re.compile(rf"{names[0]}@\d is removed"))
    page.reload()
    expect(page.locator("#done")).to_be_hidden()
    unfold(page, "versions")
    expect(page.locator("#versions tbody tr")).to_have_count(1)
    press(page, "Remove the model")
    main(page).to_contain_text("Models by devices")
    expect(page.locator("#done")).to_contain_text(f"{names[0]} is removed.")
    assert names[0] not in [model.name for model in lab.client.models()]


def test_a_benchmark_fills_the_table_and_a_cell_opens_its_history(screen, lab, name):
    page = screen
    agent = ManualAgent(lab, name)
    lab.client.add_model(name, relu_graph(label=name))
    page.goto(f"/models?model={name}&q={name}")
    cell = page.locator(f"#row-{name} td")
    expect(cell).to_contain_text("unknown")
    page.get_by_role("button", name="Measure", exact=True).dblclick()
    expect(cell).to_contain_text("queued")
    page.get_by_label(f"Measure {name}").check()
    agent.answer(timed(2000, operations=FELL_BACK, peak_bytes=3_000_000))
    expect(cell).to_have_text("2 ms")
    expect(page.get_by_label(f"Measure {name}")).to_be_checked()
    expect(page.get_by_label(f"Measure {name}")).to_be_focused()
    assert len(list(lab.client.measurements(model=name))) == 1

    ManualAgent(lab, name, driver="<i>2</i>").answer(timed(9000, operations=FELL_BACK))
    page.get_by_role("link", name="9 ms").click()
    expect(page.locator("#operations")).to_contain_text("Beta is not 1")
    expect(page.get_by_role("img", name="Median")).to_contain_text("driver <i>2</i>")
    follow(page, "Attention")
    press(page.locator("#troubles tr", has_text=name), "Accept")
    expect(page.locator("#troubles tr", has_text=name)).to_have_count(0)
    assert next(lab.client.measurements(model=name)).accepted_by == "admin"


def test_a_sustained_run_is_asked_for_followed_and_cancelled(page, lab, name):
    agent = ManualAgent(lab, name)
    lab.client.add_model(name, relu_graph(label=name))
    page.goto(f"/models?model={name}")
    follow(page, "Energy")
    page.get_by_label("Search").fill(name)
    press(page, "Filter")
    page.wait_for_url(re.compile(f"q={name}"))
    expect(page.get_by_label("Seconds sustained")).to_be_hidden()
    page.get_by_label("Scenario").select_option("sustained")
    expect(page.get_by_label("Frames a second")).to_be_hidden()
    page.get_by_label("Seconds sustained").fill("120")
    press(page, "Measure")
    cell = page.locator(f"#row-{name} td")
    expect(cell).to_contain_text("queued")
    assignment = agent.take()
    assert (assignment.task.scenario, assignment.task.seconds) == ("sustained", 120)
    agent.source.still_wanted(assignment, Progress(30, 120))
    expect(page.locator("#progress")).to_contain_text("25%")
    hot = metered(2000, 3)
    agent.source.report(assignment, hot.model_copy(update={"metrics": {**hot.metrics, "sustainedUs": 2000}}))
    expect(cell).to_contain_text("6 mJ")

    page.get_by_label("Scenario").select_option("paced")
    press(page, "Measure")
    cell.get_by_role("link", name="queued").click()
    page.locator("tr", has_text="paced at 30").get_by_role("link").click()
    main(page).to_contain_text(f"It waits for {name} to finish its earlier work")
    assignment = agent.take()
    press(page, "Cancel the benchmark")
    expect(page.get_by_role("heading", level=1)).to_contain_text("cancelled")
    assert not agent.source.still_wanted(assignment, None)


def test_a_plots_labels_can_be_read_at_any_width(page, lab, name):
    lab.client.add_model(name, relu_graph(label=name))
    rng = np.random.default_rng(0)
    for number, us in enumerate((10 ** rng.uniform(2, 5, 20)).tolist()):
        measure(lab, name, ManualAgent(lab, f"b{number}-{name[:6]}"), metered(us, rng.uniform(1, 3) * 1e5 / us**1.5))
    page.goto(f"/models/{name}")
    for width in (360, 1000, 2560):
        page.set_viewport_size({"width": width, "height": 700})
        boxes = page.locator(".plot .chart > text:visible").evaluate_all(LETTERS_BOXES)
        assert page.locator(".plot .named:visible").count() >= 3
        assert all(box["height"] >= 10 and 0 <= box["x"] <= width - box["width"] for box in boxes)
        for one, other in itertools.combinations(sorted(boxes, key=lambda box: box["x"]), 2):
            assert one["x"] + one["width"] <= other["x"] or abs(one["y"] - other["y"]) > 0.8 * one["height"]


def test_a_model_with_open_sizes_is_placed_and_run_on_an_uploaded_input(screen, lab, name):
    page = screen
    lab.client.add_model(name, json.dumps(graph("y=Relu(x)", shape=[None, None])))
    page.goto(f"/models/{name}")
    page.get_by_label("Allow float16").check()
    page.get_by_label("Prefer").select_option("LOW_POWER")
    press(page, "Show the best plan")
    expect(page.get_by_role("alert")).to_contain_text("Give every size of 'x'")
    page.get_by_label("Size of x").fill("1, 12")
    press(page, "Show the best plan")
    expect(page.locator("#asked")).to_contain_text("float32 [1, 12]")
    expect(page.get_by_label("Allow float16")).to_be_checked()
    expect(page.get_by_role("heading", level=1)).to_contain_text("energy")

    expect(page.get_by_role("button", name="Run", exact=True)).to_be_in_viewport()

    scores = io.BytesIO()
    np.save(scores, np.float64([[0] * 10 + [7, 1]]))
    page.get_by_label("File for x").set_input_files(file("photo.jpg", b"JFIF"))
    press(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text("is no tensor")
    page.get_by_label("File for x").set_input_files(file("x.npy", scores.getvalue()))
    page.get_by_role("button", name="Run", exact=True).dblclick()
    expect(page.locator("#outputs li").first).to_have_text("7 at [0, 10]")
    main(page).not_to_contain_text("Random inputs")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download .npz").click()
    assert np.load(download.value.path())["y"].argmax() == 10
    (run,) = lab.client.runs(model=name)
    assert [x["id"] for x in lab.http.get("/v1/placements", params={"model": name}).json()["items"]] == [run.placement]


def test_a_report_shows_the_name_that_it_will_be_stored_under(page, lab):
    page.goto("/import")
    for expected in ("a new device", "updates that device, now on bench"):
        page.set_input_files("input[type=file]", file("r.txt", REPORTS["clinfo"].encode()))
        card = page.locator("form.card").last
        expect(card).to_contain_text("HOST-kite-9")
        card.get_by_label("Host").fill("bench")
        expect(card).to_contain_text("bench-kite-9")
        card.get_by_label("Name").fill("bad name")
        expect(page.get_by_role("alert")).to_be_visible()
        card.get_by_label("Name").fill("chosen")
        expect(card.get_by_role("rowheader")).to_contain_text(re.compile(rf"chosen\s+{expected}"))
        press(card, "Store")
        expect(card.get_by_role("link", name="chosen")).to_be_visible()
    assert [device.name for device in lab.client.devices() if device.host == "bench"] == ["chosen"]


def test_a_report_never_overwrites_a_device_that_its_card_called_new(page, lab, name):
    page.goto("/import")
    page.set_input_files("input[type=file]", [file(f"{x}.txt", REPORTS["clinfo"].encode()) for x in "abc"])
    cards = page.locator("form.card")
    expect(cards).to_have_count(3)
    for card, device in zip(cards.all(), (name, name, f"{name}-late"), strict=True):
        card.get_by_label("Name").fill(device)
        expect(card).to_contain_text("a new device")
    press(cards.first, "Store")
    expect(cards.nth(1)).to_contain_text("updates that device")
    expect(cards.last).to_contain_text("a new device")

    page.wait_for_load_state("networkidle")
    lab.add(f"{name}-late", capabilities())
    press(cards.last, "Store")
    expect(page.get_by_role("alert")).to_contain_text("Nothing was stored")
    expect(cards.last).to_contain_text("updates that device")
    assert lab.client.device(f"{name}-late").revision == 1
    press(cards.last, "Store")
    expect(cards.last.get_by_role("link", name=f"{name}-late")).to_be_visible()


def test_a_double_click_accepts_one_regression_and_that_can_be_undone(screen, lab, name):
    def open_ones():
        return len(list(lab.client.measurements(model=name, open=True)))

    lab.client.add_model(name, relu_graph(label=name))
    for agent in [ManualAgent(lab, f"{name}-{letter}") for letter in "abc"]:
        for us in (100, 900):
            measure(lab, name, agent, timed(us))
    screen.goto(f"/?model={name}")
    rows = screen.locator("#troubles tr")
    accept = rows.first.get_by_role("button", name="Accept")
    accept.scroll_into_view_if_needed()
    box = accept.bounding_box()
    screen.mouse.click(box["x"] + 9, box["y"] + 9)
    expect(rows).to_have_count(2)
    screen.mouse.down(click_count=2)
    screen.mouse.up(click_count=2)
    screen.wait_for_timeout(300)
    assert open_ones() == 2
    press(screen.locator("#done"), "Undo")
    expect(rows).to_have_count(3)
    assert open_ones() == 3


def test_measure_goes_by_a_filter_that_is_typed_and_not_yet_applied(screen, lab, name):
    for letter in "ab":
        lab.client.add_model(f"{name}-{letter}", relu_graph(label=name + letter))
        ManualAgent(lab, f"{name}-{letter}")
    screen.goto(f"/models?model={name}&q={name}")
    screen.get_by_label("Models", exact=True).fill(f"{name}-b")
    screen.get_by_label("Search").fill(f"{name}-a")
    press(screen, "Measure")
    expect(screen.locator("#progress")).to_contain_text("0 of 1 measurement")
    expect(screen.locator(f"#row-{name}-b td")).to_contain_text("queued")
    assert [x.model for x in lab.client.measurements(device=f"{name}-a")] == [f"{name}-b"]


def test_devices_are_found_by_a_label_ticked_across_pages_and_compared(screen, lab, name):
    label = f"""{name} 14, "Pro" or 'not'"""
    common = {"type": "GPU", "labels": {"os": label}, "capabilities": capabilities()}
    lab.client.register_many({"name": f"{name}-{number}", **common} for number in range(52))
    screen.goto(f"/devices/{name}-0")
    follow(screen, f"os={label}")
    expect(screen.get_by_role("heading", level=1)).to_contain_text("52 devices")
    for number in (1, 2):
        screen.get_by_label(f"Compare {name}-{number}", exact=True).check()
    follow(screen, "Next devices")
    screen.get_by_label(f"Compare {name}-51").check()
    screen.get_by_label(f"Compare {name}-2").uncheck()
    press(screen, "Compare ticked")
    expect(screen.get_by_label("Devices or revisions")).to_have_value(f"{name}-1 {name}-51")
    for number in range(52):
        lab.client.remove_device(f"{name}-{number}")


def test_any_hosts_plan_is_opened_and_run(screen, lab, name):
    lab.client.add_model(name, json.dumps(graph(f"{name}=Relu(x)", shape=[64, 64])))
    for letter, ratio in (("a", 1e-4), ("b", 2e-4)):
        lab.add(f"{name}-{letter}", capabilities(ratio, ops="Relu"), host=f"{name}-{letter}")
    screen.goto(f"/models/{name}")
    unfold(screen, "hosts")
    press(screen.locator("#hosts tr", has_text=f"{name}-b"), "Open this plan")
    expect(screen.get_by_role("heading", level=1)).to_contain_text(f"{name}@1 on {name}-b")
    press(screen, "Run")
    main(screen).to_contain_text("Random inputs. x had made-up values")
    main(screen).to_contain_text("Emulated")
    main(screen).not_to_contain_text("It took")
    for letter in "ab":
        lab.client.remove_device(f"{name}-{letter}")


def test_a_page_with_focus_in_it_keeps_up_and_keeps_its_place(page, lab, name):
    lab.add(name, capabilities(ops=" ".join(f"vendor.Op{n}" for n in range(12))))
    lab.client.upload(name, capabilities(ops="Relu"))
    lab.client.quarantine(name, "Overheats")
    page.set_viewport_size({"width": 380, "height": 500})
    page.goto(f"/devices/{name}")
    changes = page.locator("#troubles").get_by_text("more changes")
    changes.focus()
    page.keyboard.press("Enter")
    lab.client.quarantine(name, None)
    main(page).not_to_contain_text("Overheats")
    expect(changes).to_be_focused()
    expect(changes).to_be_in_viewport()
    expect(page.locator("#troubles").get_by_text("vendor.Op9 is no longer")).to_be_visible()


def test_an_admin_manages_tokens_and_webhooks(page, lab, name):
    follow(page, "Setup")
    page.get_by_label("Name").fill(name)
    page.get_by_label("Role").select_option("upload")
    press(page, "Make the token")
    secret = page.locator("pre").inner_text()
    headers = {"Authorization": f"Bearer {secret}"}
    assert lab.http.get("/v1/devices", headers=headers).status_code == 200
    page.get_by_role("link", name="Back to the tokens").click()
    press(page.locator(f"#token-{name}"), "Revoke")
    main(page).not_to_contain_text(name)
    assert lab.http.get("/v1/devices", headers=headers).status_code == 401

    page.get_by_role("link", name="Webhooks").click()
    page.get_by_label("Name").fill(name)
    page.get_by_label("URL").fill(f"http://127.0.0.1:{free_port()}/hidden")
    press(page, "Add the webhook")
    main(page).to_contain_text("whsec_")
    page.get_by_role("link", name="Back to the webhooks").click()
    press(page, "Send a test")
    expect(page.locator("#deliveries").get_by_role("button", name="Retry").first).to_be_visible()
    main(page).to_contain_text("waits for its next try")
    main(page).not_to_contain_text("hidden")
    press(page, "Remove")
    main(page).not_to_contain_text(name)


def test_every_page_fits_and_can_be_read_on_a_desk_and_a_phone_light_and_dark(page, lab, name):
    long = name + "x" * 110
    agent = ManualAgent(lab, long, driver="9" * 150)
    lab.client.add_model(long, relu_graph(label=long))
    result = metered(5, 2, operations=FELL_BACK, curve=[CurvePoint(seconds=9, median_us=5, power_w=2)])
    for _ in range(2):
        measurement = measure(lab, long, agent, result, scenario="sustained")
    placement = lab.client.run({"x": [1, 2, 3, 4]}, model=long, devices=["local-0"], profile=True, verify=True)
    paths = ["/", "/fleet", "/runs", "/agents", "/coverage", "/models", "/measurements", "/tokens", "/webhooks"]
    paths += [f"/devices/{long}", "/devices/local-0", f"/models/{long}", f"/measurements/{measurement.id}", "/docs"]
    paths += [f"/placements/{placement.id}", f"/runs/{placement.run.id}", f"/compare?d={long}&d=local-0"]
    paths += [f"/compare/models?a={long}&b={long}", "/coverage/flag?key=half", "/import"]
    paths += ["/models?metric=energyUj", "/models?metric=sustainedUs"]
    for path in paths:
        assert page.goto(path).ok, path
        page.locator("details.card").evaluate_all("cards => cards.forEach(card => card.open = true)")
        for width, scheme in ((360, "light"), (360, "dark"), (1024, "light"), (1280, "dark")):
            page.set_viewport_size({"width": width, "height": 700})
            page.emulate_media(color_scheme=scheme)
            assert page.evaluate("document.documentElement.scrollWidth") <= width, path
            assert page.evaluate(LEAST_CONTRAST) >= 3, (path, scheme)
