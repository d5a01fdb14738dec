"""`muster bench` and `check` for a whole lab, in real repositories."""

import hashlib
import json
import os
import subprocess
import threading
from collections import defaultdict

import pytest
from typer.testing import CliRunner

from app.cli.main import cli
from app.errors import Invalid
from app.lab.git import Repository, checkout_of
from tests.support.agents import ManualAgent, relu_graph, timed
from tests.support.parts import save_package
from tests.support.processes import TOKEN

TIMES_US = {"first": 1000, "alike": 1010, "slow": 1500, "other": 300}


class Lab:
    """A repository of two models, and two devices that answer at once."""

    def __init__(self, server, name, folder):
        self.client, self.name, self.folder = server.client, name, folder
        self.agents = [ManualAgent(server, f"{name}-{x}", labels={"lab": name, "class": x}) for x in ("big", "small")]
        self.times_us = {hashlib.sha256(self.content(x)).hexdigest(): us for x, us in TIMES_US.items()}
        self.file = f"""
            selector = "lab={name}"
            [models.{name}-other]
            file = "other.json"
            [models.{name}]
            file = "model.json"
            budgets = ["medianUs<=2ms"]
        """
        self.git("init", "-b", "main")
        self.commit(
            {"muster.toml": self.file, "other.json": self.content("other"), "model.json": self.content("first")}
        )

    def content(self, kind):
        return relu_graph(label=self.name + kind)

    def pointer(self, kind):
        digest = hashlib.sha256(self.content(kind)).hexdigest()
        return f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize 200\n"

    def git(self, *arguments):
        command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def commit(self, files, branch=None):
        if branch:
            self.git("checkout", "-b", branch)
        for path, content in files.items():
            (self.folder / path).write_bytes(content if isinstance(content, bytes) else content.encode())
        self.git("add", *files)
        self.git("commit", "-m", "Change")
        return self.git("rev-parse", "HEAD")

    def run(self, *arguments):
        self.measured, done = [], threading.Event()

        def answer():
            while not done.wait(0.02):
                for agent in self.agents:
                    if work := agent.take():
                        self.measured.append(self.times_us[work.task.digest])
                        agent.source.report(work, timed(self.measured[-1]))

        thread = threading.Thread(target=answer)
        thread.start()
        try:
            return CliRunner().invoke(cli, arguments, catch_exceptions=False)
        finally:
            done.set()
            thread.join()


@pytest.fixture
def lab(sqlite_server, name, tmp_path, monkeypatch):
    for key in [key for key in os.environ if key.startswith(("GITHUB_", "CI_"))]:
        monkeypatch.delenv(key)
    monkeypatch.setenv("MUSTER_URL", sqlite_server.url)
    monkeypatch.setenv("MUSTER_TOKEN", TOKEN)
    monkeypatch.chdir(tmp_path)
    return Lab(sqlite_server, name, tmp_path)


def test_main_stores_and_measures_everything_with_its_commit(lab, name):
    lab.git("remote", "add", "origin", "https://user:secret@git.example.invalid/team/models.git")
    commit = lab.git("rev-parse", "HEAD")
    measurements = json.loads(lab.run("bench", "--json").stdout)["measurements"]
    url = f"https://git.example.invalid/team/models/commit/{commit}"
    assert [(x["commit"], x["branch"], x["commitUrl"]) for x in measurements] == [(commit, "main", url)] * 4
    assert lab.client.model(name).version == 1


def test_a_model_over_budget_fails_and_still_has_a_baseline(lab, name):
    lab.commit({"muster.toml": lab.file + '[[overrides]]\nselector = "class=small"\nbudgets = ["medianUs<=0.5ms"]'})
    assert lab.run("bench").exit_code == 1
    lab.commit({"model.json": lab.content("slow")})
    lab.run("bench")
    verdicts = {x.device: x.verdict for x in lab.client.measurements(model=name, open=True)}
    assert [len(verdicts[f"{name}-{x}"].over_budget) for x in ("big", "small")] == [0, 1]


def test_a_branch_measures_only_what_changed_and_changes_nothing(lab, name):
    lab.run("bench")
    assert lab.run("check", "--base", "main").exit_code == 0 and lab.measured == []
    lab.commit({"model.json": lab.content("slow")}, branch="slower")
    done = lab.run("check", "--base", "main", "--report", "check.md")
    assert (done.exit_code, sorted(lab.measured)) == (1, [1000, 1000, 1500, 1500])
    report = (lab.folder / "check.md").read_text()
    assert "1 of 1 changed model failed" in report and "| 1 ms | 1.5 ms | +50% |" in report
    assert lab.run("bench").exit_code == 1
    assert lab.client.model(name).version == 1
    assert list(lab.client.measurements(model=name, open=True)) == []


def test_the_base_is_where_the_branch_left_it_even_if_it_was_never_stored(lab):
    lab.commit({"model.json": lab.content("alike")}, branch="tidy")
    lab.git("checkout", "main")
    lab.commit({"other.json": lab.content("slow")})
    lab.git("checkout", "tidy")
    assert (lab.run("check", "--base", "main").exit_code, sorted(lab.measured)) == (0, [1000, 1000, 1010, 1010])


def test_a_changed_entry_is_measured_against_its_budgets_alone(lab, name):
    skip = f'[[models.{name}.overrides]]\nselector = "class=small"\nskip = true'
    lab.commit({"muster.toml": lab.file.replace("2ms", "0.9ms") + skip}, branch="tighter")
    assert (lab.run("check", "--base", "main").exit_code, lab.measured) == (1, [1000])


def test_a_pull_request_never_stores_whatever_its_branch_is_called(lab, name, monkeypatch):
    monkeypatch.setenv("GITHUB_HEAD_REF", "main")
    assert lab.run("bench").exit_code == 0
    assert name not in [model.name for model in lab.client.models()]


def test_a_detached_head_or_an_uncommitted_file_is_never_stored_by_guess(lab, name, monkeypatch):
    lab.git("checkout", "--detach")
    with pytest.raises(Invalid, match="--branch"):
        lab.run("bench")
    monkeypatch.setenv("CI_COMMIT_BRANCH", "main")
    assert lab.run("bench").exit_code == 0
    (lab.folder / "model.json").write_bytes(lab.content("slow"))
    with pytest.raises(Invalid, match="uncommitted"):
        lab.run("bench")
    assert lab.client.model(name).version == 1


def test_a_shallow_clone_is_told_how_to_fetch_its_base(lab, monkeypatch):
    lab.commit({"model.json": lab.content("slow")}, branch="slower")
    lab.git("clone", "--depth=1", lab.folder.as_uri(), "clone")
    monkeypatch.chdir("clone")
    with pytest.raises(Invalid) as refusal:
        lab.run("check", "--base", "main")
    lab.git(*refusal.value.detail.partition(": git ")[2].split())
    assert (lab.run("check", "--base", "main").exit_code, len(lab.measured)) == (1, 4)


def test_lfs_pointers_stand_for_the_files_that_the_server_has(lab, name):
    lab.run("bench")
    lab.commit({"model.json": lab.pointer("first"), "other.json": lab.pointer("other")})
    assert (lab.run("bench").exit_code, len(lab.measured)) == (0, 4)
    lab.commit({"model.json": lab.pointer("slow")}, branch="slower")
    with pytest.raises(Invalid, match=rf"{name}: .*git lfs pull --include=model.json"):
        lab.run("check", "--base", "main")
    (lab.folder / "model.json").write_bytes(lab.content("slow"))
    assert (lab.run("check", "--base", "main").exit_code, sorted(lab.measured)) == (1, [1000, 1000, 1500, 1500])


def test_a_file_that_git_ignores_is_compared_with_the_stored_one(lab):
    lab.git("rm", "--cached", "model.json")
    lab.commit({".gitignore": "model.json"})
    lab.run("bench")
    assert (lab.run("check", "--base", "main").exit_code, lab.measured) == (0, [])
    (lab.folder / "model.json").write_bytes(lab.content("slow"))
    assert lab.run("check", "--base", "main").exit_code == 1


@pytest.mark.parametrize(
    ("remote", "site"),
    [
        ("git@example.invalid:team/models.git", "https://example.invalid/team/models"),
        ("ssh://git@example.invalid:2222/a/b/c", "https://example.invalid/a/b/c"),
        ("http://example.invalid:8080/team/models/", "http://example.invalid:8080/team/models"),
        ("/srv/models.git", None),
    ],
)
def test_a_commit_links_to_its_page(lab, remote, site):
    lab.git("remote", "add", "origin", remote)
    checkout = checkout_of(Repository.around(lab.folder))
    assert checkout.commit_url == (site and f"{site}/commit/{checkout.commit}")


def test_a_folder_is_compared_with_what_it_held_at_the_base(lab, name):
    lab.times_us = defaultdict(lambda: 1000)
    package = save_package(lab.folder)
    lab.git("add", package.name)
    lab.commit({"muster.toml": f'selector = "lab={name}"\n[models.{name}]\nfile = "{package.name}"\nformat = "coreml"'})
    assert lab.run("bench").exit_code == 0 and len(lab.client.model(name).parts) == 3
    assert lab.run("check", "--base", "main").exit_code == 0 and lab.measured == []
    lab.git("checkout", "-b", "smaller")
    lab.git("rm", f"{package.name}/Manifest.json")
    assert lab.run("check", "--base", "main").exit_code == 0
    against = {x.model_version for x in lab.client.benchmark(next(lab.client.benchmarks()).id).measurements}
    assert (len(lab.measured), against) == (4, {None, 1})
