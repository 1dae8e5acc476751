import asyncio
import json

import pytest

from cyclops import Agent, AgentConfig, ToolContext, get_model, tool
from cyclops.core import ConfigurationError
from cyclops.runner import Runner
from support.model_server import STALL, Reply, calls, error, say


def add(a: int, b: int) -> int:
    return a + b


async def all_of(events):
    return [event async for event in events]


def text_in(events):
    updates = [e.assistant_message_event for e in events if e.type == "message_update"]
    return "".join(update.delta for update in updates if update.type == "text_delta")


def saved_in(events):
    live = ("message_start", "message_update", "agent_end")
    return [event.to_dict() for event in events if event.type not in live]


async def test_a_client_that_reconnects_anywhere_misses_nothing(start, client, server):
    runner = await start(add)
    server.script("Earlier.", calls(("add", {"a": 1, "b": 2}), text="Adding."), say("It ", "is 3."))
    await runner.run("c", "Hi.")
    id = await runner.submit("c", "1 + 2?")
    here, there = await asyncio.gather(all_of(runner.events("c")), all_of(client.events("c")))
    assert [event["type"].removeprefix("tool_execution_") for event in saved_in(here)] == [
        *("agent_start", "message_end", "message_end", "start", "end", "message_end", "message_end")
    ]
    assert (
        saved_in(here) == saved_in(there) and text_in(here) == text_in(there) == "Adding.It is 3."
    )
    assert (here[-1].run_id, here[-1].status, len(here[-1].messages)) == (id, "done", 4)
    assert [event.index for event in here if event.type == "message_end"] == [2, 3, 4, 5]
    json.dumps([event.to_dict() for event in here])
    for count, event in enumerate(here, 1):
        rest = await all_of(client.events("c", after=event.cursor))
        assert saved_in(here[:count] + rest) == saved_in(here) and rest[-1].type == "agent_end"


async def test_a_cursor_reaches_across_runs_but_not_across_sessions(start, server, store):
    runner, server.default = await start(), "Hello."
    await runner.run("c", "One.")
    cursor = (await all_of(runner.events("c")))[-1].cursor
    for session, prompt in ("c", "Two."), ("c", "Three."), ("other", "One."):
        await runner.run(session, prompt)
    assert text_in(await all_of(runner.events("c", after=cursor))) == "Hello." * 2
    await store.delete_session("c")
    await runner.run("c", "Anew.")
    for session in "other", "c":
        with pytest.raises(
            ConfigurationError, match=f"cursor is not from conversation '{session}'"
        ):
            await anext(runner.events(session, after=cursor))


async def test_deltas_and_progress_arrive_while_the_run_waits(store):
    may_go_on = asyncio.Semaphore(0)

    class Model:
        async def send(self, request, reply):
            reply.text("Once ")
            await reply.flush()
            await may_go_on.acquire()
            reply.text("upon.")
            if len(request.messages) == 1:
                reply.tool_call("c", "work", "{}")
            reply.finish("stop")

    async def work(context: ToolContext) -> str:
        context.update("Halfway.")
        await may_go_on.acquire()
        return "Done."

    config, seen = AgentConfig(model=get_model("acme", "m", adapter=Model())), []
    async with Runner({"a": lambda s: Agent(config, [work], session=s)}, store) as runner:
        await runner.submit("c", "Go.")
        async for event in runner.events("c"):
            if event.type == "tool_execution_update":
                seen.append(event.partial_result.content[0].text)
            elif event.type == "message_update":
                seen.append(event.assistant_message_event.delta)
            else:
                continue
            if seen[-1] != "upon.":
                may_go_on.release()
    assert seen == ["Once ", "upon.", "Halfway.", "Once ", "upon."]


async def test_events_end_at_a_pause_or_a_failure_and_say_which(start, server):
    runner = await start(tool(requires_approval=True)(add))
    server.script(calls(("add", {"a": 1, "b": 2})), error(400, "Bad"))
    await runner.submit("c", "Add.")
    *_, needed, end = await all_of(runner.events("c"))
    assert (needed.type, end.status) == ("approval_required", "paused")
    await runner.answer("c", {needed.call.id: True})
    rest = await all_of(runner.events("c", after=end.cursor))
    assert [event.type for event in rest[:2]] == ["agent_start", "tool_execution_start"]
    assert rest[-1].status == "failed" and "Bad" in rest[-1].error


async def test_a_reader_gets_nothing_of_a_run_that_reuses_a_deleted_id(start, server, store):
    server.script(Reply([STALL]), "Second answer.")
    runner = await start()
    await runner.submit("c", "First.", id="job")
    await asyncio.to_thread(server.stalled.wait)
    events = runner.events("c")
    await anext(events)
    await store.delete_session("c")
    await runner.run("c", "Second.", id="job")
    rest = [event async for event in events]
    assert rest[-1].status == "aborted" and "Second" not in str(rest)
