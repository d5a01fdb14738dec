"""Where `auto` sends each model when a CPU and a GPU are both on offer, and how long each of them really takes."""

import json
import statistics
import tempfile
from pathlib import Path

import numpy as np
from onnx import helper

from app.client import outputs_of
from app.errors import NoDevice
from benchmarks.support import CLASSIC, classic, inputs_for, own_models, table
from tests.support.documents import onnx_model
from tests.support.processes import Process, Server, eventually

CPU, GPU = "local-0", "local-cupy"
BACKENDS = {CPU: "numpy", GPU: "cupy"}
RUNS = 10


def tiny():
    inputs = {"x": np.linspace(-1, 1, 16, dtype=np.float32)}
    nodes = [helper.make_node("Add", ["x", "x"], ["t"]), helper.make_node("Relu", ["t"], ["y"])]
    return "tiny", onnx_model(nodes, inputs, ["y"]).SerializeToString(), inputs


def probed(folder, backend):
    path = folder / f"{backend}.json"
    with Process(folder / backend, "probe", "--backend", backend, "-o", path) as probe:
        assert probe.process.wait() == 0, probe.log
    return json.loads(path.read_text())


def planned(server, name, content, inputs):
    """What `auto` chooses, and each device's estimate for the whole model."""
    server.client.add_model(name, content)
    plan = server.client.place(model=name, shapes={key: x.shape for key, x in inputs.items()}, require_worker=True)
    chosen = "+".join(sorted({step.device for step in plan.steps}))
    return chosen, {candidate.device: candidate.estimated_us / 1e3 for candidate in plan.candidates}


def measure(server, name, inputs, **options):
    """The worker's median time, and the outputs. Without a fallback, a failure cannot pass for a GPU run."""
    runs = [server.client.run(inputs, model=name, fallback=False, **options).run for _ in range(RUNS)]
    outputs = outputs_of(runs[-1])
    assert not any(step.emulated for run in runs for step in run.steps)
    return statistics.median(sum(step.us for step in run.steps) / 1e3 for run in runs[1:]), outputs


def relative_error(found, expected):
    pairs = [(found[name].astype(float), x.astype(float)) for name, x in expected.items()]
    return max(np.linalg.norm(a - b) / (np.linalg.norm(b) + 1e-6) for a, b in pairs)


def compare(server, name, inputs, chosen):
    """The times by device, and the error of the GPU's outputs."""
    times, outputs = {}, {}
    if chosen not in BACKENDS:
        times[chosen], _ = measure(server, name, inputs, require_worker=True)
    for device in BACKENDS:
        try:
            times[device], outputs[device] = measure(server, name, inputs, devices=[device])
        except NoDevice:
            continue
    return times, relative_error(outputs[GPU], outputs[CPU]) if GPU in outputs else None


def main():
    own = list(own_models(__doc__))
    models = [tiny(), *((name, x := classic(name, real_weights=True), inputs_for(x)) for name in CLASSIC), *own]
    with tempfile.TemporaryDirectory() as folder:
        documents = {device: probed(Path(folder), backend) for device, backend in BACKENDS.items()}
        with Server(folder, extra_workers="cupy") as server:
            # A new worker uploads a quick measurement of its own, which must not land on top of the probe's.
            eventually(lambda: sum(bool(x.revision) for x in server.client.devices()) == len(BACKENDS), 180)
            for device, document in documents.items():
                server.client.upload(device, document)
            # All are planned before any is run, so that no choice rests on a measured run.
            plans = {name: planned(server, name, content, inputs) for name, content, inputs in models}
            found = {name: compare(server, name, inputs, plans[name][0]) for name, _, inputs in models}
    report(documents, plans, found)


def report(documents, plans, found):
    for device, document in documents.items():
        print(f"{device}: {document['details']['product']} ({document['driverVersion']})")
    print()
    rows, regrets = [], []
    for name, (chosen, estimates) in plans.items():
        times, error = found[name]
        regrets.append(times[chosen] / min(times.values()))
        figures = [f"{x[device]:.3f}" if device in x else "-" for x in (estimates, times) for device in BACKENDS]
        rows.append((name, chosen, *figures, regrets[-1], "-" if error is None else f"{error:.1e}"))
    headers = "CPU estimate, ms", "GPU estimate, ms", "CPU, ms", "GPU, ms", "Chosen over fastest", "Relative error"
    table(("Model", "auto", *headers), rows)
    resnet = found["resnet50"][0]
    targets = [
        ("The tiny graph goes to", plans["tiny"][0], CPU),
        ("ResNet-50 goes to", plans["resnet50"][0], GPU),
        ("ResNet-50, CPU time over GPU time", resnet[CPU] / resnet[GPU], "at least 15"),
        ("Chosen over fastest, geometric mean", statistics.geometric_mean(regrets), "at most 1.10"),
        ("Chosen over fastest, worst model", max(regrets), "at most 1.10"),
    ]
    table(("Check", "Measured", "Target"), targets)
    findings = [
        (
            precision,
            ", ".join(x.get("flags", ())),
            ", ".join(x.get("unknown", ())),
            x.get("mantissaBits"),
            x.get("accumulatorBits"),
        )
        for precision, x in documents[GPU]["floatingPoint"].items()
    ]
    table(("GPU precision", "Flags found", "Unknown", "Mantissa bits", "Accumulator bits"), findings)


if __name__ == "__main__":
    main()
