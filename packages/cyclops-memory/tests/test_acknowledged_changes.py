"""What a method has acknowledged is kept, and a clean stop keeps at least what a crash keeps."""

import asyncio
import contextlib
import json
import random
import sqlite3

import pytest

from cyclops import Agent, ApprovalRequired, tool
from cyclops.core import (
    AfterToolCallResult,
    ConfigurationError,
    SessionBusy,
    SessionConflict,
    TextContent,
)
from cyclops.memory import StoreError, open_store
from support.model_server import calls
from support.programs import start_python

REFUND = ("refund", {"amount": 5})


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def new_agent(server, store, refunds):
    server.default = "Done."

    @tool(requires_approval=True)
    def refund(amount: int) -> None:
        refunds.append(amount)

    return lambda *tools, **settings: Agent(
        server.config(**settings), [refund, *tools], session=store.session("s")
    )


async def pause(server, agent):
    server.script(calls(REFUND))
    with pytest.raises(ApprovalRequired) as paused:
        await agent.arun("Refund me.")
    return paused.value.calls[0].id


@pytest.mark.parametrize("aborts_with_new_agent", [False, True])
async def test_a_call_denied_by_abort_can_never_run(
    server, new_agent, refunds, aborts_with_new_agent
):
    id = await pause(server, agent := new_agent())
    (new_agent() if aborts_with_new_agent else agent).abort()
    with pytest.raises(ConfigurationError, match="already answered"):
        await new_agent().aresume({id: True})
    assert not refunds


async def test_abort_denies_a_call_that_began_to_wait_after_this_agent_had_loaded(
    server, new_agent
):
    await (stale := new_agent()).aload()
    await pause(server, new_agent())
    await stale.aabort()
    assert not new_agent().state.pending_approvals


async def test_a_new_agent_loads_its_session_on_first_use(server, new_agent):
    await new_agent().arun("First.")
    agent = new_agent()
    agent.messages = [*agent.messages, "Second."]
    assert [each["content"] for each in new_agent().messages] == ["First.", "Done.", "Second."]
    id = await pause(server, new_agent())
    assert [call.id for call in new_agent().state.pending_approvals] == [id]


async def test_a_history_from_before_another_agents_run_is_not_saved_over_it(new_agent):
    history = (stale := new_agent()).messages
    await new_agent().arun("First.")
    with pytest.raises(SessionConflict):
        stale.messages = [*history, "Second."]
    assert [each["content"] for each in stale.messages] == ["First.", "Done."]


async def test_abort_says_so_if_the_run_is_another_agents(server, new_agent):
    @tool
    async def work() -> str:
        with pytest.raises(SessionBusy):
            await new_agent().aabort()
        return "Worked."

    server.script(calls(("work", {})))
    response = await new_agent(work).arun_with_response("Work.")
    assert [call.result for call in response.tool_calls] == ["Worked."]


async def test_a_call_still_waits_after_its_reader_has_left(server, new_agent, refunds):
    server.script(calls(REFUND))
    agent = new_agent()
    async for event in agent.events("Refund me."):
        if event.type == "approval_required":
            break
    await agent.wait_for_idle()
    (call,) = new_agent().state.pending_approvals
    assert await new_agent().aresume({call.id: True}) == "Done." and refunds == [5]


@pytest.mark.parametrize("has_approver", [False, True])
async def test_cancelling_the_task_suspends_the_run(server, new_agent, refunds, has_approver):
    is_busy, attempts, events = asyncio.Event(), [], []

    @tool(idempotent=True)
    async def look_up() -> str:
        attempts.append(1)
        if len(attempts) == 1 and not has_approver:
            await wait_for_ever()
        return "Found."

    async def wait_for_ever(*_):
        is_busy.set()
        await asyncio.Future()

    server.script(calls(("look_up", {}), REFUND))
    agent = new_agent(look_up, approver=wait_for_ever if has_approver else None)
    agent.subscribe(lambda event, _: events.append(event.type))
    run = asyncio.create_task(agent.arun("Go."))
    await is_busy.wait()
    run.cancel()
    await asyncio.wait([run])
    assert run.cancelled() and events[-1] == "agent_end"

    later = new_agent(look_up)
    with pytest.raises(ApprovalRequired) as paused:
        await later.aresume()
    assert await later.aresume({paused.value.calls[0].id: True}) == "Done." and refunds == [5]
    assert later.messages[2]["content"] == "Found."


async def test_a_result_outlasts_an_outage_of_the_database(server, postgres):
    @tool
    async def pay() -> str:
        await asyncio.to_thread(postgres.stop)
        asyncio.get_running_loop().call_later(4, postgres.start)
        return "Paid."

    server.script(calls(("pay", {})), "Done.")
    with open_store(postgres.new_database()) as store:
        assert (
            await Agent(server.config(), [pay], session=store.session("s")).arun("Go.") == "Done."
        )
        assert (await store.export_session("s"))["messages"][2]["content"][0]["text"] == "Paid."


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM cyclops_entries WHERE position = 1",
        "UPDATE cyclops_entries SET entry = replace(entry, 'Done', 'Gone') WHERE position = 1",
        "UPDATE cyclops_entries SET entry = x'ff' WHERE position = 1",
    ],
)
async def test_a_missing_or_edited_entry_is_named_at_once(server, tmp_path, damage):
    server.default = "Done."
    with open_store(f"sqlite:///{tmp_path}/a.db") as store:
        for prompt in ("First.", "Second."):
            await Agent(server.config(), session=store.session("s")).arun(prompt)
        with contextlib.closing(sqlite3.connect(tmp_path / "a.db")) as database, database:
            database.execute(damage)
        with pytest.raises(StoreError, match="The session is damaged at entry 1") as raised:
            await Agent(server.config(), session=store.session("s")).arun("Third.")
        assert not raised.value.retryable and len(server.requests) == 2


async def test_a_damaged_file_gives_a_store_error_or_the_whole_conversation(server, tmp_path):
    server.default, path, draw = "Done. " * 300, tmp_path / "a.db", random.Random(1)
    with open_store(f"sqlite:///{path}") as store:
        agent = Agent(server.config(), session=store.session("s"))
        for number in range(5):
            await agent.arun(f"Prompt {number}.")
    whole, errors = path.read_bytes(), 0
    for number in range(60):
        damaged = bytearray(whole)
        for _ in range(20):
            damaged[draw.randrange(len(damaged))] = draw.randrange(128, 256)
        (copy := tmp_path / f"{number}.db").write_bytes(damaged)
        try:
            with open_store(f"sqlite:///{copy}") as store:
                loaded = Agent(session=store.session("s")).messages
            assert loaded == agent.messages[: len(loaded)]
        except StoreError:
            errors += 1
    assert errors > 30


async def test_a_deeply_nested_entry_gives_a_store_error(store):
    await store.session("s").append(0, '{"version":3,"changes":' + "[" * 100_000, "")
    with pytest.raises(StoreError, match="damaged at entry 0"):
        await Agent(session=store.session("s")).aload()


async def test_the_export_has_a_sub_agents_work_and_no_redacted_text(server, store, new_agent):
    @tool
    def look_up() -> str:
        return "Shelf 17, card 4111."

    def redact(context, _):
        return AfterToolCallResult(content=[TextContent(text=context.result.content[0].text[:8])])

    clerk = Agent(server.config(after_tool_call=redact), [look_up]).as_tool("clerk", ".")
    server.script(calls(("clerk", {"task": "Look."})), calls(("look_up", {})), "Seen.")
    await new_agent(clerk).arun("Go.")
    exported = await store.export_session("s")
    assert exported["entries"] == [json.loads(each) for each in await store.session("s").read()]
    assert "Shelf 17" in str(exported) and "card 4111" not in str(exported)


# It forks a child for each line of steps. The child kills itself as soon as its last step returns.
KILLED_AFTER_STEPS = """
    import asyncio, json, os, signal, sys
    from cyclops import Agent, AgentOptions, ApprovalRequired, tool
    from cyclops.core import AfterToolCallResult, TextContent, AgentStateError
    from cyclops.core.testing import ScriptedModel, tool_call
    from cyclops.memory import open_store

    @tool(requires_approval=True)
    def refund() -> None: ...

    def reply(request):
        return tool_call("refund") if request.messages[-1].text == "pause" else "Done."

    def take(agent, name, text):
        if name == "messages":
            agent.messages = [*agent.messages, text]
        elif name == "prepend":
            agent.messages = [text, *agent.messages]
        elif name == "resume":
            agent.resume({call.id: True for call in agent.state.pending_approvals})
        elif asyncio.iscoroutine(work := getattr(agent, name)(*([text] if text else []))):
            asyncio.run(work)

    for line in sys.stdin:
        if os.fork() == 0:
            id, steps = json.loads(line)
            options = AgentOptions(stream_fn=ScriptedModel(*[reply] * 99))
            agent = Agent(options, [refund], session=open_store(sys.argv[1]).session(id))
            for name, text in steps:
                try:
                    take(agent, name, text)
                except (ApprovalRequired, AgentStateError):
                    pass
            state, queued = agent.state, agent.has_queued_messages()
            seen = [agent.messages, [call.id for call in state.pending_approvals], queued]
            print(json.dumps(seen), flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
        os.wait()
"""
STEPS = [
    *[("run", "hello"), ("run", "pause"), ("arun", "pause"), ("resume", ""), ("messages", "added")],
    *[(name, "") for name in ("abort", "aabort", "reset", "areset", "clear_all_queues")],
    *[(name, name) for name in ("steer", "asteer", "follow_up", "afollow_up", "prepend")],
]


def test_whatever_a_method_acknowledged_survives_a_kill_right_after_it(store, store_url):
    draw = random.Random(3)
    with start_python(KILLED_AFTER_STEPS, store_url, stdin=-1, forked=True) as parent:
        for number, last in enumerate(STEPS * 2):
            steps = [*draw.choices(STEPS, k=draw.randrange(3)), ("run", "pause"), last]
            print(json.dumps([f"s{number}", steps]), file=parent.stdin, flush=True)
            acknowledged = json.loads(parent.stdout.readline())
            agent = Agent(session=store.session(f"s{number}"))
            waiting = [call.id for call in agent.state.pending_approvals]
            assert [agent.messages, waiting, agent.has_queued_messages()] == acknowledged, steps
        parent.stdin.close()


async def test_asteer_during_a_run_returns_once_the_message_is_saved(server, store, new_agent):
    @tool
    async def work() -> bool:
        await agent.asteer("Hurry.")
        return bool((await store.export_session("s"))["queued"])

    server.script(calls(("work", {})))
    agent = new_agent(work)
    assert (await agent.arun_with_response("Go.")).tool_calls[0].result is True
