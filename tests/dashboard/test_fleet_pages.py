"""What the pages about devices say is so, and no list is cut in silence."""

import re

from tests.support.documents import F16, F32, capabilities
from tests.support.in_process import InProcessServer
from tests.support.pages import csv_rows, said, submitted


def with_half(has_it, driver):
    return capabilities(driverVersion=driver, floatingPoint={"half": {"supported": has_it}})


def test_an_empty_fleet_shows_how_to_attach_a_device(tmp_path):
    with InProcessServer(tmp_path, workers=0) as server:
        for path in ("/", "/fleet", "/agents"):
            assert f"muster agent --url {server.url}" in said(server, path)


def test_compare_says_what_the_gate_says(server, name):
    for us, total in ((100, 8e9), (400, 2e9)):
        timings = [{"op": "Relu", "type": F32, "bytes": 8, "us": us}]
        server.add(name, capabilities(timings=timings, memory={"totalBytes": int(total)}))
    page = said(server, "/compare", d=f"{name}@1 {name}@2", diff=1)
    assert "Relu on TENSOR_FLOAT32 takes 4x the time" in page
    assert "8 GB 2 GB" in page
    assert "No rule or setting differs" in said(server, "/compare", d=f"{name} {name}")
    assert "There is no device" in said(server, "/compare", 422, d="absent")


def test_the_first_driver_is_the_lowest_on_any_device_of_the_product(server, name):
    for device, history in {"a": [(False, "1.0"), (True, "2.0"), (True, "10.0")], "b": [(True, "10.0")]}.items():
        for has_it, driver in history:
            server.add(f"{name}-{device}", with_half(has_it, driver), product=name, labels={"lab": name})
    for chosen in ({"selector": f"lab={name}"}, {"q": f"{name}-b"}):
        assert f"{name} 2.0" in said(server, "/coverage/flag", key="half", **chosen)
    for device in "ab":
        server.client.upload(f"{name}-{device}", with_half(False, "10.0"))
    assert f"{name} 2.0" in said(server, "/coverage/flag", key="half", q=f"{name}-b")
    assert f"{name} none has had it" in said(server, "/coverage/flag", key="double", q=f"{name}-b")


def test_coverage_rounds_nothing_away_and_takes_no_silence_for_a_no(sqlite_server, name):
    documents = [capabilities({F32: 1, F16: 1})] * 299 + [capabilities(1)]
    entries = [{"name": f"{name}-{n}", "type": "GPU", "capabilities": x} for n, x in enumerate(documents)]
    sqlite_server.client.register_many(entry | {"status": "OFFLINE"} for entry in entries)
    assert f"{F16} >99% 299 of 300 1 ?" in said(sqlite_server, "/coverage", q=name)
    page = said(sqlite_server, "/coverage/type", q=name, key=F16)
    assert all(words in page for words in ("Lacking it 0", "Not stated 1", "Devices 1 to 100 of 299"))
    assert f"{name}-298" in said(sqlite_server, "/coverage/type", q=name, key=F16, having=200)
    for entry in entries:
        sqlite_server.client.remove_device(entry["name"])


def test_an_alarm_ends_with_its_cause_and_any_revision_can_be_accepted(server, name):
    def is_alarming():
        on_own_page = f"{name}, revision" in said(server, "/", device=name)
        assert on_own_page == ("1 open regression" in said(server, "/fleet", q=name))
        return on_own_page

    for ratio, alarms in ((1, False), (3, True), (1.01, False), (3.1, True)):
        server.add(name, capabilities(ratio))
        assert is_alarming() == alarms
    for step in range(40):
        server.client.upload(name, capabilities(4 + step / 100))
    assert "Older revisions" in said(server, f"/devices/{name}")
    assert "r2 regression, since replaced" in said(server, f"/devices/{name}", cursor=5)
    submitted(server, f"/devices/{name}/revisions/2/accept")
    assert server.client.capabilities(name, 2).accepted_by == "admin"
    server.client.remove_device(name)
    assert not is_alarming()


def test_a_pinned_revision_is_no_open_regression_and_an_acceptance_gives_its_pin_back(server, name):
    for ratio in (1, 3):
        server.add(name, capabilities(ratio))
    submitted(server, f"/devices/{name}/revisions/2/pin")
    assert "regression" not in said(server, f"/devices/{name}")
    submitted(server, f"/devices/{name}/revisions/1/pin")
    for action, baseline in (("accept", 2), ("undo-acceptance", 1)):
        submitted(server, f"/devices/{name}/revisions/2/{action}")
        assert server.client.device(name).baseline == baseline
    assert "1 open regression" in said(server, f"/devices/{name}")


def test_versions_and_hosts_sort_naturally_with_blanks_last(sqlite_server, name):
    for letter, number in zip("abcd", ("10", None, "9", "2"), strict=True):
        driver = {"driverVersion": f"1.{number}"} if number else {}
        sqlite_server.add(f"{name}-{letter}", capabilities(**driver), host=number and f"rack-{number}")
    for sort, order in (("host", "dcab"), ("driver", "dcab"), ("-driver", "acdb"), ("-name", "dcba")):
        assert "".join(re.findall(rf"{name}-(.)", said(sqlite_server, "/fleet", q=name, sort=sort))) == order


def test_a_mistyped_selector_keeps_the_page_and_its_form(sqlite_server):
    for path in ("/fleet", "/models", "/coverage"):
        page = sqlite_server.http.get(path, params={"selector": "lab in (east"})
        assert (page.status_code, 'value="lab in (east"' in page.text, 'role="alert"' in page.text) == (422, True, True)
    assert sqlite_server.http.get("/fleet.csv", params={"selector": "lab in (east"}).status_code == 422


def test_the_csv_tells_of_quarantine_and_precisions_and_holds_no_formula(server, name):
    server.add(name, with_half(False, 'a,"b"\nc'), vendor="=cmd()", status="AVAILABLE")
    server.client.quarantine(name, "Overheats")
    (row,) = csv_rows(server, "/fleet.csv", q=name)
    shown = [row[key] for key in ("vendor", "driver_version", "exec_time_f32", "status", "half", "double")]
    assert shown == ["'=cmd()", 'a,"b"\nc', "1.0", "QUARANTINED", "no", "unknown"]
