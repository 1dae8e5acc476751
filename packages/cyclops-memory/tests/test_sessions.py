import asyncio
import gc
import json

import pytest

from cyclops.core import (
    Agent,
    ApprovalRequired,
    AssistantMessage,
    ImageContent,
    SessionConflict,
    TextContent,
    ThinkingContent,
    UserMessage,
)
from cyclops.memory import StoreError
from cyclops.toolkit import tool
from support.model_server import calls
from support.programs import start_python

RESUMER = """
    import json, sys
    from cyclops import Agent, AgentConfig, CyclopsError, tool
    from cyclops.memory import open_store

    @tool(requires_approval=True)
    def pay(amount: int) -> str:
        print("paid", amount, flush=True)
        return "paid"

    config = AgentConfig(model="openai/m", api_base=sys.argv[2], api_key="x")
    agent = Agent(config, [pay], session=open_store(sys.argv[1]).session("s"))
    agent.load()
    state = agent.state
    loaded = [*state.messages, *state.pending_approvals, state.usage]
    print(json.dumps([[each.model_dump() for each in loaded], sorted(state.taint)]), flush=True)
    try:
        print(agent.resume({input(): True}))
    except CyclopsError as error:
        print(type(error).__name__)
"""


@tool(taints=True)
def photo() -> list:
    return [TextContent(text="nul \0 and 日本語"), ImageContent(data="aGk=", mime_type="image/png")]


@tool(requires_approval=True)
def pay(amount: int) -> str:
    raise AssertionError("Only the other process may pay.")


def paused_agent(server, store):
    agent = Agent(server.config(), [photo, pay], session=store.session("s"))
    thought = ThinkingContent(thinking="Hm.", thinking_signature="signed")
    agent.messages = [
        UserMessage(content=[ImageContent(data="aG8=", mime_type="image/png")]),
        AssistantMessage(content=[thought, TextContent(text="A cat.")]),
    ]
    agent.follow_up("And then?")
    server.script(calls(("photo", {}), ("pay", {"amount": 5})))
    with pytest.raises(ApprovalRequired):
        agent.run("go")
    return agent


def test_another_process_goes_on_with_nothing_lost(server, store, store_url):
    state = paused_agent(server, store).state
    server.script("Paid.", "The end.")
    with start_python(RESUMER, store_url, server.url, stdin=-1, forked=True) as other:
        loaded, *said = other.communicate(state.pending_approvals[0].id)[0].splitlines()
    ours = [*state.messages, *state.pending_approvals, state.usage]
    assert loaded == json.dumps([[each.model_dump() for each in ours], ["photo"]])
    assert said == ["paid 5", "The end."]
    assert server.requests[-1]["messages"][-1]["content"] == "And then?"


def test_of_two_processes_that_resume_exactly_one_runs_the_tool(server, store, store_url):
    (held,) = paused_agent(server, store).state.pending_approvals
    server.default = "done"
    both = [start_python(RESUMER, store_url, server.url, stdin=-1, forked=True) for _ in range(2)]
    for process in both:
        process.stdout.readline()
    for process in both:
        print(held.id, file=process.stdin, flush=True)
    outputs = sorted(process.communicate()[0] for process in both)
    assert outputs[0] in ("SessionBusy\n", "SessionConflict\n") and outputs[1] == "paid 5\ndone\n"


async def test_a_turn_writes_as_much_at_message_10000_as_at_message_10(server, store):
    server.default, written = "ok", []
    for count in (10, 10_000):
        session = store.session(str(count))
        agent = Agent(server.config(), session=session)
        agent.messages = [
            {"role": r, "content": "hi"} for r in ["user", "assistant"] * (count // 2)
        ]
        await agent.wait_for_idle()
        before = len(await session.read())
        await agent.arun("go")
        written.append((await session.read())[before:])
    few, many = written
    assert len(few) == len(many) and len("".join(many)) == pytest.approx(
        len("".join(few)), rel=0.05
    )


def test_a_failed_save_stops_the_run_before_the_next_tool(server, store):
    ran = []

    @tool(sequential=True)
    def step(n: int) -> None:
        ran.append(n)
        store.close()

    server.script(calls(("step", {"n": 1}), ("step", {"n": 2})))
    with pytest.raises(StoreError, match="closed"):
        Agent(server.config(), [step], session=store.session("s")).run("go")
    assert ran == [1] and len(server.requests) == 1


def test_a_stale_agent_conflicts_until_it_loads(server, store):
    server.default = "ok"
    first, second = (Agent(server.config(), session=store.session("s")) for _ in range(2))
    first.run("1")
    second.run("2")
    with pytest.raises(SessionConflict):
        first.run("lost")
    first.load()
    first.run("3")
    assert [m["content"] for m in first.messages[::2]] == ["1", "2", "3"]


async def test_a_writer_cannot_reach_into_a_session_that_replaced_its_own(server, store):
    server.default = "ok"
    old = Agent(server.config(), session=store.session("s"))
    await old.arun("old")
    await store.delete_session("s")
    await Agent(server.config(), session=store.session("s")).arun("new")
    with pytest.raises(SessionConflict):
        await old.arun("again")


async def test_sessions_are_listed_exported_reset_and_deleted(server, store):
    agent = paused_agent(server, store)
    server.default = "ok"
    await Agent(server.config(api_key="sk-secret"), session=store.session("later")).arun("hi")
    assert [each.id for each in await store.list_sessions()] == ["later", "s"]
    assert "sk-secret" not in "".join(await store.session("later").read())

    exported, copy = json.loads(json.dumps(await store.export_session("s"))), Agent(server.config())
    copy.messages = exported["messages"]
    assert copy.state.messages == agent.state.messages and copy.state.taint == {"photo"}
    assert exported["queued"][0]["message"]["content"] == "And then?"
    assert exported["pending_approvals"][0]["name"] == "pay"

    agent.reset()
    await agent.wait_for_idle()
    fresh = await store.export_session("s")
    assert (
        fresh["messages"] == fresh["queued"] == fresh["pending_approvals"] == fresh["taint"] == []
    )
    assert await store.delete_session("s") and not await store.delete_session("s")
    with pytest.raises(StoreError, match="no session 's'"):
        await store.export_session("s")


def test_an_abort_while_paused_is_saved_by_load(server, store):
    agent = paused_agent(server, store)
    agent.abort()
    agent.load()
    other = Agent(server.config(), session=store.session("s"))
    other.load()
    assert agent.state.pending_approvals == other.state.pending_approvals == []


def test_a_message_appended_before_loading_joins_the_saved_ones(server, store):
    server.default = "ok"
    Agent(server.config(), session=store.session("s")).run("first")
    agent = Agent(server.config(), session=store.session("s"))
    agent.state.messages.append("note")
    agent.run("second")
    other = Agent(server.config(), session=store.session("s"))
    other.load()
    assert [m["content"] for m in other.messages] == ["first", "ok", "note", "second", "ok"]


def test_trimming_the_history_keeps_a_pending_approval(server, store):
    agent = paused_agent(server, store)
    pending = agent.state.pending_approvals
    agent.messages = agent.messages[2:]
    agent.load()
    assert agent.state.pending_approvals == pending


async def test_wait_for_idle_waits_for_a_new_task_and_saves_what_it_left(server, store):
    server.default = "ok"
    agent = Agent(server.config(), session=store.session("s"))
    agent.subscribe(lambda event, _: event.type == "agent_end" and agent.follow_up("late"))
    task = asyncio.create_task(agent.prompt("go"))
    await agent.wait_for_idle()
    saved = await store.export_session("s")
    assert task.done() and (len(saved["messages"]), len(saved["queued"])) == (2, 1)


async def test_a_save_that_fails_after_its_run_was_cancelled_logs_nothing(server, store, caplog):
    writing, cancelled = asyncio.Event(), asyncio.Event()

    class Failing:
        id, read = "s", store.session("s").read

        async def append(self, *_):
            writing.set()
            await cancelled.wait()
            raise StoreError("The disk is full.")

    run = asyncio.create_task(Agent(server.config(), session=Failing()).arun("go"))
    await writing.wait()
    run.cancel()
    await asyncio.sleep(0.05)
    cancelled.set()
    await asyncio.gather(run, return_exceptions=True)
    del run
    await asyncio.sleep(0.05)
    gc.collect()
    assert "never retrieved" not in caplog.text
