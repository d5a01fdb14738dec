"""A pull request that changes one of a lab's models, against `muster check` of it. Give files, an ONNX one first."""

import contextlib
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

import onnx

from benchmarks.support import milliseconds, own_models, table
from tests.support.processes import TOKEN, Process, Server, eventually

BACKENDS = ("onnxruntime", "openvino", "numpy")
TURNS = 3


def commit(branch):
    git = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid"]
    for arguments in (["init"], ["checkout", "-b", branch], ["add", "."], ["commit", "-m", branch]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)


def write_lab(server, models):
    entries = []
    for name, content, inputs in models:
        Path(f"{name}.model").write_bytes(content)
        server.client.add_model(name, content)
        shapes = ", ".join(f"{json.dumps(key)} = {list(x.shape)}" for key, x in inputs.items())
        entries.append(f'[models.{name}]\nfile = "{name}.model"\nshapes = {{ {shapes} }}\n')
    Path("muster.toml").write_text("\n".join(entries))


def main():
    models = list(own_models(__doc__))
    name, content, inputs = models[0]
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(Server(folder, workers=0))
        for backend in BACKENDS:
            flags = "--name", backend, "--backend", backend
            agent = stack.enter_context(Process(folder / backend, "agent", *flags, url=server.url, token=TOKEN))
            eventually(lambda agent=agent: "is ready" in agent.log, 120)
        (folder / "lab").mkdir()
        stack.enter_context(contextlib.chdir(folder / "lab"))
        write_lab(server, models)
        commit("main")
        changed = onnx.load_from_string(content)
        changed.doc_string = "Changed."
        Path(f"{name}.model").write_bytes(changed.SerializeToString())
        commit("change")
        shapes = [f"--shape={key}={','.join(map(str, x.shape))}" for key, x in inputs.items()]

        def seconds(*arguments):
            def run():
                done = server.cli("check", *arguments)
                assert done.returncode in (0, 1) and all(x in done.stdout for x in BACKENDS), done

            return milliseconds(run) / 1e3

        single = f"{name}.model", "--against", name, *shapes
        turns = [(seconds(*single), seconds("--base", "main")) for _ in range(TURNS)]
    alone, lab = map(statistics.median, zip(*turns, strict=True))
    table(("Models", "One file, s", "The pull request, s", "Ratio"), [(len(models), alone, lab, lab / alone)])


if __name__ == "__main__":
    main()
