"""Signing in, roles, and forms from elsewhere."""

import re

import httpx
import pytest
from playwright.sync_api import expect

from app.store.access import tokens
from tests.support.agents import relu_graph
from tests.support.documents import capabilities
from tests.support.tls_proxy import tls_proxy


def test_sessions_forms_and_roles(lab, name):
    action = "/devices/local-0/release"
    with httpx.Client(timeout=60, base_url=lab.url, trust_env=False) as http:
        assert http.get("/runs").headers["location"] == "/sign-in?next=%2Fruns"

        def sign_in(role, **headers):
            return http.post("/sign-in", data={"token": lab.token(role), "next": "//elsewhere"}, headers=headers)

        def csrf():
            return re.search(r'name="csrf" content="(\w+)"', http.get("/").text)[1]

        assert sign_in("upload", Origin="http://elsewhere").status_code == 403
        answer = sign_in("upload")
        assert (answer.headers["location"], "httponly" in answer.headers["set-cookie"].lower()) == ("/", True)
        assert [http.post(action, data={"csrf": x}).status_code for x in ("", csrf())] == [403, 303]
        back = http.post(action, data={"csrf": csrf()}, headers={"Referer": f"{lab.url}//elsewhere"})
        assert back.headers["location"] == "/elsewhere"
        assert (http.get("/v1/devices").status_code, http.post("/uploads/report", content=b"x").status_code) == (
            401,
            403,
        )
        sign_in("read")
        for path in (action, "/tokens", "/placements/1/run", "/models/m/remove", "/measurements/1/accept"):
            assert http.post(path, data={"csrf": csrf(), "name": "n", "role": "admin"}).status_code == 403, path


@pytest.mark.parametrize("role", ["read", "run", "upload", "admin"])
def test_every_link_that_a_role_is_shown_leads_to_a_page(lab, name, role):
    for ratio in (1, 3):
        lab.add(name, capabilities(ratio, driverVersion="<marquee>"), labels={"lab": "east"})
    lab.client.add_model("shared", relu_graph())
    lab.client.run({"x": [1, 2, 3, 4]}, model="shared", devices=[name])
    headers = {"Authorization": f"Bearer {lab.token(role)}"}
    queue = ["/"]
    for path in queue:
        page = lab.http.get(path, headers=headers)
        assert (page.status_code, "<marquee>" in page.text and "html" in page.headers["content-type"]) == (
            200,
            False,
        ), path
        for link in re.findall(r'<a href="(/[^"#]*)', page.text):
            link = link.replace("&amp;", "&")
            if link not in queue and sum(x.split("/")[1][:8] == link.split("/")[1][:8] for x in queue) < 8:
                queue.append(link)
    assert len(queue) > 25


def test_behind_a_proxy_that_ends_tls(open_page, lab, tmp_path, name):
    lab.add(name, capabilities())
    with tls_proxy(lab.settings["port"], tmp_path) as url:
        page = open_page(url)
        assert [cookie["secure"] for cookie in page.context.cookies()] == [True]
        for link in ("Devices", "Agents"):
            page.get_by_role("link", name=link, exact=True).click()
        expect(page.get_by_role("main")).to_contain_text(f"muster agent --url {url} ")
        page.goto(f"/devices/{name}")
        page.get_by_label("Take it out of placement").fill("Overheats")
        page.keyboard.press("Enter")
        expect(page.get_by_role("main")).to_contain_text("Quarantined: Overheats")
        page.close()


def test_an_expired_sign_in_comes_back_to_its_page(open_page, lab, name, monkeypatch):
    lab.client.add_model(name, relu_graph())
    token = lab.token("run")
    page = open_page(lab.url, token)
    page.goto(f"/models/{name}")
    with monkeypatch.context() as later:
        moment = tokens.now().replace(year=2999)
        later.setattr(tokens, "now", lambda: moment)
        page.get_by_role("button", name="Show the best plan").click()
        page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_contain_text(name)


def test_only_the_viewers_own_session_can_leave_a_notice(lab):
    first, other = (httpx.Client(base_url=lab.url, trust_env=False) for _ in range(2))
    with first, other:
        for http in (first, other):
            http.post("/sign-in", data={"token": lab.token("upload")})
        csrf = re.search(r'name="csrf" content="(\w+)"', first.get("/").text)[1]
        first.post("/devices/local-0/release", data={"csrf": csrf})
        other.cookies["muster_done"] = first.cookies["muster_done"]
        assert ["is back in placement" in http.get("/").text for http in (first, other)] == [True, False]


def test_an_unknown_address_is_a_page_only_for_a_browser(lab):
    as_browser = {"Accept": "text/html"}
    answers = [lab.http.get("/nowhere", headers=as_browser), lab.http.get("/v1/nowhere", headers=as_browser)]
    kinds = [(x.status_code, x.headers["content-type"].partition(";")[0]) for x in [*answers, lab.http.get("/nowhere")]]
    assert kinds == [(404, "text/html"), (404, "application/problem+json"), (404, "application/problem+json")]
