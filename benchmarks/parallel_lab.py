"""Eight stand-in boards on one host, against one. Each is a command that takes its time, as a board's tool does."""

import contextlib
import tempfile
import time
from pathlib import Path

from benchmarks.support import classic, table
from tests.support.processes import TOKEN, Process, Server, eventually

BOARDS = 8
MODELS = 3
BOARD = 'sleep 3; echo "Inference timings in us: Init: 9, First inference: 9, Warmup (avg): 9, Inference (avg): 9"'


def seconds_for(client, models, devices):
    start = time.perf_counter()
    benchmark = client.wait_for_benchmark(client.start_benchmark(models, devices=devices).id)
    assert all(each.status == "SUCCEEDED" for each in benchmark.measurements), benchmark
    return time.perf_counter() - start


def main():
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(Server(folder, workers=0))
        (folder / "board.sh").write_text(BOARD)
        models = [server.client.add_model(f"m{at}", classic("squeezenet")).name for at in range(MODELS)]
        names = [f"board-{at}" for at in range(BOARDS)]
        for name in names:
            flags = "--name", name, "--host", name, "--backend", "command"
            options = "--option", f"run=sh {folder}/board.sh {{model}}", "--option", "driver=1"
            agent = stack.enter_context(Process(folder / name, "agent", *flags, *options, url=server.url, token=TOKEN))
            eventually(lambda agent=agent: "is ready" in agent.log, 120)
        one, every = (seconds_for(server.client, models, devices) for devices in (names[:1], names))
    table(("One board, s", f"{BOARDS} boards, s", "Ratio"), [(one, every, every / one)])


if __name__ == "__main__":
    main()
