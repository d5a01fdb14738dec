"""The manual's examples run as they are written, and give what it shows."""

import contextlib
import json
import os
import re
import subprocess
import sys
import uuid
from pathlib import Path

from tests.support.in_process import InProcessServer
from tests.support.processes import TOKEN, Process, environment, eventually, free_port

ROOT = Path(__file__).parents[1]
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def without_figures(text):
    """Times and the port differ from run to run, and the columns' widths with them."""
    return " ".join(re.sub(r"~?[\d.]+ (µs|ms|s)\b|(?<=127.0.0.1:)\d+", "N", text).split())


def shows(output, expected_lines):
    return all(without_figures(line) in without_figures(output) for line in expected_lines)


class Terminal:
    """Runs one line after another, as a user's shell would."""

    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.env = environment(data_dir=folder / "data", port=free_port()) | {"PATH": PATH, "COLUMNS": "200"}
        # A CI service's own variables would name its branch.
        self.env = {key: value for key, value in self.env.items() if not key.startswith(("GITHUB_", "CI_"))}
        for role in ("AUTHOR", "COMMITTER"):
            self.env |= {f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "test@example.invalid"}
        self.status = 0
        (folder / "examples").symlink_to(ROOT / "examples")

    def enter(self, command, expected_lines):
        if command.endswith("&"):
            variables = [f"{key}={value}" for key, value in self.env.items()]
            program = ["env", *variables, "bash", "-c", command.removesuffix("&")]
            process = self.stack.enter_context(Process(self.folder / uuid.uuid4().hex, program=program))
            eventually(lambda: shows(process.log, expected_lines), 90)
        elif command.startswith("cd "):
            self.folder /= command.removeprefix("cd ")
        elif command == "echo $?":
            assert [str(self.status)] == expected_lines
            self.status = 0
        else:
            assert self.status == 0, f"the line before '{command}' failed"
            name = re.match(r"export (\w+)=", command)
            script = f"{command}; printf %s ${name[1]}" if name else command
            ended = subprocess.run(
                ["bash", "-c", script], env=self.env, cwd=self.folder, capture_output=True, text=True
            )
            assert shows(ended.stdout + ended.stderr, expected_lines), ended
            self.status = ended.returncode
            self.env |= {name[1]: ended.stdout} if name else {}

    def follow(self, page):
        entries = re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.MULTILINE)[1:]
        for command, *expected_lines in [entry.splitlines() for entry in entries]:
            self.enter(command, expected_lines)
        assert entries and self.status == 0


def test_the_walk_through(tmp_path):
    with contextlib.ExitStack() as stack:
        Terminal(tmp_path, stack).follow("docs/walk-through.md")
    assert "lab-npu" in (tmp_path / "my-models/check.md").read_text()


def is_part_of(shown, whole):
    if isinstance(shown, dict):
        return all(is_part_of(value, whole[key]) for key, value in shown.items())
    if isinstance(shown, list):
        return len(shown) == len(whole) and all(map(is_part_of, shown, whole))
    return shown == whole


def test_the_requests_and_the_clients_example(tmp_path):
    with InProcessServer(tmp_path) as server:
        env = environment(url=server.url, token=TOKEN) | {"NO_PROXY": "*", "no_proxy": "*"}
        options = {"env": env, "cwd": ROOT, "text": True}
        helper = blocks("docs/capabilities.md", "sh")[0].splitlines()[0]
        for page in ("docs/capabilities.md", "docs/placement.md"):
            answers = subprocess.check_output(["bash", "-ec", f"{helper}\n{blocks(page, 'sh')[0]}"], **options)
            last = json.loads(f"[{answers.replace('}{', '},{')}]")[-1]
            assert is_part_of(json.loads(blocks(page, "json")[0]), last), last
        printed = subprocess.check_output([sys.executable, "-c", blocks("docs/client.md", "python")[0]], **options)
        assert printed == blocks("docs/client.md", "text")[0]
