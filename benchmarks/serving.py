"""Round trips, throughput beside a bare endpoint, a mixed load on both databases, and a large upload."""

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
from functools import partial

import numpy as np
import psutil
from onnx.helper import make_node

from app.api.inference_codec import DATATYPES
from app.graph import framed_tensors, tensors
from benchmarks.peer import MODEL
from benchmarks.support import median_ms, milliseconds, models_parser, read_models, table
from tests.support.documents import capabilities, onnx_model
from tests.support.processes import TOKEN, Postgres, Server, bearer, eventually, free_port

CLIENTS, LOAD_SECONDS = 32, 60
GPUS = [{"name": f"d{n}", "type": "GPU", "host": f"h{n // 2}"} for n in range(50)]
INFER = (
    "POST",
    "/v2/models/relu/infer",
    {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [1] * 4}]},
)


def caller(port):
    """The standard library's client, as it takes the least of the two cores that the server shares."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)

    def call(method, path, body=None, raw=b""):
        text = json.dumps(body).encode() if body else b""
        headers = bearer(TOKEN) | {"Content-Type": "application/json"}
        if raw:
            headers[framed_tensors.LENGTH_HEADER] = str(len(text))
        connection.request(method, path, text + raw or None, headers)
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


def with_an_image(server):
    image = np.zeros((1, 3, 224, 224), np.float32)
    pool = onnx_model([make_node("GlobalAveragePool", ["x"], ["y"])], {"x": image}, ["y"])
    server.client.add_model("pool", pool.SerializeToString())
    call = caller(server.settings["port"])
    stated = {"name": "x", "datatype": "FP32", "shape": image.shape, "parameters": {"binary_data_size": image.nbytes}}

    def as_bytes(path, body):
        image[0, 0, 0, 0] += 1
        return call("POST", path, body, image.tobytes())

    def as_base64():
        image[0, 0, 0, 0] += 1
        return call("POST", "/v1/placements", {"model": "pool", "inputs": {"x": tensors.to_json(image, True)}})

    framed = {"model": "pool", "inputs": framed_tensors.detach({"x": image})[0]}
    ways = {
        "/v2, as bytes": lambda: as_bytes("/v2/models/pool/infer", {"inputs": [stated]}),
        "/v1, as bytes": lambda: as_bytes("/v1/placements", framed),
        "/v1, as base64": as_base64,
    }
    assert all(way() for way in ways.values())
    health = median_ms(lambda: call("GET", "/v2/health/live"), 500)
    times = {name: median_ms(way, 200) for name, way in ways.items()}
    table(("A 224 x 224 image", "ms", "Health calls"), [(name, ms, ms / health) for name, ms in times.items()])


def through_both_apis(server, models):
    """As bytes, from the same client. The two take turns, so that the machine's drift cancels."""
    call, rows = caller(server.settings["port"]), []
    for name, content, inputs in models:
        server.client.add_model(name, content)
        described, pieces = framed_tensors.detach(inputs)
        raw = b"".join(pieces)
        stated = [
            {
                "name": key,
                "datatype": DATATYPES[x.dtype.name],
                "shape": x.shape,
                "parameters": {"binary_data_size": x.nbytes},
            }
            for key, x in inputs.items()
        ]
        ways = (
            partial(call, "POST", "/v1/placements", {"model": name, "inputs": described}, raw),
            partial(call, "POST", f"/v2/models/{name}/infer", {"inputs": stated}, raw),
        )
        assert all(way() for way in ways)
        first, second = np.median([[milliseconds(way) for way in ways] for _ in range(300)], axis=0).tolist()
        rows.append((name, first, second, first / second))
    table(("Model", "/v1, ms", "/v2, ms", "Ratio"), rows)


def against_the_first_release(program):
    """Short turns of the mixed load on each."""
    with contextlib.ExitStack() as stack:
        folders = [stack.enter_context(tempfile.TemporaryDirectory()) for _ in range(2)]
        servers = [stack.enter_context(Server(folders[0])), stack.enter_context(Server(folders[1], program=[program]))]
        for server in servers:
            server.http.put("/v1/models/relu", content=MODEL).raise_for_status()
            server.http.post("/v1/devices", json={"devices": GPUS}).raise_for_status()
        turns = [[load(server.settings["port"], CLIENTS, 8, mixed) for server in servers] for _ in range(5)]
    now, before = np.median(turns[1:], axis=0)
    errors = np.sum(turns, axis=0)[:, -1]
    print(
        f"Mixed load: {now[0]:.0f} requests/s, {now[0] / before[0]:.2f} times the first release's. Errors: {errors}\n"
    )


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
    parser = models_parser(__doc__)
    parser.add_argument("--first-release", help="Its `muster` program")
    asked, rows = parser.parse_args(), []
    if asked.first_release:
        against_the_first_release(asked.first_release)
    for store in ("SQLite", "PostgreSQL"):
        with contextlib.ExitStack() as stack:
            url = stack.enter_context(Postgres()).new_database() if store == "PostgreSQL" else None
            server = stack.enter_context(Server(stack.enter_context(tempfile.TemporaryDirectory()), database_url=url))
            server.client.add_model("relu", MODEL)
            if url is None:
                against_the_bare_endpoint(server)
                with_an_image(server)
                through_both_apis(server, read_models(asked.models))
            server.client.register_many(GPUS)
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
