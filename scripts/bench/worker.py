"""Run one workload for one contender and print its figures as one JSON line.

Usage: worker.py ADAPTER WORKLOAD URL WIRE
"""

import asyncio
import gc
import importlib
import json
import resource
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

Figures = dict[str, float]

PROMPT = "Add the numbers."
DELTAS = 5000
AGENTS = 500
calls: list[int] = []


def function(name: str, sync: bool) -> Callable[..., Any]:
    def plain(a: int, b: int) -> int:
        calls.append(a)
        return a + b

    async def coroutine(a: int, b: int) -> int:
        return plain(a, b)

    fn: Callable[..., Any] = plain if sync else coroutine
    fn.__name__ = fn.__qualname__ = name
    fn.__doc__ = "Add two integers.\n\nArgs:\n    a: The first.\n    b: The second.\n"
    return fn


def check(what: str, got: object, expected: object) -> None:
    if got != expected:
        raise SystemExit(f"wrong {what}: {got!r:.120}, expected {expected!r:.120}")


def peak_mb() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


async def timed(job: Callable[[], Awaitable[None]]) -> tuple[float, float]:
    """CPU and wall seconds. CPU includes work the job leaves in the background."""
    gc.collect()  # or a full collection owed by the imports may land in the timing
    cpu, start = time.process_time(), time.perf_counter()
    await job()
    wall = time.perf_counter() - start
    for _ in range(50):
        mark = time.process_time()
        await asyncio.sleep(0.03)
        if time.process_time() - mark < 0.005:
            break
    return time.process_time() - cpu, wall


class Bench:
    """The workloads. A round is one model request; a run's last is its answer."""

    def __init__(self, adapter: Any, url: str, wire: str) -> None:
        connect = adapter.connect if wire == "chat" else getattr(adapter, f"connect_{wire}")
        self.adapter, self.connect = adapter, partial(connect, url)

    def functions(self, count: int) -> list[Callable[..., Any]]:
        names = ["add", *(f"spare_{i}" for i in range(9))][:count]
        return [function(name, hasattr(self.adapter, "SYNC")) for name in names]

    def agents(
        self, count: int, rounds: int, tools: int = 10, deltas: int = 1, delay: int = 0
    ) -> list[Any]:
        """Agents that share a client; one agent serves all runs if it is STATELESS."""
        model = self.connect(f"bench-t{rounds - 1}-n{deltas}-d{delay}")
        wrapped = [self.adapter.wrap(fn) for fn in self.functions(tools)]
        if hasattr(self.adapter, "STATELESS"):
            return [self.adapter.build(model, wrapped)] * count
        return [self.adapter.build(model, wrapped) for _ in range(count)]

    async def drive(self, agents: list[Any], rounds: int, at_once: bool = False) -> None:
        calls.clear()
        runs = (self.adapter.run(agent, PROMPT) for agent in agents)
        answers = await asyncio.gather(*runs) if at_once else [await r for r in runs]
        check("answer", set(answers), {"done"})
        check("tool calls", sorted(calls), sorted([*range(rounds - 1)] * len(agents)))

    async def per_round(self, runs: int, rounds: int) -> tuple[float, float]:
        await self.drive(self.agents(2, 3), 3)
        agents = self.agents(runs, rounds)
        cpu, wall = await timed(lambda: self.drive(agents, rounds))
        return cpu * 1e3 / runs / rounds, wall * 1e3 / runs / rounds

    async def cold(self) -> Figures:
        await self.drive(self.agents(1, 2, tools=1), 2)
        return {"cold_cpu_ms": time.process_time() * 1e3, "cold_rss_mb": peak_mb()}

    async def warm(self) -> Figures:
        cpu, wall = await self.per_round(runs=15, rounds=10)
        return {"warm_cpu_ms": cpu, "warm_wall_ms": wall}

    async def growth(self) -> Figures:
        cpu, wall = await self.per_round(runs=1, rounds=200)
        return {"growth_cpu_ms": cpu, "growth_wall_ms": wall}

    async def stream(self) -> Figures:
        if not hasattr(self.adapter, "stream"):
            return {}

        async def consume(agents: list[Any], deltas: int) -> None:
            expected = [f"w{i % 100:02} " for i in range(deltas - 1)] + ["done"]
            for agent in agents:
                parts = [part async for part in self.adapter.stream(agent, PROMPT)]
                check("streamed text", "".join(parts), "".join(expected))

        await timed(lambda: consume(self.agents(1, 1, tools=0, deltas=50), 50))
        agents = self.agents(2, 1, tools=0, deltas=DELTAS)
        cpu, wall = await timed(lambda: consume(agents, DELTAS))
        scale = 1e6 / DELTAS / len(agents)
        return {"stream_cpu_us": cpu * scale, "stream_wall_us": wall * scale}

    async def crowd(self) -> Figures:
        """Ten times `fanout`, to show how the cost grows."""
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 2**16), most))
        return {"crowd_cpu_s": (await self.fanout(10 * AGENTS))["fanout_cpu_s"]}

    async def fanout(self, count: int = AGENTS) -> Figures:
        first, *agents = self.agents(count + 1, 3, delay=200)
        await self.drive([first], 3)
        cpu, wall = await timed(lambda: self.drive(agents, 3, at_once=True))
        return {"fanout_wall_s": wall, "fanout_cpu_s": cpu, "fanout_rss_mb": peak_mb()}

    async def build(self) -> Figures:
        """An agent from 10 ready tools ("build") and from 10 functions ("define")."""
        build, wrap = self.adapter.build, self.adapter.wrap
        model = self.connect("bench-t0-n1-d0")
        tools = [wrap(fn) for fn in self.functions(10)]

        def median_us(make: Callable[[list[Any]], object]) -> float:
            samples = []
            for functions in [self.functions(10) for _ in range(25)]:
                start = time.perf_counter()
                make(functions)
                samples.append(time.perf_counter() - start)
            return sorted(samples)[len(samples) // 2] * 1e6

        return {
            "build_us": median_us(lambda _: build(model, tools)),
            "define_us": median_us(lambda fns: build(model, [wrap(f) for f in fns])),
        }


async def main(adapter: Any, workload: str, url: str, wire: str) -> None:
    figures = await getattr(Bench(adapter, url, wire), workload)()
    print("RESULT", json.dumps(figures), flush=True)


if __name__ == "__main__":
    asyncio.run(main(importlib.import_module(f"adapters.{sys.argv[1]}"), *sys.argv[2:]))
