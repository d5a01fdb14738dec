"""A tiny model's round trip, throughput beside a bare endpoint, a mixed load on both databases, and a large upload."""

import contextlib
import http.client
import itertools
import json
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
from onnx.helper import make_node

from benchmarks.peer import MODEL
from benchmarks.support import median_ms, milliseconds, table
from tests.support.documents import capabilities, onnx_model
from tests.support.processes import TOKEN, Postgres, Server, bearer, eventually, free_port

CLIENTS, LOAD_SECONDS = 32, 60
INFER = (
    "POST",
    "/v2/models/relu/infer",
    {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [1] * 4}]},
)


def caller(port):
    """The standard library's client, as it takes the least of the two cores that the server shares."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)

    def call(method, path, body=None):
        connection.request(
            method, path, body and json.dumps(body).encode(), bearer(TOKEN) | {"Content-Type": "application/json"}
        )
        response = connection.getresponse()
        return b'"FAILED"' not in response.read() and response.status < 300

    return call


def load(port, clients, seconds, request):
    """Requests a second, the median and the 99th percentile in ms, and errors."""

    def client(number):
        call, rng, end, times, results = caller(port), random.Random(number), time.monotonic() + seconds, [], []
        while time.monotonic() < end:
            times.append(milliseconds(lambda: results.append(call(*request(rng)))))
        return times, results.count(False)

    with ThreadPoolExecutor(clients) as pool:
        times, errors = zip(*pool.map(client, range(clients)), strict=True)
    times = list(itertools.chain(*times))
    return round(len(times) / seconds), *np.quantile(times, [0.5, 0.99]).tolist(), sum(errors)


def mixed(rng):
    upload = "PUT", f"/v1/devices/d{rng.randrange(50)}/capabilities", capabilities(rng.uniform(0.5, 2))
    placement = "POST", "/v1/placements", {"model": "relu"}
    return rng.choice([upload, placement, INFER, (*placement[:2], {"model": "relu", "inputs": {"x": [1] * 4}})])


def megabytes(server):
    return round(sum(x.memory_info().rss for x in [server.process, *server.process.children(recursive=True)]) / 2**20)


def against_the_bare_endpoint(server):
    port, ours = free_port(), server.settings["port"]
    peer = subprocess.Popen(
        [sys.executable, "-m", "uvicorn", "benchmarks.peer:app", "--port", str(port), "--log-level", "error"]
    )
    try:
        eventually(lambda: any(x.status == "LISTEN" for x in psutil.Process(peer.pid).net_connections()))
        call = caller(ours)
        run, health = median_ms(lambda: call(*INFER), 500), median_ms(lambda: call("GET", "/v2/health/live"), 500)
        print(f"A warm run takes {run:.2f} ms, {run / health:.1f}x a health call\n")
        rows = [
            (name, n, *load(at, n, 5, lambda _: INFER))
            for name, at in (("Muster", ours), ("Bare", port))
            for n in (1, CLIENTS)
        ]
        table(("Server", "Clients", "Requests/s", "Median, ms", "p99, ms", "Errors"), rows)
    finally:
        peer.kill()


def large_upload(server):
    weights = {f"w{n}": np.zeros(2**24, np.float32) for n in range(16)}
    model = onnx_model([make_node("Sum", ["x", *weights], ["y"])], {"x": np.zeros(1, np.float32)}, ["y"], weights)
    content, before, peak = model.SerializeToString(), server.process.memory_info().rss, 0
    with ThreadPoolExecutor(1) as pool:
        upload = pool.submit(
            server.client.add_model, "large", (content[at : at + 2**20] for at in range(0, len(content), 2**20))
        )
        while not upload.done():
            peak = max(peak, server.process.memory_info().rss)
            time.sleep(0.01)
    print(f"Uploading {upload.result().bytes / 2**20:.0f} MB grew the server by {(peak - before) / 2**20:.0f} MB\n")


def main():
    rows = []
    for store in ("SQLite", "PostgreSQL"):
        with contextlib.ExitStack() as stack:
            url = stack.enter_context(Postgres()).new_database() if store == "PostgreSQL" else None
            server = stack.enter_context(Server(stack.enter_context(tempfile.TemporaryDirectory()), database_url=url))
            server.client.add_model("relu", MODEL)
            if url is None:
                against_the_bare_endpoint(server)
            server.client.register_many({"name": f"d{n}", "type": "GPU", "host": f"h{n // 2}"} for n in range(50))
            load(server.settings["port"], CLIENTS, 10, mixed)
            before = megabytes(server)
            rows.append(
                (store, *load(server.settings["port"], CLIENTS, LOAD_SECONDS, mixed), before, megabytes(server))
            )
            if url is None:
                large_upload(server)
    table(("Mixed load", "Requests/s", "Median, ms", "p99, ms", "Errors", "MB before", "MB after"), rows)


if __name__ == "__main__":
    main()
