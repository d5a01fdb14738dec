"""The strategies' plan costs over mixed fleets, and planning time by fleet and graph size."""

import random
import statistics
import tempfile
import threading

import psutil

from app.errors import NoDevice
from app.fleet.snapshot import Fleet
from app.planning.cost.workload import Workload
from app.planning.place import place
from app.schemas.plan_options import PlanOptions, Strategy
from benchmarks.support import CLASSIC, classic, inputs_for, median_ms, milliseconds, own_models, session, table
from tests.support.documents import F16, F32, capabilities, device, graph, resolved
from tests.support.processes import Server

OTHER_STRATEGIES = [strategy for strategy in Strategy if strategy is not PlanOptions().strategy]
RESNET_OPS = ["Conv", "BatchNormalization", "Relu", "MaxPool", "AveragePool", "Sum", "Gemm", "Reshape", "Softmax"]


def documents(rng, ops, count):
    """Made-up hosts: a CPU that runs everything, and three accelerators that each lack a fifth of the operators."""
    drivers = [{op: {} for op in ops if rng.random() < 0.8} for _ in range(200)]
    for at in range(count):
        ratio = rng.uniform(0.05, 0.8) if at % 4 else rng.uniform(1, 3)
        more = {"ops": rng.choice(drivers), "launchUs": rng.choice([20, 100, 400])} if at % 4 else {}
        document = capabilities({F32: ratio, F16: ratio, "TENSOR_INT64": ratio}, **more)
        yield {"name": f"d{at}", "type": "GPU" if at % 4 else "CPU", "host": f"h{at // 4}", "capabilities": document}


def costs(name, content, inputs):
    workload = Workload(resolved(content, {key: array.shape for key, array in inputs.items()}))
    rng = random.Random(0)
    ops = sorted({operation.op for operation in workload.graph.walk()})
    ratios = {strategy: [] for strategy in OTHER_STRATEGIES}
    for _ in range(20):
        fleet = Fleet.of(*(device(x["name"], x["capabilities"], x["type"]) for x in documents(rng, ops, 4)))
        workload = workload.detached()
        best = place(workload, fleet, PlanOptions()).estimated_us
        if not best:
            continue
        for strategy, found in ratios.items():
            try:
                found.append(place(workload, fleet, PlanOptions(strategy=strategy)).estimated_us / best)
            except NoDevice:
                continue
    return name, *(f"{statistics.geometric_mean(x):.2f} ({min(x):.2f} to {max(x):.1f})" for x in ratios.values() if x)


def by_fleet_size(server):
    rng = random.Random(0)
    content = classic("resnet50")
    peer = session(content)
    inputs = inputs_for(content)
    inference_ms = median_ms(lambda: peer.run(None, inputs), 5)
    server.client.add_model("resnet50", content)
    entries = list(documents(rng, RESNET_OPS, 10_000))
    registered = 0
    for size in (100, 1000, 10_000):
        for start in range(registered, size, 100):
            server.client.register_many(entries[start : start + 100])
        registered = size
        samples = []
        for _ in range(11):
            server.client.upload(f"d{4 * rng.randrange(size // 4)}", capabilities(rng.uniform(1, 3)))
            samples.append(milliseconds(lambda: server.client.place(model="resnet50")))
        typical = statistics.median(samples[1:])
        yield (
            size,
            samples[0],
            typical,
            typical / inference_ms,
            psutil.Process(server.process.pid).memory_info().rss // 2**20,
        )


def by_graph_size(server):
    rng = random.Random(0)
    ops = ["Relu", "Sum", "Softmax"]
    for size in (100, 1000, 10_000):
        listed = [
            (f"t{n + 1}", op := rng.choice(ops), f"t{n}" + (f",t{max(n - 3, 0)}" if op == "Sum" else ""), {})
            for n in range(size)
        ]
        model = graph(listed, shape=[512, 512])
        waits = []
        finished = threading.Event()

        def watch(waits=waits, finished=finished):
            while not finished.wait(0.01):
                waits.append(milliseconds(lambda: server.http.get("/healthz")))

        watcher = threading.Thread(target=watch)
        watcher.start()
        times = [milliseconds(lambda model=model: server.client.place(graph=model)) for _ in range(2)]
        finished.set()
        watcher.join()
        yield size, *times, max(waits, default=0.0)


def main():
    models = [(name, content := classic(name), inputs_for(content)) for name in CLASSIC] + list(own_models(__doc__))
    print("Plan cost over auto's, on 20 made-up hosts: geometric mean (range)\n")
    table(("Model", *OTHER_STRATEGIES), [costs(*model) for model in models])
    with tempfile.TemporaryDirectory() as folder, Server(folder, workers=0) as server:
        table(
            ("Devices", "First, ms", "After a change, ms", "ResNet-50 inferences", "Server, MB"),
            list(by_fleet_size(server)),
        )
        table(
            ("Operations, on 10,000 devices", "First, ms", "Again, ms", "Slowest health call, ms"),
            list(by_graph_size(server)),
        )


if __name__ == "__main__":
    main()
