"""Estimates from one probe of each back end, against real workers' times. With --alarms, false alarms in ten probes.

Give only models on which no constant was chosen, so that the errors say what a new model can expect.
"""

import contextlib
import itertools
import statistics
import tempfile
from functools import partial
from typing import NamedTuple

from app.backends.interface import BackendConfig
from app.backends.table import open_backend
from app.capability.changes import changes
from app.client import outputs_of
from app.errors import MusterError, NoDevice
from app.measuring.probe.full import probe
from app.settings import Settings
from benchmarks.support import classic, inputs_for, models_parser, read_models, table
from tests.support.processes import Server, eventually

# These ship with onnx. Keep them out of any tuning.
HELD_OUT = ("densenet121", "inception_v2", "bvlc_alexnet", "zfnet512")
WORKERS = {"numpy": "local-0", "onnxruntime": "local-onnxruntime", "openvino": "local-openvino"}


class Outcome(NamedTuple):
    estimated_us: float
    range_us: tuple[float, float]
    real_us: float

    @property
    def error(self):
        return abs(self.estimated_us / self.real_us - 1)

    @property
    def is_in_range(self):
        return self.range_us[0] <= self.real_us <= self.range_us[1]


def probe_of(backend):
    return probe(partial(open_backend, BackendConfig(backend)))


def estimates_of(client, name, inputs):
    shapes = {key: array.shape for key, array in inputs.items()}
    for backend in WORKERS:
        with contextlib.suppress(NoDevice):
            yield backend, client.place(model=name, shapes=shapes, devices=[f"probed-{backend}"])


def compared(client, name, inputs, plans):
    for backend in WORKERS:
        plan = plans.get(backend)
        if plan is None or plan.estimated_us is None:
            print(f"{name} has no estimate on {backend}.")
            continue
        try:
            real_us = statistics.median(run_us(client, name, inputs, WORKERS[backend]) for _ in range(9))
        except MusterError as error:
            print(f"{name} does not run on {backend}: {error.detail[:200]}")
            continue
        yield backend, Outcome(plan.estimated_us, plan.range_us, real_us)


def run_us(client, name, inputs, device):
    run = client.run(inputs, model=name, devices=[device], fallback=False).run
    outputs_of(run)  # It raises the run's error.
    return run.steps[0].us


def outcomes_of(models):
    """By model and back end."""
    documents = {backend: probe_of(backend) for backend in WORKERS}
    with tempfile.TemporaryDirectory() as folder, Server(folder, extra_workers="onnxruntime openvino") as server:
        client = server.client
        eventually(lambda: len(list(client.workers())) == len(WORKERS), 90)
        for backend, document in documents.items():
            server.add(f"probed-{backend}", document.to_json(), "CPU")
        for name, content, _ in models:
            client.add_model(name, content)
        # All come before the first run, from which they would learn.
        estimates = {name: dict(estimates_of(client, name, inputs)) for name, _, inputs in models}
        return {name: dict(compared(client, name, inputs, estimates[name])) for name, _, inputs in models}


def summary(outcomes):
    median = statistics.median(x.error for x in outcomes)
    shares = (statistics.mean(x.error <= 0.4 for x in outcomes), statistics.mean(x.is_in_range for x in outcomes))
    return len(outcomes), *(f"{share:.0%}" for share in (median, *shares))


def loss_of_choice(outcomes):
    """The real time of the back end with the best estimate, over that of the fastest."""
    return min(outcomes, key=lambda x: x.estimated_us).real_us / min(x.real_us for x in outcomes)


def print_errors(models):
    found = outcomes_of(models)
    rows = [
        (name, by, round(x.estimated_us), round(x.real_us), x.error) for name in found for by, x in found[name].items()
    ]
    table(("Model", "Back end", "Estimated, us", "Took, us", "Error"), rows)
    rows = [(backend, *summary([x[backend] for x in found.values() if backend in x])) for backend in WORKERS]
    table(("Back end", "Models", "Median error", "Within 40%", "The range holds"), rows)
    losses = [loss_of_choice(x.values()) for x in found.values() if len(x) > 1]
    print(f"The fastest was picked for {losses.count(1)} of {len(losses)}.")
    print(f"The worst pick took {max(losses):.2f} times the fastest's time.")


def print_alarms():
    documents = [probe_of("numpy") for _ in range(10)]
    found = (changes(a, b, Settings().slowdown_threshold) for a, b in itertools.pairwise(documents))
    alarms = [worse for each in found if (worse := [change.detail for change in each if change.regression])]
    print(f"{len(alarms)} false alarms in ten probes", *alarms, sep="\n")


if __name__ == "__main__":
    parser = models_parser(__doc__)
    parser.add_argument("--alarms", action="store_true")
    asked = parser.parse_args()
    if asked.alarms:
        print_alarms()
    else:
        shipped = [(name, content := classic(name), inputs_for(content)) for name in HELD_OUT]
        print_errors([*shipped, *read_models(asked.models)])
