"""Stopping a run, and going on afterwards."""

import asyncio
import threading

import pytest

from cyclops.core import Agent, RunAborted
from support.model_server import STALL, Reply, calls, chunk, error

ADD = ("add", {"a": 1, "b": 2})


@pytest.mark.parametrize("parts", [[STALL], [chunk(content="a"), STALL]])
def test_abort_from_another_thread_ends_a_stalled_stream(server, config, parts):
    server.script(Reply(parts), "ok")
    agent = Agent(config())
    threading.Thread(target=lambda: server.stalled.wait() and agent.abort()).start()
    with pytest.raises(RunAborted):
        agent.run("go")
    assert agent.state.messages[-1].stop_reason == "aborted"
    assert agent.run("more") == "ok"


def test_abort_ends_the_sleep_before_a_retry(server):
    agent = Agent(server.config(max_retry_delay_ms=None))
    timer = threading.Timer(0.2, agent.abort)
    server.script(lambda _: timer.start() or error(429, "slow", {"retry-after": "9999"}))
    with pytest.raises(RunAborted):
        agent.run("go")


@pytest.mark.parametrize("how", ["abort", "cancel"])
@pytest.mark.parametrize("kind", ["nap", "stuck", "stubborn"])
async def test_stopping_during_tools_answers_every_call(server, add, how, kind):
    entered, release = threading.Event(), threading.Event()

    async def nap():
        entered.set()
        await asyncio.sleep(9999)

    def stuck():
        entered.set()
        release.wait()

    async def stubborn():
        try:
            await nap()
        finally:
            await nap()

    server.script(calls((kind, {}), ADD), "ok")
    agent = Agent(server.config(), [nap, stuck, stubborn, add])
    running = asyncio.create_task(agent.arun("go"))
    await asyncio.to_thread(entered.wait)
    agent.abort() if how == "abort" else running.cancel()
    with pytest.raises(RunAborted if how == "abort" else asyncio.CancelledError):
        await running
    release.set()
    stopped, finished = agent.state.messages[2:4]
    assert stopped.is_error and "unknown" in stopped.text
    assert finished.text == "3"
    assert await agent.arun("more") == "ok"


@pytest.mark.parametrize("how", ["close", "drop", "abort"])
async def test_leaving_an_async_stream_frees_the_agent_and_runs_no_tool(server, config, add, how):
    server.script(calls(ADD, text="first"), "ok")
    agent = Agent(config(), [add])
    text = agent.astream("go")
    assert await anext(text) == "first"
    await asyncio.sleep(0.05)
    if how == "close":
        await text.aclose()
    elif how == "drop":
        del text
    else:
        agent.abort()
    assert (await agent.arun("more"), add.seen) == ("ok", [])


def test_breaking_out_of_a_sync_stream_frees_the_agent(server, config):
    server.script(Reply([chunk(content="a"), STALL]), "ok")
    agent = Agent(config())
    for _ in agent.stream("go"):
        break
    assert not agent.state.is_streaming and agent.run("more") == "ok"


async def test_a_sync_call_that_blocks_an_aborted_run_fails_instead_of_hanging(server, monkeypatch):
    monkeypatch.setattr("cyclops.core._agent.base._ENDING_WAIT_S", 0.1)
    server.script(Reply([chunk(content="a"), STALL]), "ok")
    agent = Agent(server.config())
    async for _ in agent.astream("go"):
        break
    with pytest.raises(RuntimeError, match="already processing"):
        agent.run("again")
    assert await agent.arun("again") == "ok"
