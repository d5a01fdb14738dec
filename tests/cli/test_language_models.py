"""Language models with a real agent and llama.cpp's own programs."""

import json

import pytest

from app.errors import Invalid
from tests.support import meters
from tests.support.in_process import InProcessServer
from tests.support.language_models import TOKENS, program, saved_table, write_model
from tests.support.processes import Process, eventually

SHORT = [{"prompt": 32, "answer": 8}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("lab")


def agent(server, folder, name, *options):
    flags = ("--name", name, "--backend", "llama.cpp", "--option", f"tool={program()}", *options)
    return Process(folder / name, "agent", *flags, url=server.url, token=server.token("agent", name))


@pytest.fixture(scope="module")
def lab(folder):
    with InProcessServer(folder, workers=0) as server:
        server.client.add_model("chat", write_model(folder / "chat.gguf").read_bytes())
        with agent(server, folder, "box", "--option", "meter=none") as running:
            eventually(lambda: "box is ready" in running.log, 60)
            yield server


def measured(lab, device="box", **request):
    started = lab.client.start_benchmark(["chat"], devices=[device], **request)
    return lab.client.wait_for_benchmark(started.id).measurements


def test_lengths_are_cases_and_the_model_is_placed(lab):
    first, second = measured(lab, lengths=[*SHORT, {"prompt": 8, "answer": 32}], budgets=["tokensPerSecond>=1e9"])
    assert (first.shapes, second.shapes) == ({"prompt": [32], "answer": [8]}, {"prompt": [8], "answer": [32]})
    assert (first.case != second.case, second.outcome) == (True, "NO_BASELINE")
    assert "Generation" in first.verdict.over_budget[0]
    plan = lab.http.post("/v1/placements", json={"model": "chat", "devices": ["box"]}).json()
    assert (plan["device"], plan["evidence"]) == ("box", "measured")
    with pytest.raises(Invalid, match="context of 512"):
        measured(lab, lengths=[{"prompt": 513}])


def test_a_sustained_run_generates_and_a_paced_one_is_refused(lab):
    (hot,) = measured(lab, lengths=SHORT, scenario="sustained", seconds=1)
    assert hot.metrics["tokensPerSecond"] == pytest.approx(1e6 / hot.metrics["sustainedUs"])
    assert hot.curve
    (paced,) = measured(lab, lengths=SHORT, scenario="paced", rate=5)
    assert paced.error.code == "NOT_OFFERED"


def test_energy_is_for_one_token(lab, folder):
    with (
        meters.powercap(folder / "rapl", lambda: True) as meter,
        agent(lab, folder, "metered", "--option", f"meter={meter}") as running,
    ):
        eventually(lambda: "is ready" in running.log, 60)
        (found,) = measured(lab, "metered", lengths=[{"prompt": 1, "answer": 256}], scenario="sustained", seconds=2)
    assert found.metrics["energyUj"] == pytest.approx(meters.BUSY_WATTS * found.metrics["sustainedUs"], rel=0.5)


def test_a_clear_rise_in_perplexity_fails(lab, folder):
    text = folder / "text.txt"
    text.write_text("The quick brown fox jumps over the lazy dog.\n" * 5)

    def checked(file):
        flags = ("-d", "box", "--against", "chat", "--inputs", text, "--lengths", "32+8", "--threshold", 100)
        return lab.cli("check", file, *flags, "--json")

    done = checked(write_model(folder / "near.gguf", sharpness=1.01))
    (row,) = json.loads(done.stdout)["devices"]
    assert done.returncode == 0
    assert row["measurement"]["metrics"]["perplexity"] == pytest.approx(row["against"]["metrics"]["perplexity"], 0.02)
    done = checked(write_model(folder / "far.gguf", sharpness=4))
    (row,) = json.loads(done.stdout)["devices"]
    assert (done.returncode, row["verdict"]["metrics"]) == (1, ["perplexity"])
    too_short = lab.cli("check", folder / "near.gguf", "-d", "box", "--inputs", text, "--lengths", "256+8")
    assert (too_short.returncode, "Perplexity is unknown" in too_short.stdout) == (1, True)
    done = checked(write_model(folder / "other.gguf", tokens=[*TOKENS, "fox"]))
    assert (done.returncode, "different vocabularies" in done.stderr) == (2, True)


def test_a_saved_table_is_kept_for_the_version_that_it_is_of(lab, folder):
    short = ("-p", "32", "-n", "8")
    lab.client.import_report(saved_table(folder / "chat.gguf", "csv", *short).encode(), device="phone")
    (found,) = lab.client.measurements(device="phone")
    assert (found.model, found.shapes) == ("chat", {"prompt": [32], "answer": [8]})
    other = saved_table(write_model(folder / "deep.gguf", layers=3), "md", *short)
    with pytest.raises(Invalid, match="no version of chat"):
        lab.client.import_report(other.encode(), device="phone", model="chat")
