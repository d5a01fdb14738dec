"""Runs the steps of the action and of the template, as each service's runner would."""

import hashlib
import json
import os
import re
import shlex
import subprocess
import tempfile
import threading
from pathlib import Path
from xml.etree import ElementTree

import pytest
from ruamel.yaml import YAML

from app.errors import Forbidden
from tests.support.agents import ManualAgent, relu_graph, timed
from tests.support.code_hosts import READING, WRITING, GitHub, GitLab
from tests.support.processes import MUSTER, free_port

ROOT = Path(__file__).parents[2]
ACTION = YAML().load(ROOT / "action.yml")
TEMPLATE = YAML().load(ROOT / "templates/gitlab.yml")
# A shell would act on these.
BRANCH, LAB = "x;$(touch${IFS}acted)", "a lab $(touch acted)/muster.toml"
US_BY_LABEL = {"first": 1000, "tidy": 1000, "slow": 3000, "quick": 300}
# Installing takes a minute and a package index. This checks what pip is given, and then offers this Muster.
PYTHON = f"""#!/bin/sh -e
test "$1 $2 $3" = "-I -m venv"
mkdir -p "$4/bin"
cat > "$4/bin/pip" <<'END'
#!/bin/sh -e
test -f "$4" && test -f "${{5%'[hub]'}}/pyproject.toml"
END
cat > "$4/bin/muster" <<'END'
#!/bin/sh
exec {shlex.join(MUSTER)} "$@"
END
chmod +x "$4"/bin/*
"""


def git(folder, *arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-C", folder, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


class Project:
    """A repository of two models, whose default branch is not called main."""

    def __init__(self, folder, server, name):
        self.folder, self.origin, self.name = folder, folder / "origin", name
        self.url = server.url
        self.main_token = server.token("run")
        self.token = server.client.create_token(name, "run", models="-").token
        (folder / "python3").write_text(PYTHON)
        (folder / "python3").chmod(0o755)
        (self.origin / LAB).parent.mkdir(parents=True)
        git(self.origin, "init", "-b", "trunk")
        entries = "".join(f'[models.{name}-{x}]\nfile = "{x}.json"\n' for x in "ab")
        (self.origin / LAB).write_text(f'devices = ["{name}"]\n{entries}')
        self.commit("trunk", a="first", b="first")

    def commit(self, branch, **labels):
        if branch != git(self.origin, "branch", "--show-current"):
            git(self.origin, "switch", branch)
        for model, label in labels.items():
            (self.origin / LAB).with_name(f"{model}.json").write_bytes(relu_graph(label=label))
        git(self.origin, "add", ".")
        git(self.origin, "commit", "--allow-empty", "-m", "A change")

    def sha(self, ref):
        return git(self.origin, "rev-parse", ref)

    def trial_merge(self):
        git(self.origin, "switch", "--detach", "trunk")
        git(self.origin, "merge", "--no-ff", "--no-edit", BRANCH)
        git(self.origin, "update-ref", "refs/pull/7/merge", "HEAD")
        return self.sha("HEAD")

    def run(self, commit, shell, scripts, variables):
        """In a shallow clone with a detached head. Each script comes with variables of its own."""
        self.clone = Path(tempfile.mkdtemp(dir=self.folder))
        git(self.clone, "init")
        git(self.clone, "remote", "add", "origin", self.origin.as_uri())
        git(self.clone, "fetch", "--depth=1", "origin", commit)
        git(self.clone, "checkout", "--detach", commit)
        env = {key: value for key, value in os.environ.items() if key.startswith("PYTHON")} | variables
        env |= {"PATH": f"{self.folder}:{os.environ['PATH']}", "HOME": self.folder, "TMPDIR": self.folder}
        for script, own in scripts:
            done = subprocess.run([*shell, script], cwd=self.clone, env=env | own, capture_output=True, text=True)
            if done.returncode:
                break
        assert not list(self.folder.rglob("acted"))
        assert not re.search("mst_|host-token", done.stdout + done.stderr)
        return done


@pytest.fixture
def project(tmp_path, sqlite_server, name):
    agent, stop = ManualAgent(sqlite_server, name), threading.Event()
    us_by_digest = {hashlib.sha256(relu_graph(label=x)).hexdigest(): us for x, us in US_BY_LABEL.items()}

    def measure():
        while not stop.wait(0.05):
            if assignment := agent.take():
                agent.source.report(assignment, timed(us_by_digest[assignment.task.digest]))

    thread = threading.Thread(target=measure)
    thread.start()
    try:
        yield Project(tmp_path, sqlite_server, name)
    finally:
        stop.set()
        thread.join()


@pytest.fixture
def github():
    with GitHub().serving() as host:
        yield host


def on_github(project, host, event_name, **inputs):
    """The job's end, and its summary."""
    event = {"repository": {"default_branch": "trunk"}}
    variables = {"GITHUB_SHA": project.sha("trunk"), "GITHUB_REF_NAME": "trunk", "GITHUB_HEAD_REF": ""}
    if event_name != "push":
        # The event's base may be older than the one that was merged.
        base = git(project.origin, "merge-base", "trunk", BRANCH)
        event["pull_request"] = {"number": 7, "head": {"sha": project.sha(BRANCH)}, "base": {"sha": base}}
        variables["GITHUB_HEAD_REF"] = BRANCH
    if event_name == "pull_request":
        variables |= {"GITHUB_SHA": project.trial_merge(), "GITHUB_REF_NAME": "7/merge"}
    temporary = Path(tempfile.mkdtemp(dir=project.folder))
    (temporary / "event.json").write_text(json.dumps(event))
    variables |= {
        "GITHUB_ACTIONS": "true",
        "GITHUB_ACTION_PATH": ROOT,
        "GITHUB_API_URL": host.url,
        "GITHUB_EVENT_NAME": event_name,
        "GITHUB_EVENT_PATH": temporary / "event.json",
        "GITHUB_GRAPHQL_URL": f"{host.url}/graphql",
        "GITHUB_REF_TYPE": "branch",
        "GITHUB_REPOSITORY": "team/models",
        "GITHUB_RUN_ID": "99",
        "GITHUB_SERVER_URL": host.url,
        "GITHUB_STEP_SUMMARY": temporary / "summary",
        "RUNNER_TEMP": temporary,
    }
    given = {key: each.get("default") for key, each in ACTION["inputs"].items()}
    given |= {"url": project.url, "token": project.token, "lab": LAB, "comment-token": WRITING} | inputs
    scripts = []
    for step in ACTION["runs"]["steps"]:
        assert step["shell"] == "bash" and "${{" not in step["run"]
        own = {key: given[re.fullmatch(r"\${{ inputs\.(\S+) }}", value)[1]] for key, value in step["env"].items()}
        scripts.append((step["run"], own))
    shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c"]
    return project.run(variables["GITHUB_SHA"], shell, scripts, variables), (temporary / "summary").read_text()


def test_the_action_measures_the_default_branch_and_keeps_one_comment(project, github, sqlite_server):
    done, summary = on_github(project, github, "push", token=project.main_token, **{"fail-on": "regression"})
    assert done.returncode == 0 and f"{project.name}-b" in summary, done
    (measured,) = sqlite_server.client.measurements(model=f"{project.name}-a")
    assert (measured.commit, measured.branch) == (project.sha("trunk"), "trunk")

    git(project.origin, "branch", BRANCH)
    project.commit("trunk", b="quick")
    project.commit(BRANCH, a="slow")
    done, summary = on_github(project, github, "pull_request")
    assert done.returncode == 1 and "1 of 1 changed model failed" in summary, done
    assert len(github.own) == 1 and github.own[0].endswith(summary) and project.sha(BRANCH)[:12] in summary

    project.commit(BRANCH, a="tidy")
    done, _ = on_github(project, github, "pull_request")
    assert done.returncode == 0 and len(github.own) == 1 and "1 changed model passed" in github.own[0], done
    assert sqlite_server.client.model(f"{project.name}-a").version == 1
    with pytest.raises(Forbidden):
        sqlite_server.client_with(project.token).add_model(f"{project.name}-a", relu_graph(label="slow"))


def test_a_check_that_cannot_start_says_so_in_the_comment(project, github):
    git(project.origin, "branch", BRANCH)
    project.commit(BRANCH, a="tidy")
    port = free_port()
    done, _ = on_github(project, github, "pull_request", url=f"http://127.0.0.1:{port}")
    assert done.returncode == 3 and "does not answer" in github.own[0] and str(port) not in github.own[0], done
    # Its checkout is the base, which must not pass as a change of nothing.
    done, _ = on_github(project, github, "pull_request_target")
    assert done.returncode == 2 and len(github.own) == 1 and "nothing of the pull request" in github.own[0], done


def test_a_fork_has_no_secret_and_cannot_comment(project, github):
    git(project.origin, "branch", BRANCH)
    project.commit(BRANCH)
    done, summary = on_github(project, github, "pull_request", token="", url="")
    assert done.returncode == 0 and "No model has changed" in summary and not github.comments, done
    project.commit(BRANCH, a="tidy")
    done, summary = on_github(project, github, "pull_request", token="", **{"comment-token": READING})
    assert done.returncode == 2 and "Warning" in done.stderr and "TOKEN" in summary and not github.comments, done


def on_gitlab(project, host, job, commit, **variables):
    muster = project.folder / "muster"
    if not muster.exists():
        git(project.folder, "init", "-b", "stable", muster)
        for name in ("pyproject.toml", "constraints.txt"):
            (muster / name).write_bytes((ROOT / name).read_bytes())
        git(muster, "add", ".")
        git(muster, "commit", "-m", "Muster")
    variables |= {
        "GITLAB_CI": "true",
        "CI_API_V4_URL": f"{host.url}/api/v4",
        "CI_COMMIT_SHA": commit,
        "CI_DEFAULT_BRANCH": "trunk",
        "CI_JOB_URL": f"{host.url}/team/models/-/jobs/99",
        "MUSTER_REPOSITORY": muster.as_uri(),
        "MUSTER_REF": "stable",
        "MUSTER_LAB": LAB,
        "MUSTER_URL": project.url,
        "MUSTER_TOKEN": project.token,
        "MUSTER_COMMENT_TOKEN": WRITING,
    }
    keys = {**TEMPLATE[TEMPLATE[job]["extends"]], **TEMPLATE[job]}
    lines = []
    for line in (*keys["before_script"], *keys["script"]):
        is_reference = isinstance(line, list)
        lines += TEMPLATE[line[0]][line[1]] if is_reference else [line]
    done = project.run(commit, ["bash", "-eo", "pipefail", "-c"], [("\n".join(lines), {})], variables)
    artifacts = keys["artifacts"]
    assert artifacts["when"] == "always" and all((project.clone / x).exists() for x in artifacts["paths"]), done
    return done, ElementTree.parse(project.clone / artifacts["reports"]["junit"]).findall(".//failure")


def test_the_template(project, sqlite_server):
    with GitLab().serving() as host:
        main = {"CI_COMMIT_BRANCH": "trunk", "MUSTER_MAIN_TOKEN": project.main_token}
        done, failures = on_gitlab(project, host, "muster-bench", project.sha("trunk"), **main)
        assert (done.returncode, failures) == (0, []), done
        assert sqlite_server.client.model(f"{project.name}-a").version == 1

        request = {
            "CI_MERGE_REQUEST_IID": "7",
            "CI_MERGE_REQUEST_PROJECT_ID": "5",
            "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME": BRANCH,
            "CI_MERGE_REQUEST_DIFF_BASE_SHA": project.sha("trunk"),
            "CI_MERGE_REQUEST_TARGET_BRANCH_SHA": "",
        }
        git(project.origin, "branch", BRANCH)
        project.commit("trunk", b="quick")
        project.commit(BRANCH, a="slow")
        done, failures = on_gitlab(project, host, "muster-check", project.sha(BRANCH), **request)
        assert (done.returncode, len(failures)) == (1, 1) and "1 of 1 changed model failed" in host.own[0], done

        (project.origin / LAB).write_text("budget = []\n" + (project.origin / LAB).read_text())
        project.commit(BRANCH)
        done, failures = on_gitlab(project, host, "muster-check", project.sha(BRANCH), **request)
        assert (done.returncode, len(failures), len(host.own)) == (2, 1, 1), done
        assert "Did you mean 'budgets'" in host.own[0]
