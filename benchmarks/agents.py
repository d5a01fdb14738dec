"""What idle agents cost the server. Each speaks the real protocol over a connection of its own."""

import argparse
import asyncio
import random
import tempfile
import time

import httpx

from app.schemas.agents import LONGEST_WAIT_SECONDS
from benchmarks.support import table
from tests.support.agents import relu_graph
from tests.support.processes import Server, bearer


async def agent(url, token, name, joined, handed_out):
    async with httpx.AsyncClient(
        base_url=url, headers=bearer(token), timeout=120, verify=False, trust_env=False
    ) as http:
        device = {"version": "0", "backend": "litert", "type": "CPU", "product": "Board", "driverVersion": "1"}
        welcome = await http.put(f"/v1/agents/{name}", json=device | {"machine": name})
        joined.set()
        # The first wait is cut short at random, as agents in a real lab start at different times.
        wait_seconds = random.uniform(1, LONGEST_WAIT_SECONDS)
        while True:
            params = {"waitSeconds": wait_seconds, "instance": welcome.json()["instance"]}
            answer = await http.post(f"/v1/agents/{name}/work", params=params)
            if answer.raise_for_status().status_code == 200:
                handed_out.set()
                return
            wait_seconds = LONGEST_WAIT_SECONDS


async def share_of_a_core(server, seconds):
    before = sum(server.process.cpu_times()[:2])
    await asyncio.sleep(seconds)
    return (sum(server.process.cpu_times()[:2]) - before) / seconds


async def main(server, count, seconds):
    alone = await share_of_a_core(server, seconds / 4)
    token, handed_out, tasks = server.token("agent"), asyncio.Event(), []
    for number in range(count):
        joined = asyncio.Event()
        tasks.append(asyncio.create_task(agent(server.url, token, f"board-{number}", joined, handed_out)))
        await joined.wait()
    holding = await share_of_a_core(server, seconds)
    online = sum(each.online for each in server.client.agents())

    server.client.add_model("relu", relu_graph())
    start = time.perf_counter()
    await asyncio.to_thread(server.client.start_benchmark, ["relu"], devices=["board-0"])
    await handed_out.wait()
    delay_ms = (time.perf_counter() - start) * 1e3
    for task in tasks:
        task.cancel()
    table(
        ("Agents online", "Share of a core without them", "With them", "From a request to its agent, ms"),
        [(online, f"{alone:.3f}", f"{holding:.3f}", delay_ms)],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=100, help="Two rounds of every agent's calls")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Server(folder, workers=0) as running:
        asyncio.run(main(running, options.agents, options.seconds))
