"""The manual's examples run as they are written, and give what it shows."""

import contextlib
import os
import re
import subprocess
import sys
import uuid
from pathlib import Path

from tests.support.processes import Process, environment, eventually, free_port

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
        self.env = environment(data_dir=folder / "data", port=free_port()) | {"PATH": PATH, "no_proxy": "*"}
        # A CI service's own variables would name its branch.
        self.env = {key: value for key, value in self.env.items() if not key.startswith(("GITHUB_", "CI_"))}
        for role in ("AUTHOR", "COMMITTER"):
            self.env |= {f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "test@example.invalid"}
        self.status = 0
        (folder / "examples").symlink_to(ROOT / "examples")

    def enter(self, command, expected_lines):
        if command.endswith("&"):
            variables = [f"{key}={value}" for key, value in self.env.items()]
            program = ["env", "-C", str(self.folder), *variables, "bash", "-c", command.removesuffix("&")]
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
            self.enter(command.replace(":8470", f":{self.env['MUSTER_PORT']}"), expected_lines)
        assert entries and self.status == 0
        for program in blocks(page, "python"):
            subprocess.run([sys.executable, "-c", program], env=self.env, cwd=self.folder, check=True)


def test_the_guides_one_after_another(tmp_path):
    # The last one replaces an agent that the others need.
    guides = ["measure", "gate", "quantize", "tune", "place", "operate", "watch"]
    assert sorted(guides) == sorted(page.stem for page in (ROOT / "docs/guides").iterdir())
    with contextlib.ExitStack() as stack:
        terminal = Terminal(tmp_path, stack)
        for guide in guides:
            terminal.follow(f"docs/guides/{guide}.md")
    assert "lab-npu" in (tmp_path / "my-models/check.md").read_text()
    assert "cnn-int8" in (tmp_path / "lab.html").read_text()
