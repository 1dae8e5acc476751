"""Killed workers and failing databases. Set KILLS to the number of kills for each database."""

import asyncio
import contextlib
import itertools
import os
import random
import resource
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from cyclops import Agent, CyclopsError
from cyclops.memory import StoreError, open_store
from cyclops.runner import Runner
from support.model_server import calls
from support.postgres import Postgres
from support.programs import forked_python, start_python
from support.serving import soon

KILLS = int(os.environ.get("KILLS", "8"))
ITEMS = ["first", "clerk/refund", "clerk/pay", "s1", "s2", "last"]


@contextlib.contextmanager
def workers(url, folder):
    """Yields a function that starts a worker, and returns its process."""
    (folder / "ledger").touch()
    command = [*forked_python(), Path(__file__).with_name("crashing_workers.py"), url, folder]
    started = []
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as parent:

        def start(max_attempts=100):
            print(max_attempts, file=parent.stdin, flush=True)
            started.append(psutil.Process(int(parent.stdout.readline())))
            return started[-1]

        try:
            yield start
        finally:
            for process in started:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()


@pytest.fixture(params=["sqlite", "postgresql", "pgbouncer"])
def url(request, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path}/agents.db"
    elif request.param == "postgresql":
        yield request.getfixturevalue("postgres").new_database()
    else:
        postgres = request.getfixturevalue("postgres")
        with postgres.behind_pgbouncer(postgres.new_database()) as pooled:
            yield pooled


@pytest.mark.timeout(120 + 10 * KILLS)
async def test_every_run_ends_and_pays_once_whenever_its_workers_are_killed(url, tmp_path):
    draw, ledger, jobs, notes = random.Random(1), tmp_path / "ledger", [], {}
    with open_store(url) as store, workers(url, tmp_path) as start_worker:
        client, running = Runner({}, store, max_runs=0), [start_worker(), start_worker()]

        async def has_ended():
            for pending in await client.list_approvals():
                await client.answer(pending.session_id, {pending.call.id: True})
            return all(run.status == "done" for run in await client.list_runs(limit=10_000))

        async def has_paid_more(than):
            await has_ended()
            if sum(run.status != "done" for run in await client.list_runs(limit=10_000)) < 3:
                jobs.append(f"job{len(jobs)}")
                await client.submit(jobs[-1], jobs[-1], agent="main")
            return ledger.stat().st_size > than

        for kill in range(KILLS):
            size = ledger.stat().st_size
            await soon(lambda size=size: has_paid_more(size), 120)
            notes[f"note{kill}"] = job = draw.choice(jobs[-3:])
            await draw.choice([client.steer, client.follow_up])(job, f"note{kill}")
            size = ledger.stat().st_size
            await soon(lambda size=size: has_paid_more(size), 120)
            await asyncio.sleep(draw.uniform(0, 0.1))
            victim = running.pop(draw.randrange(2))
            victim.send_signal(draw.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]))
            running.append(start_worker())
        await soon(has_ended, 100)
        ended = tmp_path / "ended"
        await soon(lambda: ended.exists() and set(ended.read_text().split()) == set(jobs))

        paid = [line.split()[0] for line in ledger.read_text().splitlines()]
        assert sorted(paid) == sorted(f"{job}/{item}" for job in jobs for item in ITEMS)
        for job in jobs:
            exported = await store.export_session(job)
            assert "outcome is unknown" not in str(exported) and not exported["queued"]
            assert not [message for message in exported["messages"] if message.get("is_error")]
            prompts = [m["content"] for m in exported["messages"] if m["role"] == "user"]
            assert sorted(prompts) == sorted([job, *(n for n in notes if notes[n] == job)])


async def test_a_run_that_keeps_killing_its_process_is_given_up(tmp_path):
    url = f"sqlite:///{tmp_path}/agents.db"
    with open_store(url) as store, workers(url, tmp_path) as start_worker:
        client = Runner({}, store, max_runs=0)
        worker = start_worker(max_attempts=2)
        id = await client.submit("poison", "poison", agent="main")
        for _ in range(2):
            await soon(lambda worker=worker: not worker.is_running())
            worker = start_worker(max_attempts=2)
        with pytest.raises(CyclopsError, match="given up after 2 attempts"):
            await client.result("poison", id)
    assert (tmp_path / "deaths").read_text() == "\n\n"


async def test_a_frozen_worker_loses_its_run_and_starts_no_more_tools(
    store_url, server, monkeypatch
):
    program = """
        import asyncio, os, signal, sys
        from cyclops import Agent, AgentConfig
        from cyclops.memory import open_store
        from cyclops.memory._sessions import leases
        from cyclops.runner import Runner

        leases.LEASE_S, leases.RENEW_EVERY_S = 1, 0.2

        async def step(n: int) -> None:
            print(n, flush=True)
            os.kill(os.getpid(), signal.SIGSTOP)

        async def main():
            config = AgentConfig(model="openai/m", api_base=sys.argv[2], api_key="x")
            config.tool_execution = "sequential"
            agents = {"main": lambda session: Agent(config, [step], session=session)}
            async with Runner(agents, open_store(sys.argv[1])) as runner:
                print((await runner.run("c", "Go.", id="r")).content)

        asyncio.run(main())
    """
    monkeypatch.setattr("cyclops.runner._dispatcher.RENEW_EVERY_S", 0)
    server.script(calls(("step", {"n": 1}), ("step", {"n": 2})), "Done.")
    ran = []

    def step(n: int) -> None:
        ran.append(n)

    with open_store(store_url) as store, start_python(program, store_url, server.url) as frozen:
        try:
            assert frozen.stdout.readline() == "1\n"
            agents = {"main": lambda session: Agent(server.config(), [step], session=session)}
            async with Runner(agents, store) as runner:
                await runner.result("c", "r")
            frozen.send_signal(signal.SIGCONT)
            assert (frozen.communicate(timeout=30)[0], ran) == ("Done.\n", [2])
        finally:
            frozen.kill()


async def test_an_outage_refuses_new_runs_and_loses_none_under_way(server, caplog):
    began, may_end, ran = asyncio.Event(), asyncio.Event(), itertools.count()

    async def pay() -> str:
        began.set()
        await may_end.wait()
        return f"Payment {next(ran)}."

    server.script(calls(("pay", {})), lambda request: request["messages"][-1]["content"])
    agents = {"main": lambda session: Agent(server.config(), [pay], session=session)}
    with Postgres() as postgres, open_store(postgres.new_database()) as store:
        async with Runner(agents, store, max_attempts=1) as runner, Runner(agents, store):
            waiting = asyncio.create_task(runner.run("c", "Pay."))
            await began.wait()
            postgres.stop()
            may_end.set()
            with pytest.raises(StoreError, match="Cannot use the store"):
                await runner.submit("other", "Hi.")
            await soon(lambda: "cannot look for work" in caplog.text)
            await asyncio.sleep(float(os.environ.get("OUTAGE_S", "1")))
            postgres.start()
            assert (await waiting).content == "Payment 0."


def test_a_full_disk_refuses_new_runs_and_a_run_continues_once_there_is_room(tmp_path, server):
    program = f"""
        import asyncio, resource, signal, sys
        from cyclops import Agent, AgentConfig
        from cyclops.memory import StoreError, open_store
        from cyclops.runner import Runner

        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        is_full = asyncio.Event()

        async def pay() -> str:
            print("paid")
            if not is_full.is_set():
                resource.setrlimit(resource.RLIMIT_FSIZE, (0, {resource.RLIM_INFINITY}))
            is_full.set()
            return "Paid."

        async def main():
            config = AgentConfig(model="openai/m", api_base=sys.argv[1], api_key="x")
            agents = {{"main": lambda session: Agent(config, [pay], session=session)}}
            async with Runner(agents, open_store("sqlite:///agents.db")) as runner:
                id = await runner.submit("c", "Pay.")
                await is_full.wait()
                try:
                    await runner.submit("other", "Hi.")
                except StoreError as error:
                    print("agents.db" in str(error))
                await asyncio.sleep(0.5)
                resource.setrlimit(resource.RLIMIT_FSIZE, ({resource.RLIM_INFINITY},) * 2)
                print((await runner.result("c", id)).content)

        asyncio.run(main())
    """
    server.script(calls(("pay", {})), lambda request: request["messages"][-1]["content"])
    with start_python(program, server.url, cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        assert process.communicate(timeout=60)[0].split("\n") == ["paid", "True", "Paid.", ""]
