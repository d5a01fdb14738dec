"""ONE's ExecTime updates, through imports and recorded runs."""

import json

import pytest

from app.errors import NoDevice
from tests.support.documents import graph

UNSUPPORTED = 2**31 - 1
ADD = graph("y=Add(x,x)", shape=[100])


@pytest.fixture
def report(sqlite_server, name):
    """Imports [bytes, us] records of Add, and gives the upload."""

    def send(*records):
        content = json.dumps({"cpu": {"Add": {"0": records}}})
        answer = sqlite_server.http.post("/v1/imports", params={"device": name}, content=content)
        return answer.json()["devices"][0]["upload"]

    return send


def times(upload):
    return {row["bytes"]: row["us"] for row in upload["capabilities"]["timings"]}


def test_a_known_size_becomes_the_mean_and_says_so(report):
    uploads = [report([1200, us]) for us in (100, 200, 50)]
    assert [times(upload)[1200] for upload in uploads] == [100, 150, 100]
    assert [upload["capabilities"]["sources"]["timings"] for upload in uploads] == [
        "measured",
        "estimated",
        "estimated",
    ]
    assert uploads[-1]["capabilities"]["timings"][0]["averaged"] == {"count": 3, "latestUs": 50}
    assert times(report([9000, 700])) == {1200: 100, 9000: 700}


def test_a_retried_import_changes_nothing_and_gets_the_same_verdict(report):
    report([1200, 100])
    assert report([1200, 200])["regression"]
    again = report([1200, 200])
    assert (again["unchanged"], again["regression"]) == (True, True)


def test_neither_a_mean_nor_older_sizes_hide_a_regression(report):
    report([1200, 1000], *([10**power, 100] for power in range(4, 9)))
    assert not report([1200, 100])["regression"]
    slower = report([1200, 150])
    assert times(slower)[1200] == 350  # The mean fell, from 550.
    assert slower["regression"]


def test_the_unsupported_marker_covers_every_size_and_stays(sqlite_server, report, name):
    report([1200, 100], [9000, 700])
    assert report([8, UNSUPPORTED])["regression"]
    assert times(report([1200, 100])) == {8: UNSUPPORTED}
    with pytest.raises(NoDevice, match="mark Add on TENSOR_FLOAT32 as unsupported"):
        sqlite_server.client.place(graph=ADD, devices=[name])


def test_recorded_runs_are_averaged_and_emulated_ones_are_not_recorded(sqlite_server, report, name):
    client = sqlite_server.client
    model = graph("y=Cosh(x)", shape=[100])
    for _ in range(2):
        run = client.run({"x": [1] * 100}, graph=model, devices=["local-0"], record_timings=True).run
    stored = client.capabilities("local-0")
    assert [(x.device, x.revision) for x in client.get_run(run.id).recorded] == [("local-0", stored.revision)]
    assert [row["averaged"]["count"] for row in stored.capabilities["timings"] if row["op"] == "Cosh"] == [2]
    report([1200, 100])
    assert not client.run({"x": [1] * 100}, graph=ADD, devices=[name], record_timings=True).run.recorded
