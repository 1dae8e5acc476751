"""Runs per second on one and two workers, and the latency that Temporal adds to a run.

    uv run python scripts/bench/temporal.py

It starts a Temporal dev server and PostgreSQL as the tests do, and a model that takes 200 ms.
"""

import asyncio
import os
import statistics
import sys
import time
import uuid
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import psutil

from cyclops import Agent, AgentConfig
from cyclops.memory import open_store
from cyclops.temporal import AgentClient

HERE = Path(__file__).parent
MODEL_SECONDS, RUNS, AT_ONCE, LATENCY_RUNS = 0.2, 600, 100, 40


def agent(session: Any) -> Agent:
    config = AgentConfig(model="openai/m", api_base=os.environ["MODEL"], api_key="x")
    return Agent(config, session=session)


agents = {"agent": agent}


def slow_reply(request: object) -> str:
    time.sleep(MODEL_SECONDS)
    return "Done."


async def timed(run: Callable[[], Awaitable[object]]) -> float:
    start = time.perf_counter()
    await run()
    return time.perf_counter() - start


async def throughput(run: Callable[[], Awaitable[object]]) -> None:
    times: list[float] = []

    async def caller() -> None:
        while len(times) <= RUNS - AT_ONCE:
            times.append(await timed(run))

    processes = [psutil.Process(), *psutil.Process().children()]
    before = [sum(each.cpu_times()[:2]) for each in processes]
    seconds = await timed(lambda: asyncio.gather(*(caller() for _ in range(AT_ONCE))))
    print(f"{RUNS / seconds:.0f} runs/s, median {statistics.median(times):.1f} s,", end=" ")
    print(f"slowest {max(times):.1f} s")
    for each, start in zip(processes, before, strict=True):
        role = "worker" if "worker" in each.cmdline() else each.name()
        role = "client and model" if each is processes[0] else role
        print(f"  {role}: {(sum(each.cpu_times()[:2]) - start) / RUNS * 1000:.1f} ms CPU a run")


async def main() -> None:
    sys.path.insert(0, str(HERE.parents[1] / "tests"))
    from support.model_server import ModelServer
    from support.postgres import Postgres
    from support.temporal import Temporal

    with ModelServer() as model, Postgres() as postgres, Temporal() as temporal:
        model.default, os.environ["MODEL"] = slow_reply, model.url
        database, client = postgres.new_database(), await AgentClient.connect(temporal.address)

        async def remote() -> None:
            assert (await client.run(uuid.uuid4().hex, "Go.")).content == "Done."

        async def local() -> None:
            assert await agent(store.session(uuid.uuid4().hex)).arun("Go.") == "Done."

        for workers in 1, 2:
            temporal.start_worker("temporal:agents", "--store", database, cwd=HERE)
            await asyncio.gather(*(remote() for _ in range(20)))
            if workers == 1:
                with open_store(database) as store:
                    pairs = [(await timed(local), await timed(remote)) for _ in range(LATENCY_RUNS)]
                here, there = (statistics.median(each) * 1000 for each in zip(*pairs, strict=True))
                print(f"One run: {here:.0f} ms here, {there:.0f} ms on a worker", end=" ")
                print(f"(+{there - here:.0f} ms, {there / here:.2f} times)")
            print(f"{workers} worker(s): ", end="")
            await throughput(remote)


if __name__ == "__main__":
    asyncio.run(main())
