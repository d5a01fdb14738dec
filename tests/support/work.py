"""Runs that take a while, for tests that interfere with them."""

from tests.support.documents import graph, tensor


def counting(server, trips, wait=False, **options):
    """Counts to `trips` in a Loop, at some tens of microseconds a trip."""
    body = {
        "operands": {"one": {"type": "TENSOR_INT64", "data": 1}},
        "operations": [{"op": "Add", "inputs": ["count", "one"], "outputs": ["next"]}],
        "inputs": ["trip", "go", "count"],
        "outputs": ["go", "next"],
    }
    scalar = tensor(type="TENSOR_INT64")
    model = graph([("y", "Loop", "n,,start", {"body": body})], n=scalar, start=scalar)
    return server.client.run({"n": trips, "start": 0}, wait, graph=model, encoding="data", **options).run


def counted(server, run):
    ended = server.client.wait(run.id)
    assert ended.status == "SUCCEEDED", ended.error
    return ended.outputs["y"].data[0]


ENDLESS = 2**62
A_SECOND_OR_TWO = 60_000
