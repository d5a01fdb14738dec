"""How many 10% steps `muster history` finds in this machine's noise, and how many steps it makes up.

A real agent measures one model again and again. Series are then drawn from those results: each by itself, as for
results that are hours apart, or in runs of neighbours, which keeps the machine's slow and quick spells.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from app.results.changes import steps_in
from app.results.metrics import METRICS
from benchmarks.gate import convolutions
from benchmarks.support import table
from tests.support.processes import TOKEN, Process, Server, eventually

NAMES = ("medianUs", "quietUs")
STEP = 1.1
LENGTH = 60
# A step lies at least this far from the ends. It counts as found if one is reported within NEAR results of it.
MARGIN = 10
NEAR = 2
# Changes of version or driver that change nothing, in each series.
HARMLESS = 3
SERIES = 500
RUN_LENGTHS = {"Singly": 1, "In runs of 5": 5}


def record(seconds):
    """Each result's metrics."""
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder) / "server", workers=0) as server:
        flags = ("--name", "board", "--backend", "onnxruntime")
        with Process(Path(folder) / "agent", "agent", *flags, url=server.url, token=TOKEN) as agent:
            eventually(lambda: "board is ready" in agent.log, 60)
            client = server.client
            client.add_model("net", convolutions(20))
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                benchmark = client.wait_for_benchmark(client.start_benchmark(["net"], seconds=0.5).id)
                yield benchmark.measurements[0].metrics


def drawn(rng, recorded, run_length):
    starts = rng.integers(len(recorded), size=LENGTH // run_length)
    return np.take(recorded, (starts[:, None] + np.arange(run_length)).ravel(), mode="wrap")


def simulate(metric, recorded, run_length):
    """The shares found at a known change and at none, and the false steps in 1,000 results."""
    rng = np.random.default_rng(0)
    at_known = blind = false = 0
    for _ in range(SERIES):
        flat = drawn(rng, recorded, run_length)
        at = int(rng.integers(MARGIN, LENGTH - MARGIN + 1))
        stepped = np.r_[flat[:at], flat[at:] * STEP].tolist()
        harmless = rng.choice([x for x in range(1, LENGTH) if abs(x - at) > NEAR], HARMLESS, replace=False).tolist()
        at_known += any(step.at == at for step in steps_in(metric, stepped, [*harmless, at]))
        blind += any(abs(step.at - at) <= NEAR for step in steps_in(metric, stepped, harmless))
        false += len(steps_in(metric, flat.tolist(), harmless))
    return f"{at_known / SERIES:.0%}", f"{blind / SERIES:.0%}", 1000 * false / (SERIES * LENGTH)


def main(noises):
    rows = []
    for (name, origin), recorded in noises.items():
        low, middle, high = np.quantile(recorded, [0.16, 0.5, 0.84])
        for words, run_length in RUN_LENGTHS.items():
            found = simulate(METRICS[name], recorded, run_length)
            rows.append((origin, f"{(high - low) / 2 / middle:.1%}", words, *found))
    table(("Noise", "Spread", "Drawn", "Found at a known change", "Found blind", "False in 1,000"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=80, help="How long to record.")
    parser.add_argument("--verbose", action="store_true", help="Print what was recorded.")
    options = parser.parse_args()
    results = list(record(options.seconds))
    print(f"Recorded {len(results)} results.\n")
    noises = {(name, f"This machine's `{name}`"): [each[name] for each in results] for name in NAMES}
    if options.verbose:
        print(*noises.values(), sep="\n")
    noises["medianUs", "Normal"] = np.random.default_rng(0).normal(1000, 30, 10_000)
    main(noises)
