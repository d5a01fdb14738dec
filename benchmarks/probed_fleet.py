"""Placements, a restart, the gate and the models page on devices that each carry a whole probe.

Every figure is the server's CPU time.
"""

import json
import random
import tempfile
from pathlib import Path

import psutil

from benchmarks.support import classic, inputs_for, median_ms, own_models, session, table
from tests.support.processes import Server

DEVICES, MODELS, IN_ROTATION = 1000, 50, 40


def cpu_ms(server, action=None):
    """For an action, or else since the server started."""
    process = psutil.Process(server.process.pid)
    before = sum(process.cpu_times()[:2]) if action else 0
    if action:
        action()
    return (sum(process.cpu_times()[:2]) - before) * 1e3


def at_speed(probe, factor, rng):
    timings = [row | {"us": row["us"] * factor * rng.uniform(0.97, 1.03)} for row in probe["timings"]]
    return probe | {"timings": timings}


def add_devices(server, probe, numbers):
    rng = random.Random(numbers.start)
    for start in numbers[::50]:
        server.client.register_many(
            {"name": f"d{n}", "host": f"h{n // 3}", "type": "CPU"}
            | {"capabilities": at_speed(probe, rng.uniform(0.5, 2), rng)}
            for n in range(start, start + 50)
        )


def placement_ms(server, models):
    return cpu_ms(server, lambda: [server.client.place(model=name) for name in models]) / len(models)


def models_page_ms(folder):
    """The first and a later view, after a restart."""
    with Server(folder, workers=0) as server:
        return [cpu_ms(server, lambda: server.http.get("/models").raise_for_status()) for _ in range(2)]


def placements_and_gate(folder, probe, names):
    with Server(folder, workers=0) as server:
        restart_ms = cpu_ms(server)
        first_ms, later_ms = placement_ms(server, names[:5]), placement_ms(server, names[:5] * 4)
        placement_ms(server, names)
        rotating_ms = placement_ms(server, names[:IN_ROTATION])
        slower = at_speed(probe, 10, random.Random(0))
        upload_ms = cpu_ms(server, lambda: server.client.upload("d0", slower))
        return restart_ms, upload_ms, (first_ms, later_ms, rotating_ms, placement_ms(server, names[:IN_ROTATION]))


def main():
    resnet = classic("resnet50")
    peer, inputs = session(resnet), inputs_for(resnet)
    inference_ms = median_ms(lambda: peer.run(None, inputs))
    content = next((content for _, content, _ in own_models(__doc__)), None) or classic("shufflenet")
    names = [f"m{n}" for n in range(MODELS)]
    with tempfile.TemporaryDirectory() as folder:
        with Server(folder, workers=0) as server:
            empty_start_ms = cpu_ms(server)
            server.cli("probe", "--seconds", 5, "-o", Path(folder, "probe.json")).check_returncode()
            probe = json.loads(Path(folder, "probe.json").read_text())
            for number, name in enumerate(names):
                # A doc string makes each a file of its own.
                server.client.add_model(name, content + b"\x32\x08%08d" % number)
            add_devices(server, probe, range(300))
        on_few_ms = models_page_ms(folder)
        with Server(folder, workers=0) as server:
            add_devices(server, probe, range(300, DEVICES))
        restart_ms, upload_ms, placements_ms = placements_and_gate(folder, probe, names)
        with Server(folder, workers=0) as server:
            add_devices(server, probe, range(DEVICES, 3000))
        on_many_ms = models_page_ms(folder)

    kinds = "First", "Later", f"With {IN_ROTATION} models in rotation", "The same, after a regressing upload"
    rows = [(kind, ms, ms / inference_ms) for kind, ms in zip(kinds, placements_ms, strict=True)]
    table((f"Placement on {DEVICES} devices", "ms", "ResNet-50 inferences"), rows)
    print(f"A restart takes {restart_ms / empty_start_ms:.2f} empty starts")
    print(f"A regressing upload with {MODELS} stored models takes {upload_ms:.0f} ms\n")
    views = zip(("First view", "Later"), on_few_ms, on_many_ms, strict=True)
    table(
        ("Models page", "300 devices, ms", "3,000, ms", "Ratio"), [(x, few, many, many / few) for x, few, many in views]
    )


if __name__ == "__main__":
    main()
