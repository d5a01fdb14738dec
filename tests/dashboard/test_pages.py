import csv
import io
import json
import re
import shutil

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from app.api import examples
from tests.support.documents import capabilities
from tests.support.processes import TOKEN, Server, eventually, needs
from tests.support.reports import REPORTS

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("demo"), "demo") as running:
        eventually(lambda: "Muster is ready" in running.log, 120)
        for kind, ratio in (("cpu", 1.6), ("gpu", 0.4), ("npu", None)):
            document = capabilities(ratio) if ratio else {"operandPerformance": []}
            running.add(f"example-phone-{kind}", document, host="example-phone")
        yield running


@pytest.fixture(scope="module")
def browser():
    path = needs(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def page(browser, demo):
    """Signed in as admin. A script error, or anything that the content policy blocks, fails the test."""
    opened, problems = browser.new_page(base_url=demo.url), []
    opened.on("pageerror", problems.append)
    opened.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
    opened.goto("/")
    opened.get_by_label("Token").fill(TOKEN)
    opened.keyboard.press("Enter")
    expect(opened.get_by_role("heading", level=1)).to_contain_text("Fleet")
    yield opened
    opened.close()
    assert problems == []


def test_from_a_dropped_model_to_a_verified_run(page):
    page.get_by_role("link", name="Models").click()
    for content, words in ((b"hello", "not an ONNX"), (json.dumps(examples.GRAPH).encode(), "Hosts")):
        page.set_input_files("input[type=file]", {"name": "my net.json", "mimeType": "text/plain", "buffer": content})
        expect(page.get_by_role("main")).to_contain_text(words)
    page.get_by_role("button", name="Show the best plan").click()
    expect(page.get_by_role("img", name="The operations, marked by device")).to_contain_text("Relu")
    page.get_by_label("Allow float16").check()
    page.get_by_role("button", name="Plan again").click()
    expect(page.get_by_label("Allow float16")).to_be_checked()
    page.get_by_role("button", name="Run with sample inputs").click()
    expect(page.get_by_role("main")).to_contain_text("within tolerance", timeout=20_000)


def test_a_report_is_previewed_before_it_is_stored(page, demo):
    page.goto("/import")
    page.set_input_files(
        "input[type=file]", {"name": "r.txt", "mimeType": "text/plain", "buffer": REPORTS["clinfo"].encode()}
    )
    expect(page.get_by_role("main")).to_contain_text("Kite : 9")
    assert not any("kite" in device.name for device in demo.client.devices())
    page.get_by_label("Host").fill("bench")
    page.get_by_role("button", name="Store").click()
    page.get_by_role("link", name="bench-kite-9").click()
    expect(page.get_by_role("main")).to_contain_text("driver 2.1")


def test_a_regression_appears_by_itself_and_is_dealt_with(page, demo):
    demo.add("board", capabilities(1, ops="Add Relu", driverVersion="<i>1</i>"))
    demo.client.upload("board", capabilities(2, ops="Add", driverVersion="2"))
    page.get_by_role("link", name="board r2").click(timeout=20_000)
    expect(page.get_by_role("img", name="Time ratio")).to_contain_text("driver <i>1</i>")
    page.get_by_role("button", name="Accept").click()
    page.get_by_label("Take it out of placement").fill("Overheats")
    page.get_by_role("button", name="Quarantine").click()
    expect(page.get_by_role("main")).to_contain_text("Quarantined: Overheats")
    page.get_by_role("link", name="Compare with r1").click()
    expect(page.get_by_role("row", name="Relu")).to_be_visible()
    expect(page.get_by_role("row", name="Add")).to_have_count(0)
    page.goto("/coverage")
    page.get_by_role("link", name="Relu", exact=True).click()
    expect(page.locator("section", has_text="Lacking it")).to_contain_text("board")
    assert (demo.client.device("board").quarantine, next(demo.client.revisions("board")).accepted_by) == (
        "Overheats",
        "admin",
    )


def test_filters_live_in_the_url_and_pages_fit_a_phone(page):
    page.get_by_label("Search").fill("example PHONE")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="f32").click()
    assert page.url.endswith("?q=example+PHONE&selector=&sort=f32")
    expect(page.locator("#picked tbody a")).to_have_text([f"example-phone-{kind}" for kind in ("gpu", "cpu", "npu")])
    page.set_viewport_size({"width": 380, "height": 700})
    for path in ("/", "/devices/local-0", "/models", "/models/cnn-int8", "/runs", "/coverage", "/import", "/docs"):
        assert page.goto(path).ok
        assert page.evaluate("document.documentElement.scrollWidth") <= 380, path


def test_sessions_forms_and_roles(demo, name):
    link, action = re.search(r"http\S+sign-in\S+", demo.log)[0], "/devices/local-0/release"
    with httpx.Client(base_url=demo.url, trust_env=False) as http:
        assert http.get("/runs").headers["location"] == "/sign-in?next=%2Fruns"
        assert "httponly" in http.get(link + "&next=//elsewhere").headers["set-cookie"].lower()
        assert http.get(link).status_code == 401

        def token():
            return re.search(r'name="csrf" content="(\w+)"', http.get("/").text)[1]

        assert [http.post(action, data={"csrf": x}).status_code for x in ("", token())] == [403, 303]
        assert (http.get("/v1/devices").status_code, http.post("/import", content=b"x").status_code) == (401, 403)
        form = {"token": demo.client.create_token(name, "read").token, "next": "//elsewhere"}
        assert http.post("/sign-in", data=form, headers={"Origin": "http://elsewhere"}).status_code == 403
        assert http.post("/sign-in", data=form).headers["location"] == "/"
        assert http.post(action, data={"csrf": token()}).status_code == 403
        demo.client.revoke_token(name)
        assert http.get("/").status_code == 303


def test_the_csv_holds_no_formula(demo, name):
    demo.add(name, capabilities(0.5, driverVersion='a,"b"\nc'), vendor="=cmd()")
    (row,) = csv.DictReader(io.StringIO(demo.http.get("/fleet.csv", params={"q": name}).content.decode("utf-8-sig")))
    assert (row["vendor"], row["driver_version"], row["exec_time_f32"]) == ("'=cmd()", 'a,"b"\nc', "0.5")
