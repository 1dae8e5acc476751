import asyncio
import contextlib
import signal
import time

import pytest

from cyclops.core import Agent, ApprovalRequired, ProviderError, SessionBusy, SessionConflict
from cyclops.memory import open_store
from cyclops.toolkit import tool
from support.model_server import calls, error
from support.programs import start_python

HOLDER = """
    import sys
    from cyclops import Agent, AgentConfig, CyclopsError, tool
    from cyclops.memory import open_store
    from cyclops.memory._sessions import leases

    leases.LEASE_S, leases.RENEW_EVERY_S = 1.5, 0.1

    @tool
    async def wait() -> None:
        print("holding", flush=True)
        input()  # Blocks the event loop.

    config = AgentConfig(model="openai/m", api_base=sys.argv[2], api_key="x")
    session = open_store(sys.argv[1]).session("s")
    try:
        Agent(config, [wait], session=session).run("go")
    except CyclopsError as error:
        print(type(error).__name__)
"""


@pytest.fixture
def new_agent(server, store):
    server.default = "done"

    def make(*tools, id="s", exclusive=True):
        return Agent(server.config(), tools, session=store.session(id, exclusive=exclusive))

    return make


@contextlib.asynccontextmanager
async def holding(server, new_agent):
    entered, may_leave = asyncio.Event(), asyncio.Event()

    @tool
    async def wait() -> None:
        entered.set()
        await may_leave.wait()

    server.script(calls(("wait", {})))
    agent = new_agent(wait)
    run = asyncio.create_task(agent.arun("first"))
    await entered.wait()
    yield agent, run
    may_leave.set()
    await asyncio.wait([run])


@pytest.mark.parametrize("exclusive", [True, False])
async def test_a_second_writer_is_refused_and_changes_nothing(server, store, new_agent, exclusive):
    async with holding(server, new_agent) as (_, run):
        before, second = await store.session("s").read(), new_agent(exclusive=exclusive)
        with pytest.raises(SessionBusy, match="Another run is using session 's'"):
            await second.arun("second")
        idle = new_agent(exclusive=exclusive)
        for change in (idle.reset, idle.abort, lambda: idle.steer("Hurry.")):
            with pytest.raises(SessionBusy):
                change()
        assert await store.session("s").read() == before and len(server.requests) == 1
        assert await new_agent(id="another").arun("hi") == "done"
    assert run.result() == "done"
    if not exclusive:
        await second.aload()
    await second.arun("second")
    assert [m["content"] for m in second.messages if m["role"] == "user"] == ["first", "second"]


async def test_of_many_runs_at_once_none_is_interrupted(server, store, new_agent):
    server.default = lambda _: time.sleep(0.2) or "done"
    runs = [new_agent().arun(str(n)) for n in range(12)]
    outcomes = await asyncio.gather(*runs, return_exceptions=True)
    answered = outcomes.count("done")
    assert answered >= 1
    assert sum(isinstance(each, SessionBusy) for each in outcomes) == 12 - answered
    assert len((await store.export_session("s"))["messages"]) == 2 * answered


async def test_however_a_run_ends_the_next_can_start_at_once(server, new_agent):
    @tool(requires_approval=True)
    def pay() -> None: ...

    server.script(error(400, "No."), calls(("pay", {})))
    with pytest.raises(ProviderError):
        await new_agent().arun("fails")
    with pytest.raises(ApprovalRequired) as pause:
        await new_agent(pay).arun("pauses")
    assert await new_agent(pay).aresume({pause.value.calls[0].id: True}) == "done"
    async with holding(server, new_agent) as (agent, run):
        agent.abort()
    assert "abort" in str(run.exception())
    async with holding(server, new_agent) as (_, run):
        run.cancel()
    assert await new_agent().arun("again") == "done"


async def test_a_run_cancelled_while_it_takes_the_lease_leaves_none(new_agent):
    run = asyncio.create_task(new_agent().arun("cancelled"))
    await asyncio.sleep(0)
    time.sleep(0.2)
    run.cancel()
    await asyncio.wait([run])
    await asyncio.sleep(0.3)
    assert await new_agent().arun("next") == "done"


async def test_deleting_a_held_session_stops_its_run_and_frees_its_id(server, store, new_agent):
    async with holding(server, new_agent) as (_, run):
        await store.delete_session("s")
        assert await new_agent().arun("anew") == "done"
    assert isinstance(run.exception(), SessionConflict)


def test_a_lease_outlasts_a_blocked_loop_and_ends_at_once_with_a_kill(server, store_url, new_agent):
    server.script(calls(("wait", {})))
    with start_python(HOLDER, store_url, server.url, stdin=-1) as holder:
        try:
            assert holder.stdout.readline() == "holding\n"
            time.sleep(1.7)
            with pytest.raises(SessionBusy):
                new_agent().resume()
        finally:
            holder.kill()
    assert new_agent().resume() == "done"


def test_a_frozen_holder_is_replaced_and_can_write_no_more(server, postgres):
    url, server.default = postgres.new_database(), "done"
    server.script(calls(("wait", {})))
    with open_store(url) as store, start_python(HOLDER, url, server.url, stdin=-1) as holder:
        holder.stdout.readline()
        holder.send_signal(signal.SIGSTOP)
        try:
            time.sleep(1.7)
            answer = Agent(server.config(), session=store.session("s")).resume()
        finally:
            holder.send_signal(signal.SIGCONT)
        assert (answer, holder.communicate("\n")[0]) == ("done", "SessionConflict\n")


async def test_leases_work_behind_pgbouncer(postgres, server):
    with postgres.behind_pgbouncer(postgres.new_database()) as url, open_store(url) as store:

        def new_agent(*tools):
            return Agent(server.config(), tools, session=store.session("s"))

        server.default = "done"
        async with holding(server, new_agent):
            with pytest.raises(SessionBusy):
                await new_agent().arun("second")
        assert await new_agent().arun("second") == "done"
