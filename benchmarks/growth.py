"""What a long history costs. The last release measures one night, SQL repeats it, and this version opens the store."""

import argparse
import contextlib
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import sqlalchemy as sa

from app.schemas.measurements import OperationResult
from benchmarks.support import milliseconds, table
from tests.support.agents import ManualAgent, relu_graph, timed
from tests.support.processes import MUSTER, Postgres, Server, environment, eventually

MODELS = [f"m{at:02}" for at in range(50)]
DEVICES = [f"d{at:03}" for at in range(100)]
DAY_US = 86_400 * 10**6
rng = random.Random(0)


def result():
    """With 30 operations, each timed."""
    names = (f"model/block_{at}/conv/Conv2D" for at in range(30))
    operations = [
        OperationResult(index=at, name=name, op="CONV_2D", accelerated=True, us=round(rng.uniform(1, 99), 1))
        for at, name in enumerate(names)
    ]
    return timed(
        rng.randrange(1000, 1020), load_us=2510.3, first_us=1310.8, peak_bytes=5_210_112, operations=operations
    )


def measure_one_device(server):
    for name in MODELS:
        server.client.add_model(name, relu_graph(label=name))
    agent, *_ = [ManualAgent(server, name) for name in DEVICES]
    server.client.start_benchmark(MODELS, devices=[agent.name])
    for _ in MODELS:
        # The release takes a result without the agent's instance.
        path = f"/v1/agents/{agent.name}/work/{agent.take().id}"
        server.http.put(path, content=result().model_dump_json()).raise_for_status()


def repeat(engine, nights):
    tables = sa.MetaData()
    tables.reflect(engine, only=["measurements", "benchmarks", "devices"])
    measurements, benchmarks, devices = (tables.tables[x] for x in ("measurements", "benchmarks", "devices"))
    with engine.begin() as connection:
        benchmark = connection.execute(benchmarks.select()).one()._asdict()
        for night in range(nights):
            began = f"{time.time_ns() // 1000 - (nights - night) * DAY_US:014x}"
            connection.execute(benchmarks.insert(), benchmark | {"id": began})
            # A model's and a device's name fill the rest of an id.
            own = {"id": began + measurements.c.model + devices.c.name + "abc", "device": devices.c.name}
            own["benchmark_id"] = sa.literal(began)
            copies = sa.select(*(own.get(column.name, column) for column in measurements.c))
            copies = copies.join_from(measurements, devices, sa.true()).where(
                measurements.c.benchmark_id == benchmark["id"]
            )
            connection.execute(measurements.insert().from_select(measurements.c.keys(), copies))


def stored_bytes(engine):
    of_postgres = "SELECT pg_database_size(current_database())"
    of_sqlite = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    with engine.connect() as connection:
        return connection.exec_driver_sql(of_sqlite if engine.name == "sqlite" else of_postgres).scalar_one()


def start(server):
    super(Server, server).start()
    eventually(server.is_ready, 7200)


def everyday_ms(server):
    client = server.client
    found = {"A first placement, ms": milliseconds(lambda: client.place(model=MODELS[0]))}
    found["An agent's start, ms"] = milliseconds(lambda: ManualAgent(server, DEVICES[1]))
    agent = ManualAgent(server, DEVICES[0])

    def verdict():
        client.start_benchmark(MODELS[:1], devices=[agent.name])
        agent.answer(result())

    def get(path):
        return lambda: server.http.get(path).raise_for_status()

    verdict()  # A series is read whole once, after the migration.
    newest = next(client.measurements()).id
    jobs = {
        "A measurement and its verdict": verdict,
        "The same, and a placement": lambda: (verdict(), client.place(model=MODELS[0])),
        "What needs attention": get("/"),
        "The table": get("/models"),
        "A model's page": get(f"/models/{MODELS[0]}"),
        "A device's page": get(f"/devices/{DEVICES[0]}"),
        "A page with the history": get(f"/measurements/{newest}"),
        "A page of measurements": get("/v1/measurements?status=SUCCEEDED"),
        "The list of benchmarks": get("/v1/benchmarks?limit=20"),
    }
    return found | {f"{name}, ms": statistics.median(milliseconds(job) for _ in range(5)) for name, job in jobs.items()}


def costs(released, nights, postgres):
    with tempfile.TemporaryDirectory() as folder:
        url = postgres.new_database() if postgres else f"sqlite:///{folder}/muster.db"
        engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool)
        with Server(Path(folder), program=[released], workers=0, database_url=url) as server:
            measure_one_device(server)
        repeat(engine, nights)
        count = (nights * len(DEVICES) + 1) * len(MODELS)
        found = {"Bytes a result, in the release": stored_bytes(engine) // count}
        server = Server(Path(folder), workers=0, database_url=url)
        try:
            found["The migration, s"] = milliseconds(lambda: start(server)) / 1e3
            found["Bytes a result, now"] = stored_bytes(engine) // count
            server.kill()
            found["Start-up, s"] = milliseconds(lambda: start(server)) / 1e3
            found |= everyday_ms(server)
        finally:
            server.kill()
        backup = [*MUSTER, "backup", f"{folder}/backup.zip"]
        options = {"env": environment(**server.settings), "check": True, "capture_output": True}
        return found | {"A backup, s": milliseconds(lambda: subprocess.run(backup, **options)) / 1e3}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("released", help="The last release's `muster` program")
    parser.add_argument("--nights", type=int, nargs="+", default=[4, 400], help="Each has 5,000 results")
    parser.add_argument("--postgres", action="store_true")
    asked = parser.parse_args()
    with Postgres() if asked.postgres else contextlib.nullcontext() as postgres:
        columns = [costs(asked.released, nights, postgres) for nights in asked.nights]
    rows = [(job, *(column[job] for column in columns), columns[-1][job] / columns[0][job]) for job in columns[0]]
    table(("", *(f"{5000 * nights:,} results" for nights in asked.nights), "Ratio"), rows)


if __name__ == "__main__":
    main()
