"""What is kept so that a long history need not be read gives the same answers as reading it."""

import random

import pytest
import sqlalchemy as sa

from app.errors import Invalid
from app.schemas.measurements import ErrorCode, OperationResult, Result
from app.store.database import Database
from app.store.packed_json import unpacked
from app.store.results import repeats
from app.store.tables import measurements, replays
from app.store.tables import repeats as repeats_table
from tests.support.agents import ManualAgent, relu_graph, timed
from tests.support.in_process import InProcessServer


@pytest.fixture
def store(tmp_path, database_url):
    with InProcessServer(tmp_path, database_url=database_url, workers=0) as server:
        database = Database(database_url)
        yield server, database
        database.close()


def test_verdicts_and_plans_are_those_of_a_twin_whose_history_is_read_whole(store):
    server, database = store
    client, rng = server.client, random.Random(0)
    agents = [ManualAgent(server, name) for name in ("kept", "read")]
    versions = [client.add_model("m", relu_graph(label="0")).version]
    pairs, outcomes = [], set()

    def measure():
        is_crash = rng.random() < 0.1
        result = (
            Result.failure(ErrorCode.CRASHED, "Gone.") if is_crash else timed(rng.choice([700, 900, 900, 1000, 1300]))
        )
        version = versions[-1] if rng.random() < 0.85 else rng.choice(versions)
        started = client.start_benchmark([f"m@{version}"], devices=["kept", "read"])
        with database.write() as connection:
            connection.execute(replays.delete().filter_by(device="read"))
        for agent in agents:
            agent.answer(result)
        pairs.append([x.id for x in client.benchmark(started.id).measurements])

    def on_both(action):
        return lambda: list(map(action, rng.choice(pairs)))

    actions = [measure] * 12 + [
        lambda: versions.append(client.add_model("m", relu_graph(label=str(len(versions)))).version),
        lambda: list(map(client.remove_measurement, pairs.pop(rng.choice([0, -1])))) if len(pairs) > 1 else None,
        on_both(client.accept_measurement),
        on_both(client.pin_measurement),
        on_both(lambda measurement_id: client.pin_measurement(measurement_id, pinned=False)),
    ]
    measure()
    for _ in range(50):
        try:
            rng.choice(actions)()
        except Invalid:
            continue  # A crash cannot be pinned.
        kept, read = (
            [(x.outcome, x.verdict.baseline, x.open) for x in client.measurements(device=a.name)] for a in agents
        )
        assert kept == read
        outcomes |= {(outcome, is_open) for outcome, _, is_open in kept}
        with database.read() as connection:
            newest = sa.select(sa.func.max(measurements.c.id)).group_by(*measurements.c["device", "model_version"])
            marked = sa.select(measurements.c.id).where(measurements.c.is_newest)
            assert set(connection.scalars(marked)) == set(connection.scalars(newest))
    assert {("PASSED", False), ("REGRESSION", True), ("REGRESSION", False)} <= outcomes


def test_results_share_their_operations_and_lose_nothing(store):
    server, database = store
    server.client.add_model("m", relu_graph())
    agent = ManualAgent(server, "d")
    sent = [
        [OperationResult(index=at, name=f"é{at}", op="Relu", us=us) for at, us in enumerate(x)]
        for x in ([1, None], [2, 3])
    ]
    for operations in sent:
        server.client.start_benchmark(["m"], devices=["d"])
        agent.answer(timed(100, operations=operations, notes=["Warm."]))
    assert [(x.operations, x.notes) for x in server.client.measurements()] == [(x, ["Warm."]) for x in sent[::-1]]
    with database.write() as connection:
        assert connection.scalar(sa.select(sa.func.count()).select_from(repeats_table)) == 2  # One is the task.
        assert repeats.unused(connection) == []
    server.client.delete_measurements("d")
    assert len(database.fetch(repeats.unused)) == 2


def test_a_stored_row_always_unpacks_the_same():
    value = {"outcome": "PASSED", "energyUj": 1, "source": "measured", "screening": False, "operationUs": [None, 2]}
    assert unpacked(bytes.fromhex("c39abe1049db50076be863da85c578a3d85a00")) == value
