"""What only the runner does. tests/test_engines.py has what it shares with Temporal."""

import asyncio
import datetime
import threading

import pytest

from cyclops import Agent, ApprovalRequired, Approve, GuardrailError, tool
from cyclops.core import (
    ConfigurationError,
    CyclopsError,
    Middleware,
    ProviderError,
    RunAborted,
    StoreError,
)
from cyclops.runner import Runner
from cyclops.runner._tables import claims
from support.model_server import STALL, Reply, calls, error
from support.serving import soon

PAY = calls(("pay", {"amount": 9}))


@tool(requires_approval=True)
def pay(amount: int) -> str:
    return f"Paid {amount}."


def echo(request):
    return request["messages"][-1]["content"]


async def paused(runner, session="c", **options):
    with pytest.raises(ApprovalRequired) as pause:
        await runner.run(session, "Pay.", **options)
    return pause.value.calls[0]


async def test_each_status_is_reported_and_listed(start, client, server):
    server.script("Done.", error(400, "Bad"), PAY, Reply([STALL]))
    runner = await start(pay, max_runs=1)
    await runner.run("a/done", "Go.", data={"n": 1})
    with pytest.raises(ProviderError):
        await runner.run("a/failed", "Go.")
    await paused(runner, "a/paused")
    for name in "running", "queued", "aborted":
        await runner.submit(f"a/{name}", "Go.", id=name)
    await client.abort("a/aborted")
    await asyncio.to_thread(server.stalled.wait)
    statuses = ["aborted", "queued", "running", "paused", "failed", "done"]
    assert [await client.status(f"a/{name}") for name in statuses] == statuses
    first = await client.list_runs(prefix="a/", limit=4)
    rest = await client.list_runs(prefix="a/", after=first[-1].cursor)
    assert [run.status for run in first + rest] == statuses
    assert (rest[-1].agent, rest[-1].data) == ("main", {"n": 1})
    assert [run.id for run in await client.list_runs(status="queued")] == ["queued"]
    assert await client.list_runs(prefix="b") == await client.list_runs(session_id="a/") == []


async def test_a_common_prefix_is_listed_like_a_rare_one(client, monkeypatch):
    for session in "a/x1", "b/x1", "a/x2", "a/%", "a/x3":
        await client.submit(session, "Go.")
    for few in 1000, 2:
        monkeypatch.setattr("cyclops.runner._tables.listing._FEW_ROWS", few)
        page = await client.list_runs(prefix="a/x", status="queued", limit=2)
        page += await client.list_runs(prefix="a/x", after=page[-1].cursor)
        assert [run.session_id for run in page] == ["a/x3", "a/x2", "a/x1"]


async def test_bad_input_is_refused_with_its_cause_and_saves_nothing(start, client, store):
    await start()
    for attempt, cause in [
        (client.submit("c", "Hi.", agent="mian"), "no agent 'mian'. The agents are: main"),
        (client.submit("", "Hi."), "id must be text"),
        (client.submit("c", {"role": "assistant", "content": "Hi."}), "takes text"),
        (client.status("c"), "'c' has no runs"),
        (client.result("c", "r"), "has no run 'r'"),
        (client.abort("c", "r"), "has no run 'r'"),
        (anext(client.events("c")), "'c' has no runs"),
        (anext(client.events("c", after="17")), "cursor of an event"),
        (client.answer("c", {"x": True}), "Unknown approval id 'x'"),
        (client.answer("c", {}), "no decisions"),
        (client.list_runs(status="finished"), "status is one of queued"),
        (client.list_runs(limit=-1), "limit is a whole number"),
        (client.list_approvals(after="x"), "cursor of the last item"),
        (store.delete_sessions(), "Give prefix or idle_for"),
        (store.delete_sessions(idle_for=-1), "idle_for is a number"),
    ]:
        with pytest.raises(ConfigurationError, match=cause):
            await attempt
    assert await client.list_runs() == await store.list_sessions() == []
    for agents, options, cause in [
        ({}, {}, "max_runs=0"),
        ({"a": Agent()}, {}, "names to factories"),
        ({"a": print}, {"on_end": "https://"}, "take functions"),
        ({"a": print}, {"approval_timeout": float("nan")}, "number of seconds"),
    ]:
        with pytest.raises(ConfigurationError, match=cause):
            Runner(agents, store, **options)


async def test_callbacks_are_called_again_until_they_return(start, server, caplog):
    heard = []

    def hear(*notice):
        heard.append(notice)
        if len(heard) == 1:
            raise OSError("The webhook is down.")

    server.script(PAY, echo, error(400, "Bad"))
    runner = await start(pay, on_pause=hear, on_end=hear)
    call = await paused(runner, id="r")
    await soon(lambda: len(heard) == 2)
    assert heard == [("c", [call])] * 2 and "on_pause failed for c" in caplog.text
    await runner.answer("c", {call.id: True})
    await soon(lambda: len(heard) == 3)
    await runner.submit("c", "Again.", id="bad")
    await soon(lambda: len(heard) == 4)
    (_, done_id, response), (_, failed_id, failure) = heard[2:]
    assert (done_id, response.content) == ("r", "Paid 9.")
    assert (failed_id, type(failure)) == ("bad", ProviderError)


async def test_a_call_that_waits_too_long_is_denied_with_that_reason(start, server, store):
    server.script(PAY, echo)
    runner = await start(pay, approval_timeout=1)
    began = datetime.datetime.now(datetime.UTC)
    id = await runner.submit("c", "Pay.")
    response = await runner.result("c", id, through_pauses=True)
    assert "Nobody answered within 1 second" in response.content
    (record,) = (await store.export_session("c"))["approvals"]
    assert record["outcome"] == "expired"
    assert datetime.datetime.fromisoformat(record["call"]["created_at"]) >= began
    with pytest.raises(ConfigurationError, match="already answered"):
        await runner.answer("c", {record["id"]: True})


async def test_of_two_answers_at_once_one_is_taken_and_recorded(start, client, server, store):
    server.script(PAY, echo)
    call = await paused(await start(pay), "acme/1", id="r")
    (listed,) = await client.list_approvals(prefix="acme/")
    assert (listed.session_id, listed.call) == ("acme/1", call)
    answers = [client.answer("acme/1", {call.id: True}, by=name) for name in ("ann", "bo")]
    results = await asyncio.gather(*answers, return_exceptions=True)
    assert sorted(type(result).__name__ for result in results) == ["ConfigurationError", "str"]
    await client.result("acme/1", "r")
    exported, winner = await store.export_session("acme/1"), ("ann", "bo")[results.index("r")]
    assert (
        exported["approvals"][0]["decided_by"] == exported["messages"][2]["approved_by"] == winner
    )
    assert await client.list_approvals() == []


async def test_an_edit_that_a_client_could_not_check_leaves_the_call_pending(start, client, server):
    asked = []
    server.script(PAY, echo)
    call = await paused(await start(pay, on_pause=lambda _, calls: asked.extend(calls)), id="r")
    await client.answer("c", {call.id: Approve({"amount": "lots"})})
    await soon(lambda: asked == [call, call])
    await client.answer("c", {call.id: Approve({"amount": 1})})
    assert (await client.result("c", "r")).content.endswith("Paid 1.")


async def test_a_session_that_was_paused_outside_can_be_answered_or_aborted(start, server, store):
    runner = await start(pay)
    server.script(PAY, PAY, echo)
    for id in "answered", "aborted":
        with pytest.raises(ApprovalRequired):
            await Agent(server.config(), [pay], session=store.session(id)).arun("Pay.")
    (call,) = await runner.pending_approvals("answered")
    run = await runner.answer("answered", {call.id: True})
    assert (await runner.result("answered", run)).content == "Paid 9."
    await runner.abort("aborted")
    assert (await store.export_session("aborted"))["pending_approvals"] == []


async def test_a_call_that_was_decided_outside_blocks_no_later_run(start, server, store):
    server.script(PAY, "Denied.", "Next.")
    runner = await start(pay)
    call = await paused(runner, id="r")
    await Agent(server.config(), [pay], session=store.session("c")).aresume({call.id: False})
    assert (await runner.run("c", "More.")).content == "Next."
    assert await runner.status("c", "r") == "done" and await runner.list_approvals() == []


async def test_a_run_waits_for_an_agent_that_is_using_its_session(start, server, store):
    server.script(Reply([STALL]), echo)
    runner = await start(max_attempts=1)
    outsider = Agent(server.config(), session=store.session("c"))
    running = asyncio.create_task(outsider.prompt("First."))
    await asyncio.to_thread(server.stalled.wait)
    id = await runner.submit("c", "Second.")

    async def is_queued():
        return await runner.status("c") == "queued"

    await soon(is_queued)
    await outsider.aabort()
    await running
    assert (await runner.result("c", id)).content == "Second."


async def test_a_factory_that_fails_for_a_while_loses_no_approval(server, store, caplog):
    failures = []

    def factory(session):
        if failures:
            raise failures.pop()
        return Agent(server.config(), [pay], session=session)

    server.script(PAY, echo)
    async with Runner({"main": factory}, store) as runner:
        call = await paused(runner)
        failures.append(OSError("The secrets store is down."))
        run = await runner.answer("c", {call.id: True})
        assert (await runner.result("c", run)).content == "Paid 9."
    assert "will be tried again" in caplog.text


async def test_a_prompt_is_kept_only_as_its_guardrails_left_it(start, server, store):
    def check(message, context):
        if "rude" in message.text:
            raise GuardrailError("Be polite.")
        return message.text.replace("4111", "****")

    server.script(PAY, echo)
    runner = await start(pay, settings={"input_guardrails": [check]})
    with pytest.raises(GuardrailError):
        await runner.run("c", "So rude.")
    with pytest.raises(ApprovalRequired):
        await runner.run("c", "Use card x4111x.")
    exported = str(await store.export_session("c"))
    assert "x****x" in exported and "x4111x" not in exported and "rude" not in exported


async def test_leaving_the_block_lets_a_tool_finish_and_suspends_the_rest(server, store, client):
    began, ran = asyncio.Event(), []

    async def slow() -> str:
        began.set()
        await asyncio.sleep(0.2)
        ran.append(1)
        return "Finished."

    agents = {"main": lambda session: Agent(server.config(), [slow], session=session)}
    server.script(Reply([STALL]), calls(("slow", {})))
    server.default = echo
    async with Runner(agents, store, max_attempts=1) as runner:
        await runner.submit("thinking", "Hm.", id="r")
        await asyncio.to_thread(server.stalled.wait)
        await runner.submit("working", "Go.", id="r")
        await began.wait()
    assert [run.status for run in await client.list_runs()] == ["queued"] * 2
    async with Runner(agents, store, max_attempts=1) as runner:
        assert (await runner.result("thinking", "r")).content == "Hm."
        assert ((await runner.result("working", "r")).content, ran) == ("Finished.", [1])
    assert len((await store.export_session("thinking"))["messages"]) == 2


async def test_deleting_sessions_erases_a_tenant_or_what_is_idle(start, server, store, client):
    server.script("Old.", PAY, PAY, "Other.")
    runner = await start(pay)
    await runner.run("a/done", "Go.")
    await paused(runner, "a/paused")
    await paused(runner, "ab/paused")
    await runner.run("b/done", "Go.")
    assert await store.delete_sessions(idle_for=datetime.timedelta(hours=1)) == 0
    assert await store.delete_sessions(prefix="a", idle_for=0) == 1
    await runner.submit("a/paused", "Queued.")
    assert await store.delete_sessions(prefix="a/") == 1
    assert [run.session_id for run in await client.list_runs()] == ["b/done", "ab/paused"]
    assert [call.session_id for call in await client.list_approvals()] == ["ab/paused"]
    assert len(await store.list_sessions()) == 2


async def test_deleting_a_session_stops_its_run_and_frees_its_id(start, server, store):
    server.script(Reply([STALL]), echo)
    runner = await start(max_runs=1)
    await runner.submit("c", "First.", id="r")
    await asyncio.to_thread(server.stalled.wait)
    await store.delete_session("c")
    assert (await runner.run("c", "Second.", id="r")).content == "Second."
    assert len((await store.export_session("c"))["messages"]) == 2


async def test_an_abort_from_another_process_has_arrived_when_it_returns(start, client, server):
    began, may_end, ran = asyncio.Event(), asyncio.Event(), []

    @tool(sequential=True)
    async def step(n: int) -> None:
        began.set()
        await may_end.wait()
        ran.append(n)

    server.script(calls(("step", {"n": 1}), ("step", {"n": 2})))
    id = await (await start(step)).submit("c", "Go.")
    await began.wait()
    await client.abort("c")
    may_end.set()
    with pytest.raises(RunAborted):
        await client.result("c", id)
    assert 2 not in ran


async def test_a_saved_abort_arrives_though_its_caller_is_cancelled(start, server, monkeypatch):
    server.script(Reply([STALL]))
    monkeypatch.setattr("cyclops.runner._runner.Runner._look_for_work", lambda *_: None)
    runner = await start()
    id = await runner.submit("c", "Go.")
    await asyncio.to_thread(server.stalled.wait)
    read_step, has_read, may_return = claims.read_step, threading.Event(), threading.Event()

    def read_slowly(*arguments, **options):
        step = read_step(*arguments, **options)
        has_read.set()
        may_return.wait()
        return step

    monkeypatch.setattr(claims, "read_step", read_slowly)
    aborting = asyncio.create_task(runner.abort("c"))
    await asyncio.to_thread(has_read.wait)
    aborting.cancel()
    may_return.set()
    with pytest.raises(RunAborted):
        await asyncio.wait_for(runner.result("c", id), 10)


async def test_a_factory_that_raises_cancelled_error_uses_up_its_attempts(store):
    async def factory(session):
        raise asyncio.CancelledError  # As when it awaits a task that was cancelled.

    async with Runner({"main": factory}, store, max_attempts=1) as runner:
        with pytest.raises(CyclopsError, match="raised CancelledError"):
            await asyncio.wait_for(runner.run("c", "Go."), 10)


async def test_callbacks_that_are_due_are_called_before_the_block_is_left(server, store):
    heard = []
    agents = {"main": lambda session: Agent(server.config(), [pay], session=session)}
    server.script("Done.", PAY)
    async with Runner(agents, store, on_end=lambda *_: heard.append("end")) as runner:
        await runner.run("c", "Go.")
    async with Runner(agents, store, on_pause=lambda *_: heard.append("pause")) as runner:
        await paused(runner)
    assert heard == ["end", "pause"]


async def test_a_run_that_was_submitted_before_any_worker_keeps_its_agent(start, client, server):
    server.script(PAY)
    await client.submit("c", "Pay.", id="r")
    await client.submit("c", "Later.")
    with pytest.raises(ApprovalRequired):
        await (await start(pay)).result("c", "r")
    assert [run.agent for run in await client.list_runs()] == ["main", "main"]


async def test_data_given_with_an_answer_is_inherited_despite_a_message(start, server):
    server.script(PAY)
    server.default = echo
    runner = await start(pay)
    call = await paused(runner, data={"role": "admin"})
    await runner.steer("c", "Hurry.")
    await runner.result("c", await runner.answer("c", {call.id: True}, data={"role": "guest"}))
    await runner.run("c", "More.")
    assert [run.data for run in await runner.list_runs()] == [{"role": "guest"}] * 2


async def test_waiting_for_a_run_ends_when_its_call_is_decided_outside(start, server, store):
    server.script(PAY, "Denied.")
    runner = await start(pay)
    call = await paused(runner, id="r")
    waiting = asyncio.create_task(runner.result("c", "r", through_pauses=True))
    await Agent(server.config(), [pay], session=store.session("c")).aresume({call.id: False})
    assert (await asyncio.wait_for(waiting, 10)).content == "Denied."


async def test_a_wait_warns_of_a_missing_worker_and_ends_with_a_deletion(
    client, store, caplog, monkeypatch
):
    monkeypatch.setattr("cyclops.runner._runner._QUEUED_WARNING_S", 0)
    waiting = asyncio.create_task(client.run("c", "Go.", agent="old"))
    await soon(lambda: "no runner with the agent 'old'" in caplog.text)
    await store.delete_session("c")
    with pytest.raises(RunAborted, match="was deleted"):
        await waiting


async def test_a_message_that_is_aborted_during_a_pause_ends_at_once(start, server):
    server.script(PAY, echo)
    runner = await start(pay)
    call = await paused(runner)
    message = await runner.steer("c", "Never mind.")
    with pytest.raises(ApprovalRequired):
        await runner.result("c", message)
    await runner.abort("c", message)
    with pytest.raises(RunAborted):
        await asyncio.wait_for(runner.result("c", message), 10)
    assert (
        await runner.result("c", await runner.answer("c", {call.id: True}))
    ).content == "Paid 9."


async def test_steering_runs_once_although_its_run_could_not_record_it(start, server, store):
    steered, is_broken = [], True

    @tool
    async def work() -> str:
        steered.append(await runner.steer("c", "Read"))
        return "Worked."

    class LoseTheStore(Middleware):
        async def wrap_model_call(self, request, call_next, context):
            nonlocal is_broken
            if is_broken and request.messages[-1].text == "Read":
                is_broken = False
                steered.append(await runner.steer("c", "Unread"))
                raise StoreError("The disk is full.")
            return await call_next(request)

    server.script(calls(("work", {})))
    server.default = echo
    runner = await start(work, settings={"middleware": [LoseTheStore()]}, max_attempts=1)
    with pytest.raises(StoreError):
        await runner.run("c", "Go")
    assert (await runner.run("c", "Last")).content == "Last"
    sent = server.requests[-1]["messages"]
    assert [m["content"] for m in sent if m["role"] == "user"] == ["Go", "Read", "Unread", "Last"]
    assert [await runner.status("c", id) for id in steered] == ["failed", "done"]
    assert [run.status for run in await runner.list_runs()] == ["done", "done", "failed"]
