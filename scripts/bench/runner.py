"""The runner: its cost beside pydantic-ai with DBOS, when idle, at scale, and after a kill.

    uv run python scripts/bench/runner.py [peer] [idle] [scale] [takeover]

It starts PostgreSQL as the tests do, and installs the peer in an environment of its own.
"""

import asyncio
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

from cyclops import Agent, AgentConfig, get_model
from cyclops.core.testing import ScriptedModel
from cyclops.memory import Store, open_store
from cyclops.runner import Runner
from cyclops.runner._tables import claims

HERE = Path(__file__).parent
PEER = "pydantic-ai-slim[openai,dbos]==2.85.0 dbos==3.9.0 openai==3.76.1"
IDLE_S, TENANTS = 20, 100
NewDatabase = Callable[[], str]

DYING_WORKER = """
import asyncio, sys
from cyclops import Agent, AgentConfig, get_model
from cyclops.memory import open_store
from cyclops.memory._sessions import processes
from cyclops.runner import Runner

if sys.argv[2] == "another machine":  # Then nobody can look its process up.
    processes._pid_space = lambda: None

class Model:
    async def send(self, request, reply):
        print(flush=True)
        await asyncio.Future()

async def main():
    config = AgentConfig(model=get_model("acme", "m", adapter=Model()))
    agents = {"main": lambda session: Agent(config, session=session)}
    async with Runner(agents, open_store(sys.argv[1])) as runner:
        await runner.run("c", "Go.", id="r")

asyncio.run(main())
"""


def make_agent(session: Any) -> Agent:
    model = get_model("acme", "m", adapter=ScriptedModel("Done."))
    return Agent(AgentConfig(model=model), session=session)


async def peer(new_database: NewDatabase) -> None:
    own = [sys.executable]
    other = ["uv", "run", "-q", "--no-project", "--isolated", "--compile-bytecode"]
    other += [f"--with={pin}" for pin in PEER.split()] + ["python"]
    with subprocess.Popen([sys.executable, HERE / "server.py"], stdout=subprocess.PIPE) as server:
        assert server.stdout is not None
        url, figures = f"http://127.0.0.1:{int(server.stdout.readline())}/v1", {}
        try:
            for _, (name, python) in itertools.product(
                range(3), [("cyclops", own), ("dbos", other)]
            ):
                command = [*python, str(HERE / "runner_contender.py"), name, url, new_database()]
                result = json.loads(subprocess.check_output(command).splitlines()[-1])
                figures.setdefault(name, []).append(result)
        finally:
            server.kill()
    for key in "cpu_ms", "start_ms":
        ours, theirs = (statistics.median(r[key] for r in figures[n]) for n in ("cyclops", "dbos"))
        print(f"  {key}: {ours:.1f} against {theirs:.1f}, ratio {ours / theirs:.2f}")


async def idle(new_database: NewDatabase) -> None:
    with open_store(new_database()) as store:
        await fill(store, 10_000)
        async with Runner({"main": make_agent}, store):
            began = time.process_time()
            await asyncio.sleep(IDLE_S)
            print(f"  idle: {(time.process_time() - began) / IDLE_S:.2%} of a core")


async def fill(store: Store, finished: int) -> None:
    """Rows as the runner leaves them, with a paused run for each ten finished ones."""
    call = {"name": "pay", "arguments": {"amount": 5}, "reason": "asked", "tool_call_id": "c"}

    def insert(sql: Any) -> None:
        with sql.transaction():
            for number in range(finished + finished // 10):
                session, is_paused = f"tenant-{number % TENANTS}/{number}", number % 11 == 0
                sql(
                    "INSERT INTO cyclops_runs (session_id, id, kind, agent, status, created_at, "
                    "updated_at) VALUES (?, 'r', 'prompt', 'main', ?, 0, 0)",
                    *(session, "paused" if is_paused else "done"),
                )
                if is_paused:
                    sql(
                        "INSERT INTO cyclops_approvals (id, session_id, call, created_at, "
                        "expires_at) VALUES (?, ?, ?, 0, ?)",
                        *(session, session, json.dumps(call | {"id": session}), 2**60),
                    )
        if sql.engine == "postgresql":
            sql("ANALYZE")  # As autovacuum would have done by then.

    await store._database.run(insert)


def reads_of(store: Store) -> dict[str, Callable[[], Awaitable[object]]]:
    def find_work(sql: Any) -> None:
        claims.take_over_from_dead(sql, "worker", trusts_expiry=True)
        claims.claim_runs(sql, ["main"], "worker", 100)

    client, tenant = Runner({}, store, max_runs=0), "tenant-7/"
    return {
        "finding work": partial(store._database.run, find_work),
        "list_runs": client.list_runs,
        "list_runs of a status": partial(client.list_runs, status="paused"),
        "list_runs of a tenant": partial(client.list_runs, prefix=tenant),
        "list_approvals": client.list_approvals,
        "list_approvals of a tenant": partial(client.list_approvals, prefix=tenant, limit=10),
    }


async def scale(new_database: NewDatabase) -> None:
    with open_store(new_database()) as small, open_store(new_database()) as large:
        await fill(small, 10_000)
        await fill(large, 100_000)
        for name in reads_of(small):
            times: tuple[list[float], list[float]] = [], []
            for _ in range(60):
                for store, samples in zip((small, large), times, strict=True):
                    read, began = reads_of(store)[name], time.perf_counter()
                    await read()
                    samples.append((time.perf_counter() - began) * 1e3)
            few, many = map(min, times)
            print(f"  {name}: {few:.2f} ms, then {many:.2f} ms, ratio {many / few:.2f}")


async def takeover(new_database: NewDatabase) -> None:
    for place in "this machine", "another machine":
        command = [sys.executable, "-c", DYING_WORKER, url := new_database(), place]
        with open_store(url) as store, subprocess.Popen(command, stdout=subprocess.PIPE) as dying:
            assert dying.stdout is not None
            dying.stdout.readline()
            async with Runner({"main": make_agent}, store) as runner:
                dying.kill()
                began = time.perf_counter()
                await runner.result("c", "r")
                print(f"  takeover from {place}: {time.perf_counter() - began:.1f} s")


async def main() -> None:
    sys.path.insert(0, str(HERE.parents[1] / "tests"))
    from support.postgres import Postgres

    parts, numbers = [peer, idle, scale, takeover], itertools.count()
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        for name, new_database in [
            ("SQLite", lambda: f"sqlite:///{folder}/{next(numbers)}.db"),
            ("PostgreSQL", postgres.new_database),
        ]:
            print(name, flush=True)
            for part in parts:
                if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                    await part(new_database)


if __name__ == "__main__":
    asyncio.run(main())
