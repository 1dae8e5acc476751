"""What the runner and Temporal both do, so that a service can move from one to the other."""

import asyncio
import contextlib
import datetime
import uuid

import pytest
from pydantic import BaseModel

from cyclops import Answer, Approve, FileContent, ToolContext
from cyclops.core import (
    Agent,
    ApprovalRequired,
    Budget,
    BudgetExceeded,
    ConfigurationError,
    CyclopsError,
    Deny,
    OutputError,
    ProviderError,
    RunAborted,
    TextContent,
    UserMessage,
)
from cyclops.memory import open_store
from cyclops.runner import Runner
from cyclops.temporal import AgentClient, run_worker
from cyclops.temporal._attempt import TemporalAttempt
from cyclops.toolkit import tool
from cyclops.tools.sandbox import code_tool
from support.model_server import STALL, Reply, calls, chunk, error, say


class RunnerClient:
    """Only a client, which has the factories of the latest worker, as a service's own would."""

    def __init__(self, store):
        self.store, self.agents = store, {}

    def __getattr__(self, name):
        return getattr(Runner(self.agents, self.store, max_runs=0), name)


@pytest.fixture(params=["runner on SQLite", "runner on PostgreSQL", "Temporal"])
def engine(request):
    return request.param


@pytest.fixture
def shared_store(engine, request, tmp_path):
    url = f"sqlite:///{tmp_path}/agents.db"
    if "SQLite" not in engine:
        url = request.getfixturevalue("postgres_url")
    with open_store(url) as store:
        yield store


@pytest.fixture
async def client(engine, request, shared_store):
    if engine != "Temporal":
        return RunnerClient(shared_store)
    address = request.getfixturevalue("temporal").address
    return await AgentClient.connect(address, task_queue=uuid.uuid4().hex)


@pytest.fixture
async def serve(engine, client, shared_store, server):
    """Starts a worker in this process. Returns a function that stops it."""
    stops = []

    async def work(agents, options):
        if engine == "Temporal":
            await run_worker(agents, shared_store, client, **options)
        async with Runner(agents, shared_store, **options):
            await asyncio.Future()

    def start(*tools, agents=None, worker=None, **settings):
        def factory(session):
            return Agent(server.config(**settings), tools, session=session)

        client.agents = agents or {"main": factory}
        task = asyncio.create_task(work(client.agents, worker or {}))

        async def stop():
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task

        stops.append(stop)
        return stop

    yield start
    for stop in stops:
        await stop()


@pytest.fixture
def signals_heard(engine, monkeypatch):
    """Waits until Temporal has passed on that many more messages or aborts. A runner waits."""
    heard = asyncio.Queue()
    for name in ("on_request", "abort"):
        handle = getattr(TemporalAttempt, name)
        monkeypatch.setattr(
            TemporalAttempt, name, lambda *a, handle=handle: heard.put_nowait(handle(*a))
        )
    return lambda count: asyncio.gather(
        *(heard.get() for _ in range(count) if engine == "Temporal")
    )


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


async def test_a_factory_must_use_the_session_it_is_given(client, serve, server):
    serve(agents={"main": lambda session: Agent(server.config())})
    with pytest.raises(ConfigurationError, match="session=session"):
        await client.run("c", "hi")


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
        with contextlib.suppress(ConfigurationError):  # A runner has forgotten the call too.
            await client.answer("c", {paused.value.calls[0].id: True})
    else:
        await gate.entered.wait()
        await shared_store.delete_session("c")
        gate.leave.set()
    # Nothing is saved, so a caller who comes after the workflow has closed finds no such run.
    with pytest.raises((RunAborted, ConfigurationError), match="was deleted|has no run"):
        await client.result("c", id)
    assert len(server.requests) == 1 and await shared_store.list_sessions() == []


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


@tool(external=True)
def ask(question: str) -> str: ...


@tool(requires_approval=True)
def pay(amount: int) -> str:
    return f"Paid {amount}."


async def test_an_answer_and_an_edit_go_through_and_misfits_leave_the_calls_pending(
    client, serve, server
):
    serve(ask, pay)
    server.script(calls(("ask", {"question": "?"}), ("pay", {"amount": 9})), "Done.")
    with pytest.raises(ApprovalRequired) as pause:
        await client.run("c", "Go.")
    asked, held = pause.value.calls
    for problem_with_decision, cause in (
        ({asked.id: True}, "external"),
        ({held.id: Answer(1)}, "approval"),
        ({held.id: Approve({"amount": "lots"})}, "amount"),
    ):
        with pytest.raises(ConfigurationError, match=cause):
            await client.answer("c", problem_with_decision)
    assert await client.pending_approvals("c") == [asked, held]
    decisions = {asked.id: Answer({"z": 1, "a": 2}), held.id: Approve({"amount": 4}, by="sam")}
    assert (await client.result("c", await client.answer("c", decisions))).content == "Done."
    answered, paid = (each["content"] for each in server.requests[-1]["messages"][-2:])
    assert answered.replace(" ", "") == '{"z":1,"a":2}' and paid.endswith("Paid 4.")


async def test_steering_is_masked_before_it_is_saved_and_a_file_arrives(
    client, serve, server, shared_store
):
    began, release = asyncio.Event(), asyncio.Event()

    async def wait() -> str:
        began.set()
        await release.wait()
        return "ok"

    serve(wait, input_guardrails=[lambda message, _: message.text.replace("4111", "****")])
    server.script(calls(("wait", {})))
    server.default = "Done."
    notes = FileContent(b"Zebras.", "text/plain", "notes.txt")
    await client.submit("c", UserMessage(content=[TextContent(text="Go."), notes]))
    await began.wait()
    steering = await client.steer("c", "Use 4111.")
    release.set()
    await client.result("c", steering)
    assert "Use ****." in str(server.requests[-1]) and "Zebras." in str(server.requests[-1])
    assert "Use 4111" not in "".join(await shared_store.session("c").read())


async def test_an_id_runs_once(client, serve, server):
    serve()
    server.default = echo
    await asyncio.gather(*(client.submit("c", "one", id="1") for _ in range(3)))
    await client.run("c", "two")
    assert (await client.run("c", "other", id="1")).content == "re: one"
    assert len(server.requests) == 2
    with pytest.raises(ConfigurationError, match="has no run 'other'"):
        await client.result("c", "other")


async def test_a_factory_gets_the_data_on_every_attempt_and_later_runs_inherit_it(
    client, serve, server
):
    seen = []

    def factory(session, data):
        seen.append(data)
        return Agent(server.config(), [pay], session=session)

    serve(agents={"main": factory})
    server.script(calls(("pay", {"amount": 9})))
    server.default = "Done."
    data = {"z": 1, "a": ["tenant"]}
    with pytest.raises(ApprovalRequired) as paused:
        await client.run("c", "Pay.", data=data)
    await client.result(
        "c", await client.answer("c", {paused.value.calls[0].id: Approve({"amount": 1})})
    )
    await client.result("c", await client.steer("c", "More."))
    await client.run("other", "Hi.")
    assert seen == [data] * 4 + [None] and list(seen[-2]) == ["z", "a"]
    for bad, cause in ({1, 2}, "as JSON"), ("x" * 2**20, "at most 1 MiB"):
        with pytest.raises(ConfigurationError, match=cause):
            await client.submit("c", "Hi.", data=bad)


async def test_a_run_with_no_prompt_continues_after_a_failure(client, serve, server):
    serve(pay)
    server.script(error(400, "Bad"), calls(("pay", {"amount": 9})), echo)
    with pytest.raises(ProviderError):
        await client.run("c", "Pay.")
    with pytest.raises(ApprovalRequired) as paused:
        await client.run("c", None)
    run = await client.answer("c", {paused.value.calls[0].id: True})
    assert (await client.result("c", run)).content == "re: Paid 9."
    assert prompts_in(server.requests[-1]) == ["Pay."]


async def test_a_factory_that_raises_fails_its_run_without_being_quoted(client, serve, caplog):
    serve(agents={"main": lambda session: {}["sk-secret"]})
    with pytest.raises(CyclopsError, match="^The run failed with KeyError. See the worker's log.$"):
        await client.run("c", "Hi.")
    assert "KeyError" in caplog.text


async def test_a_call_that_a_shutdown_cut_off_is_reconciled_by_the_next_worker(
    client, serve, server
):
    paid, has_paid = [], asyncio.Event()

    @tool(reconcile=lambda _, context: f"Found {paid.count(context.idempotency_key)}.")
    async def charge(context: ToolContext) -> str:
        paid.append(context.idempotency_key)
        has_paid.set()
        return await asyncio.Future()

    stop = serve(charge, worker={"shutdown_grace": 0})
    server.script(calls(("charge", {})), echo)
    run = await client.submit("c", "Go.")
    await has_paid.wait()
    await stop()
    serve(charge)
    assert (await client.result("c", run)).content == "re: Found 1." and len(paid) == 1


@pytest.mark.parametrize("inside", ["a sub-agent", "a script", "a tool"])
async def test_a_shutdown_starts_no_call_that_it_might_have_to_cut_off(
    client, serve, server, inside
):
    gate, began = Gate(), []

    @tool
    async def step(n: int) -> str:
        began.append(n)
        return await gate.wait()

    async def both(context: ToolContext) -> str:
        return str([await context.call_tool(step, {"n": n}) for n in (1, 2)])

    if inside == "a sub-agent":
        outer = Agent(server.config(), [step]).as_tool("clerk", "Takes steps.")
        server.script(calls(("clerk", {"task": "Go."})), calls(("step", {"n": 1})))
    elif inside == "a script":
        outer, code = code_tool([step]), "await tools.step({n: 1}); return await tools.step({n: 2})"
        server.script(calls(("run_code", {"code": code})))
    else:
        outer = both
        server.script(calls(("both", {})))
    server.default = lambda asked: echo(asked) if 2 in began else calls(("step", {"n": 2}))
    stop = serve(outer)
    run = await client.submit("c", "Go.")
    await gate.entered.wait()
    stopping = asyncio.create_task(stop())
    await asyncio.sleep(0.3)
    gate.leave.set()
    await stopping
    # An ordinary tool cannot be resumed half way, so it may make the calls that it needs.
    assert began == ([1, 2] if inside == "a tool" else [1])
    serve(outer)
    assert "waited" in (await client.result("c", run)).content and began == [1, 2]


async def test_a_factory_that_hangs_can_be_aborted_and_has_a_time_limit(client, serve, monkeypatch):
    entered = asyncio.Event()

    async def hang(session):
        entered.set()
        await asyncio.Future()

    serve(agents={"main": hang})
    run = await client.submit("c", "Go.")
    await entered.wait()
    await client.abort("c")
    with pytest.raises(RunAborted):
        await asyncio.wait_for(client.result("c", run), 20)
    monkeypatch.setattr("cyclops.memory._runs.attempt.MAX_FACTORY_S", 0.01)
    with pytest.raises(CyclopsError, match="factory of 'main' took more than"):
        await client.run("c", "Again.")


async def test_a_run_whose_factory_is_under_way_at_a_shutdown_continues(client, serve, server):
    entered = asyncio.Event()

    async def hang(session):
        entered.set()
        await asyncio.Future()

    stop = serve(agents={"main": hang})
    server.script("Done.")
    run = await client.submit("c", "Go.")
    await entered.wait()
    await stop()
    serve()
    assert (await client.result("c", run)).content == "Done."


async def test_an_output_error_keeps_its_problems(client, serve, server):
    class Total(BaseModel):
        euros: int

    serve(output_retries=0)
    server.script('{"euros": "many"}')
    with pytest.raises(OutputError, match="^1 validation error for the model's reply") as raised:
        await client.run("c", "Add up.", response_model=Total)
    assert "many" in raised.value.errors()[0]["msg"]


async def test_files_citations_and_the_agents_name_come_back(engine, client, serve, server):
    small, large = (
        FileContent(b"\x89PNG\xfb\xff", "image/png"),
        FileContent(bytes(2**21), "image/png"),
    )
    images = [{"image_url": {"url": f"data:image/png;base64,{f.data}"}} for f in (large, small)]
    page = {"url": "https://example.com/", "title": "Lighthouses"}
    cited = chunk(annotations=[{"type": "url_citation", "url_citation": page}])
    server.script(Reply([chunk(images=images), cited, *say("Here.").parts]))
    serve(name="painter")
    response = await client.result("c", await client.submit("c", "Draw."))
    assert (response.content, response.agent_name, response.files[1]) == ("Here.", "painter", small)
    assert [(source.url, source.title) for source in response.citations] == [tuple(page.values())]
    if engine == "Temporal":
        assert "saved conversation" in response.files[0].read_text()
    else:
        assert response.files[0] == large
