import asyncio
import datetime

import psycopg
import pytest
from pydantic import BaseModel
from temporalio.api.workflowservice import v1 as service
from temporalio.client import Client

from cyclops.core import (
    Agent,
    ApprovalRequired,
    AuthenticationError,
    Budget,
    BudgetExceeded,
    ConfigurationError,
    CyclopsError,
    Deny,
    OutputError,
    ProviderError,
    RunAborted,
)
from cyclops.temporal import AgentClient, run_worker
from cyclops.temporal._attempt import Attempt
from cyclops.toolkit import tool
from cyclops.tools.sandbox import code_tool
from support.model_server import STALL, Reply, calls, error
from support.programs import free_port


def add(a: int, b: int) -> int:
    return a + b


def echo(request):
    return f"re: {request['messages'][-1]['content']}"


def prompts_in(request):
    return [each["content"] for each in request["messages"] if each["role"] == "user"]


class Gate:
    """A tool that runs until the test lets it end."""

    def __init__(self):
        self.entered, self.leave = asyncio.Event(), asyncio.Event()

    async def wait(self) -> str:
        self.entered.set()
        await self.leave.wait()
        return "waited"


@pytest.fixture
def signals_heard(monkeypatch):
    """Waits until running attempts have been given that many more messages or aborts."""
    heard = asyncio.Queue()
    for name in ("on_request", "abort"):
        handle = getattr(Attempt, name)
        monkeypatch.setattr(Attempt, name, lambda *a, handle=handle: heard.put_nowait(handle(*a)))
    return lambda count: asyncio.gather(*(heard.get() for _ in range(count)))


async def test_a_run_gives_the_response_of_a_local_one(client, serve, server, shared_store):
    serve(add)
    server.script(calls(("add", {"a": 1, "b": 2})), "It is 3.")
    response = await client.run("c", "1 + 2?")
    assert (response.content, response.tokens_used) == ("It is 3.", 20)
    assert [(call.name, call.result) for call in response.tool_calls] == [("add", 3)]

    local = Agent(server.config(), session=shared_store.session("c"))
    await local.aload()
    assert [each["role"] for each in local.messages] == ["user", "assistant", "tool", "assistant"]


async def test_prompts_run_in_order_though_sent_before_any_worker(client, serve, server):
    server.default = echo
    ids = [await client.submit("c", f"p{n}") for n in range(14)]
    serve()
    responses = await asyncio.gather(*(client.result("c", id) for id in reversed(ids)))
    assert [each.content for each in responses] == [f"re: p{n}" for n in reversed(range(14))]
    assert prompts_in(server.requests[-1]) == [f"p{n}" for n in range(14)]


async def test_an_id_runs_once_even_after_its_workflow_has_closed(
    client, serve, server, temporal, queue
):
    serve()
    server.default = echo
    await asyncio.gather(*(client.submit("c", "one", id="1") for _ in range(3)))
    await client.run("c", "two")
    await (await Client.connect(temporal.address)).get_workflow_handle(f"{queue}/c").result()
    assert (await client.result("c", "1")).content == "re: one"
    assert (await client.run("c", "one", id="1")).content == "re: one"
    assert len(server.requests) == 2
    with pytest.raises(ConfigurationError, match="has no run 'other'"):
        await client.result("c", "other")


async def test_steering_and_follow_ups_join_the_run_under_way(client, serve, server, signals_heard):
    gate = Gate()
    serve(gate.wait)
    server.script(calls(("wait", {})), echo, echo)
    run = await client.submit("c", "go")
    await gate.entered.wait()
    later = await client.follow_up("c", "and then")
    for _ in range(2):
        await client.steer("c", "turn left", id="s")
    await signals_heard(3)
    gate.leave.set()
    assert (await client.result("c", run)).content == "re: and then"
    assert (await client.result("c", later)).content == "re: and then"
    assert [prompts_in(each)[1:] for each in server.requests[1:]] == [
        ["turn left"],
        ["turn left", "and then"],
    ]


async def test_a_repeated_message_does_not_join_the_run_that_it_started(
    client, serve, server, signals_heard
):
    gate = Gate()
    serve(gate.wait)
    server.script(calls(("wait", {})), echo)
    await client.steer("c", "go", id="s")
    await gate.entered.wait()
    await client.steer("c", "go", id="s")
    await signals_heard(1)
    gate.leave.set()
    await client.result("c", "s")
    assert prompts_in(server.requests[-1]) == ["go"]


@pytest.mark.parametrize("is_paused", [False, True])
async def test_a_message_that_the_model_has_not_read_can_be_aborted(
    client, serve, server, signals_heard, is_paused
):
    gate = Gate()
    serve(gate.wait, tool(requires_approval=is_paused)(add))
    server.script(calls(("wait", {})), calls(("add", {"a": 1, "b": 2})))
    server.default = echo
    run = await client.submit("c", "go")
    await gate.entered.wait()
    _, dropped, _ = [await client.follow_up("c", text) for text in ("one", "two", "three")]
    await signals_heard(3)
    if is_paused:
        gate.leave.set()
        with pytest.raises(ApprovalRequired) as paused:
            await client.result("c", run)
        await client.abort("c", dropped)
        await client.answer("c", {paused.value.calls[0].id: True})
    else:
        await client.abort("c", dropped)
        await signals_heard(1)
        gate.leave.set()
    with pytest.raises(RunAborted):
        await client.result("c", dropped)
    assert (await client.result("c", run)).content == "re: three"
    assert prompts_in(server.requests[-1]) == ["go", "one", "three"]


async def test_a_message_that_a_failed_run_left_unread_runs_by_itself(
    client, serve, server, signals_heard
):
    gate = Gate()
    serve(gate.wait)
    server.script(calls(("wait", {})), error(400, "Bad"), echo, echo)
    run = await client.submit("c", "go")
    await gate.entered.wait()
    later = await client.follow_up("c", "later")
    await signals_heard(1)
    gate.leave.set()
    with pytest.raises(ProviderError, match="Bad"):
        await client.result("c", run)
    assert (await client.result("c", later)).content == "re: later"
    assert (await client.run("c", "next")).content == "re: next"
    assert prompts_in(server.requests[-1]) == ["go", "later", "next"]


async def test_a_message_with_no_run_starts_one_with_the_last_agent(client, serve, server):
    def factory(name):
        return lambda session: Agent(server.config(system_prompt=name), session=session)

    serve(agents={"a": factory("a"), "b": factory("b")})
    server.default = lambda request: request["messages"][0]["content"]
    with pytest.raises(ConfigurationError, match="Name the agent.*a, b"):
        await client.run("c", "hi")
    with pytest.raises(ConfigurationError, match="no agent 'z'"):
        await client.run("c", "hi", agent="z")
    await client.run("c", "hi", agent="b")
    assert (await client.result("c", await client.follow_up("c", "more"))).content == "b"


async def test_abort_stops_a_stalled_run_and_the_next_prompt_runs(client, serve, server):
    serve()
    server.script(Reply([STALL]), echo)
    first, skipped, last = [await client.submit("c", text) for text in ("one", "two", "three")]
    await asyncio.to_thread(server.stalled.wait)
    follow_up = await client.follow_up("c", "dropped")
    await client.abort("c", skipped)
    await client.abort("c")
    for id in first, skipped, follow_up:
        with pytest.raises(RunAborted):
            await client.result("c", id)
    assert (await client.result("c", last)).content == "re: three"
    assert prompts_in(server.requests[-1]) == ["one", "three"]
    await client.abort("never started")


async def test_a_paused_run_holds_no_worker_and_goes_on_in_another(client, serve, server):
    paid = []

    @tool(requires_approval=True)
    def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    stop = serve(pay, worker={"max_runs": 1})
    server.script(calls(("pay", {"amount": 1}), ("pay", {"amount": 2})), "free", echo, echo)
    with pytest.raises(ApprovalRequired) as paused:
        await client.run("c", "pay", id="run")
    queued = await client.submit("c", "next")
    assert (await client.run("other", "hi")).content == "free"
    await stop()
    serve(pay)

    waiter = asyncio.create_task(client.result("c", "run", through_pauses=True))
    one, two = await client.pending_approvals("c")
    assert [one, two] == paused.value.calls
    with pytest.raises(ConfigurationError, match="Unknown approval id 'x'"):
        await client.answer("c", {"x": True})
    with pytest.raises(ConfigurationError, match="True, False or Deny"):
        await client.answer("c", {one.id: "yes"})
    with pytest.raises(ConfigurationError, match="with a dict"):
        await client.answer("c", [one.id])
    assert await client.answer("c", {one.id: True}) == "run"
    with pytest.raises(ConfigurationError, match="already answered"):
        await client.answer("c", {one.id: True})
    await client.answer("c", {two.id: Deny("Too much.")})
    assert "Too much." in (await waiter).content
    assert (await client.result("c", queued)).content == "re: next"
    assert paid == [1]
    assert await client.pending_approvals("c") == await client.pending_approvals("none") == []


async def test_callers_wait_while_workers_drop_the_workflows_task(
    client, serve, server, temporal, queue
):
    server.script("ok")
    id = await client.submit("c", "hi")
    raw = (await Client.connect(temporal.address)).workflow_service
    poll = service.PollWorkflowTaskQueueRequest(namespace="default", task_queue={"name": queue})
    for _ in range(3):
        token = (await raw.poll_workflow_task_queue(poll)).task_token
        drop = service.RespondWorkflowTaskFailedRequest(namespace="default", task_token=token)
        await raw.respond_workflow_task_failed(drop)
    asked = client.result("c", id), client.pending_approvals("c"), client.answer("c", {"x": True})
    callers = [asyncio.create_task(each) for each in asked]
    done, _ = await asyncio.wait(callers, timeout=1)
    assert not done
    serve()
    response, pending, refusal = await asyncio.gather(*callers, return_exceptions=True)
    assert (response.content, pending, type(refusal)) == ("ok", [], ConfigurationError)


async def test_abort_denies_what_a_paused_run_waits_on(client, serve, server):
    serve(tool(requires_approval=True)(add))
    server.script(calls(("add", {"a": 1, "b": 2})), "ok")
    with pytest.raises(ApprovalRequired):
        await client.run("c", "add", id="run")
    await client.abort("c")
    with pytest.raises(RunAborted):
        await client.result("c", "run")
    await client.run("c", "hello")
    assert "not approved" in server.requests[-1]["messages"][2]["content"]


async def test_a_bad_key_fails_at_once_and_stays_out_of_history(
    client, serve, server, temporal, queue
):
    key = "sk-not-for-temporal-0123456789"

    def broken(session):
        raise KeyError(key)

    def keyed(session):
        return Agent(server.config(api_key=key, max_retries=0), session=session)

    serve(agents={"keyed": keyed, "broken": broken})
    server.script(error(503, f"Busy, {key}"), error(401, f"Incorrect API key: {key}"))
    ids = [await client.submit("c", "hi", agent=name) for name in ("keyed", "broken")]
    handle = (await Client.connect(temporal.address)).get_workflow_handle(f"{queue}/c")
    await handle.result()
    history = b"".join([e.SerializeToString() async for e in handle.fetch_history_events()])
    assert b"Incorrect API key" in history and b"Busy" in history and key.encode() not in history
    with pytest.raises(AuthenticationError) as refused:
        await client.result("c", ids[0])
    assert (refused.value.status_code, len(server.requests)) == (401, 2)
    with pytest.raises(CyclopsError, match="KeyError. See the worker's log"):
        await client.result("c", ids[1])


async def test_a_spent_budget_fails_at_once(client, serve, server):
    serve(add, budget=Budget(total_tokens=15))
    server.default = lambda _: calls(("add", {"a": 1, "b": 2}))
    with pytest.raises(BudgetExceeded):
        await client.run("c", "loop")
    assert len(server.requests) == 2


async def test_an_outage_is_retried_without_repeating_a_tool(client, serve, server):
    serve(add, max_retries=0, worker={"max_attempts": 2})
    down = error(503, "Down")
    server.script(calls(("add", {"a": 1, "b": 2})), down, "3", down, down)
    response = await client.run("c", "add")
    assert (response.content, len(response.tool_calls)) == ("3", 1)
    assert prompts_in(server.requests[-1]) == ["add"]
    with pytest.raises(ProviderError, match="Down"):
        await client.run("c", "again")


async def test_abort_reaches_a_run_that_waits_for_a_retry(client, serve, server):
    serve(max_retries=0)
    server.default = error(429, "Slow down", {"retry-after": "600"})
    id = await client.submit("c", "hi")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(client.result("c", id), 2)
    await client.abort("c")
    with pytest.raises(RunAborted):
        await client.result("c", id)
    assert len(server.requests) == 1


async def test_typed_output_is_checked_on_the_worker_and_parsed_here(client, serve, server):
    class Order(BaseModel):
        number: int
        due: datetime.date

    serve(output_retries=1)
    server.script('{"number": "x"}', '{"number": 17, "due": "2030-01-02"}', "no", "no")
    response = await client.run("c", "order?", response_model=Order)
    assert response.output == Order(number=17, due=datetime.date(2030, 1, 2))
    assert '"due"' in server.requests[0]["messages"][0]["content"]
    with pytest.raises(OutputError):
        await client.run("c", "again", response_model=Order)


async def test_a_result_asked_for_as_another_type_says_why(client, serve, server):
    serve()
    server.script("Seventeen.", '{"number": 17}')
    plain = await client.submit("c", "order?")
    with pytest.raises(ConfigurationError, match="no structured output"):
        await client.result("c", plain, response_model=dict[str, int])
    typed = await client.submit("c", "order?", response_model=dict[str, int])
    with pytest.raises(OutputError, match="number"):
        await client.result("c", typed, response_model=dict[str, list[int]])


async def test_what_is_too_large_for_temporal_is_refused_or_left_in_the_session(
    client, serve, server
):
    def dump() -> str:
        return "x" * 3_000_000

    serve(dump)
    with pytest.raises(ConfigurationError, match="at most 1.5 MB"):
        await client.submit("c", "x" * 1_600_000)
    server.script(calls(("dump", {})), "done")
    response = await client.run("c", "dump")
    assert response.content == "done" and "saved conversation" in response.tool_calls[0].result


async def test_a_long_backlog_outlives_its_workflows_history(
    client, serve, server, temporal, queue
):
    server.default = lambda request: "y" * 400_000
    ids = [await client.submit("c", f"p{n}") for n in range(14)]
    raw = await Client.connect(temporal.address)
    first = await raw.get_workflow_handle(f"{queue}/c").describe()
    serve(transform_context=lambda messages, _: messages[-1:])
    await client.result("c", ids[-1])
    assert [prompts_in(each) for each in server.requests] == [[f"p{n}"] for n in range(14)]
    ended = await raw.get_workflow_handle(first.id, run_id=first.run_id).describe()
    assert ended.status.name == "CONTINUED_AS_NEW"
    assert len((await client.result("c", ids[0])).content) == 400_000


async def test_a_factory_must_use_the_session_it_is_given(client, serve, server):
    serve(agents={"main": lambda session: Agent(server.config())})
    with pytest.raises(ConfigurationError, match="session=session"):
        await client.run("c", "hi")


async def test_a_missing_server_is_named():
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(CyclopsError, match=f"Cannot connect to Temporal at {address}"):
        await AgentClient.connect(address)


async def test_a_missing_namespace_is_named(temporal):
    with pytest.raises(ConfigurationError, match="no namespace 'defualt'"):
        await AgentClient.connect(temporal.address, namespace="defualt")


async def test_a_broken_config_file_is_not_quoted(temporal, tmp_path, monkeypatch):
    (file := tmp_path / "temporal.toml").write_text("[profile.default]\napi_key = sk-unquoted\n")
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(file))
    with pytest.raises(ConfigurationError, match="line 2") as raised:
        await AgentClient.connect(temporal.address)
    assert "sk-unquoted" not in str(raised.value) and raised.value.__context__ is None


async def test_arguments_that_would_stall_a_run_are_refused(client, shared_store, database):
    agents = {"main": lambda session: Agent(session=session)}
    with pytest.raises(ConfigurationError, match="open_store"):
        await run_worker(agents, database, client)
    with pytest.raises(ConfigurationError, match="takes an AgentClient"):
        await run_worker(agents, shared_store, "localhost:7233")
    with pytest.raises(ConfigurationError, match="id must be text"):
        await client.abort("c", 17)


def execute(database, statement):
    with psycopg.connect(database) as connection:
        connection.execute(statement)


async def test_a_session_that_cannot_be_read_fails_its_runs(client, serve, server, database):
    serve()
    server.script("ok")
    await client.run("c", "hi")
    execute(database, "UPDATE cyclops_entries SET entry = '{' WHERE position = 1")
    with pytest.raises(CyclopsError, match="The session is damaged at entry 1"):
        await client.run("c", "again")
    with pytest.raises(CyclopsError, match="The session is damaged at entry 1"):
        await client.result("c", "earlier")


async def test_a_database_outage_uses_up_no_attempts(client, serve, server, database, caplog):
    serve(worker={"max_attempts": 1})
    server.script("ok")
    execute(database, "ALTER TABLE cyclops_entries RENAME TO away")
    id = await client.submit("c", "hi")
    while "will be tried again" not in caplog.text:
        await asyncio.sleep(0.05)
    execute(database, "ALTER TABLE away RENAME TO cyclops_entries")
    assert (await client.result("c", id)).content == "ok"


@pytest.mark.parametrize("is_paused", [False, True])
async def test_a_deleted_conversation_is_not_run_again(
    client, serve, server, shared_store, is_paused
):
    gate = Gate()
    serve(gate.wait, tool(requires_approval=True)(add))
    server.script(calls(("add", {"a": 1, "b": 2}) if is_paused else ("wait", {})), "again")
    id = await client.submit("c", "go")
    if is_paused:
        with pytest.raises(ApprovalRequired) as paused:
            await client.result("c", id)
        await shared_store.delete_session("c")
        await client.answer("c", {paused.value.calls[0].id: True})
    else:
        await gate.entered.wait()
        await shared_store.delete_session("c")
        gate.leave.set()
    # Nothing is saved, so a caller who comes after the workflow has closed finds no such run.
    with pytest.raises((RunAborted, ConfigurationError), match="was deleted|has no run"):
        await client.result("c", id)
    assert len(server.requests) == 1 and await shared_store.list_sessions() == []


async def test_a_run_writes_as_many_rows_as_the_docs_estimate(client, serve, server, database):
    serve(add)
    server.script(*[calls(("add", {"a": 1, "b": b})) for b in (2, 3)], "Done.")
    await client.run("c", "go")
    with psycopg.connect(database) as connection:
        assert connection.execute("SELECT COUNT(*) FROM cyclops_entries").fetchone() == (8,)


async def test_a_script_pauses_on_one_worker_and_goes_on_in_another(client, serve, server):
    done = []
    note = tool(lambda n: done.append(n), name="note")
    tools = [note, note.with_options(name="pay", requires_approval=True)]
    script = "const n = Math.random(); await tools.note({n}); await tools.pay({n}); return 7"
    server.script(calls(("run_code", {"code": script})), echo)
    stop = serve(code_tool(tools))
    run = await client.submit("c", "go")
    with pytest.raises(ApprovalRequired) as paused:
        await client.result("c", run)
    await stop()
    serve(code_tool(tools))
    await client.answer("c", {paused.value.calls[0].id: True})
    assert (await client.result("c", run)).content == "re: 7"
    assert done == [paused.value.calls[0].arguments["n"]] * 2
