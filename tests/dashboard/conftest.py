import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.in_process import InProcessServer
from tests.support.processes import TOKEN, needs

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
DESK, PHONE = {"width": 1280, "height": 720}, {"width": 360, "height": 700}
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def lab(tmp_path_factory, postgres):
    """On PostgreSQL, with one worker."""
    with InProcessServer(tmp_path_factory.mktemp("lab"), database_url=postgres.new_database()) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    path = needs(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def open_page(browser):
    """Signs in. A script error, or anything that the content policy blocks, fails the test."""
    pages, problems = [], []

    def opened(url, token=TOKEN, **screen):
        page = browser.new_page(base_url=url, ignore_https_errors=True, **screen)
        pages.append(page)
        page.on("pageerror", problems.append)
        page.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto("/")
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=1)).to_contain_text("attention")
        return page

    yield opened
    for page in pages:
        page.close()
    assert problems == []


@pytest.fixture
def page(open_page, lab):
    return open_page(lab.url)


@pytest.fixture(params=[(DESK, "light"), (PHONE, "dark")], ids=["light-desk", "dark-phone"])
def screen(open_page, lab, request):
    """As `page`, for a whole job that must be possible anywhere."""
    viewport, color_scheme = request.param
    return open_page(lab.url, viewport=viewport, color_scheme=color_scheme)
