"""`muster tune` against a benchmark of every variant, on one runtime. Give it a back end, and then files."""

import itertools
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from app.results.variants import changes_in, variant_text
from benchmarks.support import own_models, table
from tests.support.processes import TOKEN, Process, Server, eventually

# An exhaustive search's best time is partly luck, so the two winners are measured again, in turns.
TURNS = 5
TURN_SECONDS = 1


def median_us(client, model, device, shapes, variant, seconds=None):
    started = client.start_benchmark([model], devices=[device], shapes=shapes, variant=variant, seconds=seconds)
    (measurement,) = client.wait_for_benchmark(started.id).measurements
    is_sound = not measurement.error and (measurement.accuracy is None or measurement.accuracy.passed)
    client.remove_measurement(measurement.id)  # A baseline would make the next one wait out noise.
    return measurement.metrics["medianUs"] if is_sound else float("inf")


def compare(client, model, device, shapes):
    offer = client.offered_variants(device)
    variants = [dict(zip(offer, values, strict=True)) for values in itertools.product(*offer.values())]
    time_of = partial(median_us, client, model, device, shapes)
    start = time.perf_counter()
    best = min(variants, key=time_of)
    exhausted = time.perf_counter()
    tuning = client.start_tuning([model], devices=[device], shapes=shapes)
    client.wait_for_benchmark(tuning.id)
    time_share = (time.perf_counter() - exhausted) / (exhausted - start)
    (result,) = client.tuning(tuning.id).results
    if result.best is None:
        return model, device, len(variants), result.reason, "", "", "", time_share
    client.remove_measurement(result.best.id)
    turns = [] if best == result.best.variant else range(TURNS)
    pairs = [[time_of(x, TURN_SECONDS) for x in (result.best.variant, best)] for _ in turns]
    over_best = statistics.median(ours / theirs for ours, theirs in pairs) if pairs else 1.0
    winners = [variant_text(changes_in(variant, offer)) for variant in (result.best.variant, best)]
    return model, device, len(variants), *winners, result.speed_up and float(result.speed_up), over_best, time_share


def main():
    runtime, rows = sys.argv.pop(1), []
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder), workers=0) as server:
        models = {}
        for name, content, inputs in own_models(__doc__):
            server.client.add_model(name, content)
            models[name] = {key: list(x.shape) for key, x in inputs.items()}
        flags = "--name", runtime, "--backend", runtime, "--option", "meter=none"
        with Process(Path(folder, "agent"), "agent", *flags, url=server.url, token=TOKEN) as agent:
            eventually(lambda: "is ready" in agent.log, 120)
            for name, shapes in models.items():
                rows.append(compare(server.client, name, runtime, shapes))
                print(*rows[-1], flush=True)
    table(("Model", "Runtime", "Variants", "Winner", "The best", "Gain", "Over the best", "Share of the time"), rows)


if __name__ == "__main__":
    main()
