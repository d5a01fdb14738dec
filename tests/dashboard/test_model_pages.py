"""What the pages about models, plans and runs say is so."""

import io
import json
import zipfile

import pytest

from app.schemas.measurements import ErrorCode, Result
from tests.support.agents import ManualAgent, relu_graph, timed
from tests.support.documents import capabilities, constant, graph
from tests.support.pages import csv_rows, said, submitted, text_of
from tests.support.work import ENDLESS, counting


def cells(server, name):
    rows = csv_rows(server, "/models.csv", model=name, q=name)
    return {row["device"].removeprefix(f"{name}-"): (row["runs"], row["evidence"], row["time_us"]) for row in rows}


def split_placement(server, name, **options):
    server.client.add_model(name, json.dumps(graph("a=Relu(x) b=Softmax(a) y=Relu(b)", shape=[1024, 1024])))
    server.add(f"{name}-npu", capabilities(0.001, ops="Relu"), host=name)
    server.add(f"{name}-cpu", capabilities(100, ops="Relu Softmax"), "CPU", host=name)
    return server.client.place(model=name, devices=[f"{name}-npu", f"{name}-cpu"], **options)


def test_each_cell_has_its_evidence_and_unknown_is_unknown(server, name):
    server.client.add_model(name, relu_graph(label=name))
    for device, operators in (("listed", "Relu"), ("lacking", "Add"), ("silent", None)):
        server.add(f"{name}-{device}", capabilities(0.5, ops=operators))
    server.client.register(f"{name}-bare", "GPU")
    agents = [ManualAgent(server, f"{name}-{device}") for device in ("timed", "refusing")]
    server.client.start_benchmark([name], devices=[agent.name for agent in agents])
    agents[0].answer(timed(250))
    agents[1].answer(Result.failure(ErrorCode.REFUSED, "No such kernel"))
    estimate = str(server.client.place(model=name, devices=[f"{name}-listed"]).estimated_us)
    server.client.quarantine(f"{name}-listed", "Overheats")
    assert cells(server, name) == {
        "timed": ("yes", "measured", "250.0"),
        "refusing": ("no", "measured", ""),
        "listed": ("yes", "ratios", estimate),
        "silent": ("unknown", "ratios", estimate),
        "lacking": ("no", "none", ""),
        "bare": ("unknown", "none", ""),
    }
    ManualAgent(server, f"{name}-timed", driver="2")
    assert cells(server, name)["timed"] == ("unknown", "none", "")
    assert "measured only under another driver" in said(server, "/models", model=name, q=name)


def test_two_versions_are_compared_across_the_fleet(server, name):
    agent = ManualAgent(server, name)
    for label in "ab":
        server.client.add_model(name, relu_graph(label=name + label))
    versions = {"a": f"{name}@1", "b": f"{name}@2", "q": name}
    assert f"{name} unknown" in said(server, "/compare/models", **versions)
    address = submitted(server, "/benchmarks", page="/compare/models", **versions)
    for us in (400, 100):
        agent.answer(timed(us))
    assert "0.25× the time measured" in said(server, address)  # noqa: RUF001
    assert "neither NAME nor" in said(server, "/compare/models", 422, a=f"{name}@x", b=name)


def test_a_split_plan_has_a_reason_for_each_step_and_shows_its_limits(server, name):
    placement = split_placement(server, name, limit=0)
    page = said(server, f"/placements/{placement.id}")
    assert f"Not on {name}-npu: Softmax is not among" in page
    assert all(words in page for words in (f"{name}@1", "float32 [1024, 1024]", f"Only on {name}-npu, {name}-cpu"))
    assert "The first 0 of 1" in page
    run = submitted(server, f"/placements/{placement.id}/run")
    assert server.client.wait(run.removeprefix("/runs/")).placement == placement.id
    assert " + ".join(placement.shares) in said(server, run)
    assert f"{name}-npu + {name}-cpu" in said(server, "/runs", placement=placement.id)


def test_an_old_plan_says_so_and_is_not_run_on_a_changed_device(server, name):
    placement = split_placement(server, name)
    here = f"/placements/{placement.id}"
    server.client.add_model(name, relu_graph(label=name))
    assert "2, the latest 1, as before" in said(server, here)
    assert f"{name}@2" in said(server, submitted(server, f"{here}/again", version=2))
    server.client.upload(f"{name}-npu", capabilities(0.5, ops="Add"))
    assert "has changed since" in said(server, here)
    refusal = server.http.post(f"{here}/run")
    assert (refusal.status_code, "has changed since" in text_of(refusal)) == (409, True)
    server.client.remove_model(name)
    assert "was removed after this placement" in said(server, here)


def test_a_form_that_arrives_twice_starts_one_run(server, name):
    server.client.add_model(name, relu_graph())
    run = f"/placements/{server.client.place(model=name, devices=['local-0']).id}/run"
    assert len({submitted(server, run, view=view) for view in "aab"}) == len(list(server.client.runs(model=name))) == 2


def test_open_sizes_are_never_taken_to_be_one(sqlite_server, name):
    sqlite_server.client.add_model(name, json.dumps(graph("y=Relu(x)", shape=[None, 3, None, None])))
    assert "open sizes: give them" in said(sqlite_server, "/models", model=name)
    refusal = sqlite_server.http.post(f"/placements/{sqlite_server.client.place(model=name).id}/run")
    assert "The size of 'x' is open" in text_of(refusal)


def bomb():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("x.npy", bytes(2**25))
    return content.getvalue()


@pytest.mark.parametrize(
    ("file_name", "content", "words"),
    [
        ("x.json", lambda: b"[[1, 2]]", "Its shape must be [1, 4]"),
        ("x.npy", lambda: b"\x93NUMPY", "is not a whole .npy"),
        ("x.npz", bomb, "unpacks to more than"),
    ],
)
def test_a_wrong_input_file_is_named(sqlite_server, name, file_name, content, words):
    sqlite_server.client.add_model(name, relu_graph())
    placement = sqlite_server.client.place(model=name, devices=["local-0"])
    refusal = sqlite_server.http.post(f"/placements/{placement.id}/run", files={"input_0": (file_name, content())})
    assert words in text_of(refusal)


def test_an_unfinished_run_promises_its_profile_and_can_be_cancelled(sqlite_server):
    here = f"/runs/{counting(sqlite_server, ENDLESS, devices=['local-0'], profile=True).id}"
    page = said(sqlite_server, here)
    assert "cancelled by 'admin'" in said(sqlite_server, submitted(sqlite_server, f"{here}/cancel"))
    assert all(words in page for words in ("Slowest operations It comes when the run ends", "Cancel the run"))


def test_notes_on_inner_tensors_say_why_the_outputs_still_pass(sqlite_server, name):
    sqlite_server.add(name, capabilities(1, relaxed=0.1, floatingPoint={"half": {"supported": True}}))
    model = graph("a=Mul(x,k) y=Tanh(a)", shape=[1], k=constant([1000.0]))
    placement = sqlite_server.client.run({"x": [1000]}, graph=model, devices=[name], relaxed=True, verify=True)
    page = said(sqlite_server, f"/runs/{placement.run.id}")
    assert all(words in page for words in ("outputs within tolerance", "did not spoil them", "First overflow"))
