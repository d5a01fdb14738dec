"""The fleet page's time with 1,000 and with 10,000 devices, one of which changes before each request."""

import random
import statistics
import tempfile

from benchmarks.planning import RESNET_OPS, documents
from benchmarks.support import milliseconds, table
from tests.support.documents import capabilities
from tests.support.processes import Server


def page_ms(server, query, rng):
    samples = []
    for _ in range(25):
        server.client.upload("d0", capabilities(rng.uniform(1, 3)))
        samples.append(milliseconds(lambda: server.http.get("/fleet", params=query).raise_for_status()))
    return statistics.median(samples)


def main():
    rng, queries, times = random.Random(0), {"By host": {}, "Searched and sorted": {"q": "gpu", "sort": "f32"}}, []
    entries = list(documents(rng, RESNET_OPS, 10_000))
    with tempfile.TemporaryDirectory() as folder, Server(folder, workers=0) as server:
        for start in range(0, len(entries), 1000):
            server.client.register_many(entries[start : start + 1000])
            if start in (0, 9000):
                times.append([page_ms(server, query, rng) for query in queries.values()])
    rows = [(name, small, large, large / small) for name, small, large in zip(queries, *times, strict=True)]
    table(("Fleet page", "1,000 devices, ms", "10,000 devices, ms", "Ratio"), rows)


if __name__ == "__main__":
    main()
