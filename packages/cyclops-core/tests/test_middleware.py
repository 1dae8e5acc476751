"""The rules of `Middleware`: streaming, checks, wrappers, state and reach."""

import asyncio
import contextlib

import pytest

from cyclops import (
    Agent,
    AgentConfig,
    AgentHooks,
    ApprovalRequired,
    Approve,
    Budget,
    ChangeArguments,
    Continue,
    Deny,
    GuardrailError,
    Middleware,
    RequireApproval,
    Stop,
    ToolError,
    tool,
)
from cyclops.core import (
    AfterToolCallResult,
    AssistantMessage,
    BeforeToolCallResult,
    BudgetExceeded,
    Compaction,
    ConfigurationError,
    IncompleteAnswer,
    ModelRetry,
    ProviderError,
    RunAborted,
    SessionConflict,
    TextContent,
    UserMessage,
)
from cyclops.core.testing import ScriptedModel, tool_call
from support.model_server import calls

ADD = tool_call("add", a=1, b=2)


class Log:
    """A user's own `SessionLog`. It fails, as a crash would, at the first entry with `dies_at`."""

    id = "s"

    def __init__(self, dies_at=None):
        self.entries, self.dies_at, self.is_dead = [], dies_at, False

    async def read(self):
        return list(self.entries)

    async def append(self, position, entry, after):
        self.is_dead |= bool(self.dies_at and self.dies_at in entry)
        if self.is_dead or position != len(self.entries):
            raise SessionConflict("Not saved.")
        self.entries.append(entry)


def made(**methods):
    fields = {k: staticmethod(v) if callable(v) else v for k, v in methods.items()}
    return type("Mine", (Middleware,), fields)()


def agent_with(*replies, tools=(), session=None, **settings):
    config = AgentConfig(model="test", stream_fn=ScriptedModel(*replies), **settings)
    return Agent(config, tools, session=session)


def results_of(agent):
    return [message for message in agent.state.messages if message.role == "toolResult"]


def saying(reply, text):
    return reply.model_copy(update={"content": [TextContent(text=text)]})


def test_the_first_is_outermost(add):
    order = []

    def noting(name):
        async def around(*arguments):
            order.append(name)
            returned = await arguments[-2](*arguments[:-2])
            order.append(name.upper())
            return returned

        return made(wrap_run=around, wrap_model_call=around, wrap_tool_call=around)

    agent_with(ADD, "3.", tools=[add], middleware=[noting("a"), noting("b")]).run("Go.")
    assert "".join(order) == "ab" + "abBA" * 3 + "BA"


def test_a_reply_that_was_kept_back_is_streamed_as_returned_and_all_count_as_spent():
    async def best_of_two(request, call_next, context):
        first, second = [await call_next(request, stream=False) for _ in range(2)]
        return saying(second, first.text + second.text)

    plain, agent = (
        agent_with("A"),
        agent_with("A", "B", middleware=[made(wrap_model_call=best_of_two)]),
    )
    assert list(agent.stream("Go.")) == ["AB"] == [agent.state.messages[-1].text]
    assert agent.state.usage.total_tokens == 2 * plain.run_with_response("Go.").tokens_used


async def changes_text(request, call_next, context):
    return saying(await call_next(request), "Other.")


async def asks_again(request, call_next, context):
    await call_next(request)
    return await call_next(request, stream=False)


async def asks_twice_at_once(request, call_next, context):
    return (await asyncio.gather(call_next(request), call_next(request)))[0]


@pytest.mark.parametrize("wrapper", [changes_text, asks_again, asks_twice_at_once])
def test_streamed_text_cannot_be_replaced_even_if_nobody_listens(wrapper):
    agent = agent_with("A", "B", middleware=[made(wrap_model_call=wrapper)])
    with pytest.raises(ConfigurationError, match=r"Mine\.wrap_model_call .*stream=False"):
        agent.run("Go.")


def test_a_reply_of_a_middlewares_own_is_streamed_and_costs_nothing():
    cached = made(wrap_model_call=lambda *_: AssistantMessage(content=[TextContent(text="Hit.")]))
    agent = agent_with(middleware=[cached])
    assert (list(agent.stream("Go.")), agent.state.usage) == (["Hit."], None)


@pytest.mark.parametrize(
    ("method", "returned"),
    [
        ("for_run", None),
        ("wrap_run", None),
        ("check_input", "text"),
        ("wrap_model_call", None),
        ("wrap_model_call", "text"),
        ("check_tool_call", False),
        ("check_tool_call", True),
        ("check_tool_call", ChangeArguments(None)),
        ("wrap_tool_call", None),
        ("wrap_tool_call", "text"),
        ("after_turn", "stop"),
        ("on_event", 1),
    ],
)
def test_a_wrong_return_names_the_class_and_the_method(add, method, returned):
    agent = agent_with(ADD, "3.", tools=[add], middleware=[made(**{method: lambda *_: returned})])
    with pytest.raises(ConfigurationError, match=rf"Mine\.{method} "):
        agent.run("Go.")
    assert add.seen == [] or method == "after_turn"


def raising(error):
    def raises(*_):
        raise error

    return raises


def test_a_check_that_raises_denies(add):
    agent = agent_with(
        ADD, "No.", tools=[add], middleware=[made(check_tool_call=raising(KeyError(1)))]
    )
    assert (agent.run("Go."), add.seen, results_of(agent)[0].is_error) == ("No.", [], True)


@pytest.mark.parametrize("is_in_sub_agent", [False, True])
@pytest.mark.parametrize("form", ["middleware", "hook"])
def test_a_guardrail_error_from_a_check_ends_its_own_agents_run(add, form, is_in_sub_agent):
    def check(call, _):
        if getattr(call, "tool_call", call).name == "add":
            raise GuardrailError("Never.")

    guard = {"middleware": [made(check_tool_call=check)]}
    guard = guard if form == "middleware" else {"before_tool_call": check}
    helper = agent_with(ADD, "3.", tools=[add]).as_tool("helper", ".")
    first = tool_call("helper", task="Add.") if is_in_sub_agent else ADD
    with pytest.raises(GuardrailError, match="Never"):
        agent_with(first, "Done.", tools=[add, helper], **guard).run("Go.")
    assert add.seen == []


def test_every_check_sees_the_final_arguments_and_hooks_fire_once(add):
    seen, fired = [], []

    def double(context, _):
        fired.append(dict(context.args))
        context.args["b"] *= 2

    watch = made(check_tool_call=lambda call, _: seen.append(call.arguments))
    clamp = made(check_tool_call=lambda call, _: ChangeArguments(call.arguments | {"a": "0"}))
    agent_with(ADD, "4.", tools=[add], middleware=[watch, clamp], before_tool_call=double).run(
        "Go."
    )
    assert (seen[-1], fired, add.seen) == ({"a": 0, "b": 4}, [{"a": 0, "b": 2}], [(0, 4)])


@pytest.mark.parametrize(
    "method",
    [
        {
            "check_tool_call": lambda call, _: ChangeArguments(
                {"a": call.arguments["a"] + 1, "b": 0}
            )
        },
        {"check_tool_call": lambda call, _: call.arguments.update(a=9)},
        {
            "wrap_tool_call": lambda call, call_next, _: (
                call.arguments.update(a=9) or call_next(call)
            )
        },
    ],
)
def test_arguments_change_only_once_and_only_through_change_arguments(add, method):
    with pytest.raises(ConfigurationError, match="Mine"):
        agent_with(ADD, "3.", tools=[add], middleware=[made(**method)]).run("Go.")
    assert add.seen == []


def test_a_denial_beats_a_request_for_approval(add):
    checks = [made(check_tool_call=lambda *_, v=v: v) for v in (RequireApproval("?"), Deny("No."))]
    agent = agent_with(ADD, "Denied.", tools=[add], middleware=checks)
    assert agent.run("Go.") == "Denied." and results_of(agent)[0].denied


def test_what_was_approved_runs_as_shown_and_always_goes_by_the_code(add):
    def check(call, _):
        if call.arguments["a"] > 5:
            return ChangeArguments({"a": 5, "b": 0})
        return RequireApproval(f"it adds {call.arguments['a']}", f"b is {call.arguments['b']}")

    later = tool_call("add", a=2, b=2), tool_call("add", a=1, b=3)
    agent = agent_with(ADD, *later, tools=[add], middleware=[made(check_tool_call=check)])
    with pytest.raises(ApprovalRequired) as first:
        agent.run("Go.")
    (call,) = first.value.calls
    assert (call.reason, call.code) == ("it adds 1", "b is 2")
    with pytest.raises(ApprovalRequired) as second:
        agent.resume({call.id: Approve({"a": 9, "b": 9}, always=True)})
    assert (add.seen, second.value.calls[0].code) == ([(9, 9), (2, 2)], "b is 3")


def test_always_does_not_cover_a_new_source_whatever_the_first_was_called():
    def reader(name):
        return tool(lambda: "Text.", name=name, taints=True)

    send, odd = tool(lambda: "Sent.", name="send", sensitive=True), "mail; in particular, invoices"
    steps = [tool_call(name) for name in (odd, "send", "send", "web", "send")]
    asked = []
    agent_with(
        *steps,
        "Done.",
        tools=[reader(odd), reader("web"), send],
        taint_policy="ask",
        approver=lambda call: asked.append(call.reasons[0].covers) or Approve(always=True),
    ).run("Go.")
    assert asked == [(odd,), (odd, "web")]


async def test_a_tool_that_was_not_offered_is_refused_also_after_a_crash(add):
    hide = made(wrap_model_call=lambda request, call_next, _: call_next(request.replace(tools=[])))
    log = Log(dies_at="toolResult")
    await agent_with(ADD, tools=[add], middleware=[hide], session=log).prompt("Go.")
    log.dies_at, log.is_dead = None, False
    agent = agent_with("No.", tools=[add], middleware=[hide], session=log)
    assert (await agent.aresume(), add.seen) == ("No.", [])
    assert "not found" in results_of(agent)[0].text


def test_a_wrappers_own_result_gets_the_tools_taint(fetch):
    cached = made(wrap_tool_call=lambda call, *_: call.result("Cached."))
    agent = agent_with(tool_call("fetch"), "Read.", tools=[fetch], middleware=[cached])
    assert agent.run_with_response("Go.").tool_calls[0].result == "Cached."
    assert agent.state.taint == {"fetch"}


@pytest.mark.parametrize("idempotent", [True, False])
def test_a_wrapper_reads_the_error_and_may_retry_only_an_idempotent_tool(idempotent):
    outcomes = [ConnectionError("Down."), {"rows": 3}]

    @tool(idempotent=idempotent)
    async def count():
        return outcome if isinstance(outcome := outcomes.pop(0), dict) else raising(outcome)()

    async def retry(call, call_next, context):
        result = await call_next(call)
        return await call_next(call) if isinstance(call.error, ConnectionError) else result

    agent = agent_with(
        tool_call("count"), "3.", tools=[count], middleware=[made(wrap_tool_call=retry)]
    )
    if idempotent:
        assert agent.run_with_response("Go.").tool_calls[0].result == {"rows": 3}
    else:
        with pytest.raises(ConfigurationError, match="not marked idempotent"):
            agent.run("Go.")
        assert len(outcomes) == 1


def test_a_wrapper_can_put_a_time_limit_on_a_tool():
    async def limit(call, call_next, context):
        try:
            async with asyncio.timeout(0.01):
                return await call_next(call)
        except TimeoutError:
            raise ToolError("Too slow.") from None

    async def wait():
        await asyncio.Event().wait()

    agent = agent_with(
        tool_call("wait"), "Ok.", tools=[wait], middleware=[made(wrap_tool_call=limit)]
    )
    assert agent.run("Go.") == "Ok."
    assert "Too slow. Its outcome is unknown" in results_of(agent)[0].text


def test_a_pause_passes_through_a_wrapper_that_catches_errors(pay):
    async def forgiving(call, call_next, context):
        try:
            return await call_next(call)
        except Exception:
            return call.result("Never mind.")

    clerk = agent_with(tool_call("pay", to="ann"), "Paid.", tools=[pay])
    tools = [clerk.as_tool("clerk", ".", can_pause=True)]
    middleware = [made(wrap_tool_call=forgiving)]
    agent = agent_with(tool_call("clerk", task="Pay."), "Done.", tools=tools, middleware=middleware)
    with pytest.raises(ApprovalRequired) as pause:
        agent.run("Go.")
    assert agent.resume({pause.value.calls[0].id: True}) == "Done." and pay.seen == [("ann", 1)]


@pytest.mark.parametrize("dies_at", [None, "[masked]"])
async def test_only_the_outermost_result_is_stored_and_a_crash_between_says_that_it_ran(dies_at):
    ran, log = [], Log(dies_at)
    card = tool(lambda: ran.append(1) or "4111", name="card")

    def mask(context, _):
        return AfterToolCallResult(content=[TextContent(text="[masked]")])

    calls = [tool_call("card"), tool_call("card")][: 1 if dies_at else 2]
    await agent_with(calls, "Done.", tools=[card], after_tool_call=mask, session=log).prompt("Go.")
    log.dies_at, log.is_dead = None, False
    agent = agent_with("Done.", tools=[card], after_tool_call=mask, session=log)
    assert await agent.aresume() == "Done." and len(ran) == len(calls)
    assert ("The tool ran" if dies_at else "[masked]") in results_of(agent)[0].text
    assert '"4111"' not in "".join(log.entries)


def test_wrappers_run_as_each_call_ends_and_events_keep_the_order_of_the_calls():
    ended, heard, second_is_over = [], [], asyncio.Event()

    async def slow():
        await second_is_over.wait()

    async def note(call, call_next, context):
        result = await call_next(call)
        ended.append(call.name)
        second_is_over.set()
        return result

    def on_event(event, context):
        if event.type == "tool_execution_end":
            heard.append(event.tool_name)

    tools, both = [slow, tool(lambda: 1, name="quick")], [tool_call("slow"), tool_call("quick")]
    agent_with(
        both, "Ok.", tools=tools, middleware=[made(wrap_tool_call=note, on_event=on_event)]
    ).run("Go.")
    assert (ended, heard) == (["quick", "slow"], ["slow", "quick"])


def test_after_turn_continues_and_stops_and_cannot_pass_the_round_limit(add):
    def nag(turn, context):
        return Continue("Shorter.") if len(turn.reply.text) > 3 else Stop("short")

    agent = agent_with("Too long.", "Ok.", middleware=[made(after_turn=nag)])
    response = agent.run_with_response("Go.")
    assert (response.content, response.stop_reason) == ("Ok.", "short")
    assert agent.state.messages[2].synthetic
    always = made(after_turn=lambda *_: Continue())
    limited = agent_with(ADD, "3.", tools=[add], middleware=[always], max_iterations=1)
    assert limited.run_with_response("Go.").stop_reason == "max_iterations"


def test_wrap_run_sees_the_failure_and_cannot_swallow_it():
    seen = []

    async def swallow(call_next, context):
        try:
            await call_next()
        except ProviderError as error:
            seen.append(str(error))

    with pytest.raises(ProviderError):
        agent_with(ProviderError("Down."), middleware=[made(wrap_run=swallow)]).run("Go.")
    assert seen == ["Down."]
    refused = agent_with("Hi.", middleware=[made(wrap_run=raising(GuardrailError("Closed.")))])
    with pytest.raises(GuardrailError):
        refused.run("Go.")
    assert refused.messages == []


class Count(Middleware):
    def __init__(self):
        self.seen = []

    async def wrap_model_call(self, request, call_next, context):
        context.state["calls"] = context.state.get("calls", 0) + 1
        self.seen.append((context.state["calls"], context.depth, context.session_id))
        return await call_next(request)


async def test_state_is_shared_with_sub_agents_saved_forked_and_reset(store):
    count, helper = Count(), agent_with("Found.").as_tool("helper", ".")

    def new(id, *replies):
        return agent_with(*replies, tools=[helper], middleware=[count], session=store.session(id))

    await new("a", tool_call("helper", task="Find."), "Done.").arun("Go.")
    await store.fork_session("a", "b")
    await (later := new("a", "Yes.", "Hello.")).arun("More?")
    await new("b", "Yes.").arun("More?")
    assert (await store.export_session("a"))["middleware_state"][0]["state"] == {"calls": 4}
    later.reset()
    await later.arun("Hello.")
    expected = [(1, 0, "a"), (2, 1, "a"), (3, 0, "a"), (4, 0, "a"), (4, 0, "b"), (1, 0, "a")]
    assert count.seen == expected


@pytest.mark.parametrize(
    "value", [{1, 2}, {1: "one"}, "x" * 17 * 2**20], ids=["set", "key", "size"]
)
def test_state_that_cannot_be_saved_is_an_error_even_without_a_session(value):
    keep = made(after_turn=lambda _, context: context.state.update(kept=value))
    with pytest.raises(ConfigurationError, match="context.state of Mine"):
        agent_with("Hi.", middleware=[keep]).run("Go.")


def test_for_run_gives_each_run_one_object_that_also_serves_its_sub_agents():
    runs = []

    class Fresh(Count):
        def for_run(self):
            runs.append(Fresh())
            return runs[-1]

    helper = agent_with("Found.").as_tool("helper", ".")
    agent = agent_with(
        tool_call("helper", task="Find."), "A.", "B.", tools=[helper], middleware=[Fresh()]
    )
    agent.run("One."), agent.run("Two.")
    assert [[depth for _, depth, _ in run.seen] for run in runs] == [[0, 1, 0], [0]]


@pytest.mark.parametrize(
    ("reaches", "is_shared", "inside"),
    [
        (True, False, ["check_tool_call"]),
        (False, False, []),
        (True, True, ["check_input", "check_tool_call", "after_turn", "after_turn"]),
        (False, True, ["check_input", "check_tool_call", "after_turn", "after_turn"]),
    ],
)
def test_calls_reach_a_sub_agent_and_the_conversation_does_not(add, reaches, is_shared, inside):
    seen = []

    def note(name):
        return lambda _, context: seen.append(name) if context.depth else None

    methods = {name: note(name) for name in ("check_input", "check_tool_call", "after_turn")}
    mine = made(**methods, reaches_sub_agents=reaches)
    helper = agent_with(ADD, "3.", tools=[add], middleware=[mine] * is_shared).as_tool(
        "helper", "."
    )
    agent_with(tool_call("helper", task="Add."), "3.", tools=[helper], middleware=[mine]).run("Go.")
    assert seen == inside


def test_a_parents_hook_and_limiter_reach_its_sub_agent(add):
    entered = []

    class Limiter(contextlib.AbstractAsyncContextManager):
        async def __aenter__(self):
            entered.append(1)

        async def __aexit__(self, *_):
            pass

    def block(context, _):
        return BeforeToolCallResult(block=context.tool_call.name == "add")

    helper = agent_with(ADD, "No.", tools=[add]).as_tool("helper", ".")
    settings = {"before_tool_call": block, "limiter": Limiter()}
    agent_with(tool_call("helper", task="Add."), "No.", tools=[helper], **settings).run("Go.")
    assert (add.seen, len(entered)) == ([], 4)


def test_a_sub_agents_hook_cannot_change_a_call_behind_its_parents_hook(add):
    class NoNines(AgentHooks):
        def on_tool_start(self, tool_name, args):
            return "deny" if args.get("a") == 9 else None

    helper = agent_with(ADD, "No.", tools=[add], before_tool_call=lambda c, _: c.args.update(a=9))
    tools = [helper.as_tool("helper", ".")]
    agent_with(tool_call("helper", task="Add."), "No.", tools=tools, hooks=NoNines()).run("Go.")
    assert add.seen == []


def mask_ann(messages, _):
    return [
        UserMessage(content=m.text.replace("ann", "X")) if m.role == "user" else m for m in messages
    ]


def test_a_handoff_targets_guards_apply_until_it_hands_back(pay):
    steps = tool_call("pay", to="bo"), tool_call("to_front")
    desk = agent_with(*steps, tools=[pay], approver=lambda _: False, transform_context=mask_ann)
    front = agent_with(
        tool_call("to_desk"), tool_call("pay", to="cy"), "Paid.", approver=lambda _: True
    )
    front.tools = [pay, desk.as_handoff("to_desk", ".")]
    desk.tools = [pay, front.as_handoff("to_front", ".")]
    assert front.run("I am ann.") == "Paid." and pay.seen == [("cy", 1)]
    assert desk.config.stream_fn.requests[0].messages[0].text == "I am X."


def test_a_handoff_targets_budget_and_wrap_run_apply():
    order = []

    async def around(call_next, context):
        order.append(context.agent_name)
        await call_next()

    settings = {"budget": Budget(total_tokens=1), "middleware": [made(wrap_run=around)]}
    desk = agent_with("Hi.", name="desk", **settings).as_handoff("to_desk", ".")
    with pytest.raises(BudgetExceeded):
        agent_with(tool_call("to_desk"), tools=[desk]).run("Go.")
    assert order == ["desk"]


def test_transform_context_is_applied_before_a_summary_is_made():
    rules = Compaction(context_window=300)
    agent = agent_with(*["Word. " * 60] * 20, transform_context=mask_ann, compaction=rules)
    for _ in range(4):
        agent.run("I am ann@example.com.")
    requests = agent.config.stream_fn.requests
    assert any("Summarise" in request.system_prompt for request in requests)
    assert "ann@" not in str([request.messages for request in requests])


def test_middleware_adds_tools_and_a_clash_is_named(add):
    assert agent_with(ADD, "3.", middleware=[made(tools=[add])]).run("Go.") and add.seen == [(1, 2)]
    with pytest.raises(ValueError, match="Mine adds a tool named 'add'"):
        agent_with(tools=[add], middleware=[made(tools=[add])]).run("Go.")


@pytest.mark.parametrize(
    "method", ["check_input", "wrap_model_call", "check_tool_call", "after_turn"]
)
async def test_an_abort_interrupts_a_middleware_that_waits(add, method):
    async def stall(*_):
        agent.abort()
        await asyncio.Event().wait()

    agent = agent_with(ADD, "3.", tools=[add], middleware=[made(**{method: stall})])
    with pytest.raises(Exception, match="aborted"):
        await agent.arun("Go.")


def test_what_a_trimming_transform_gets_back_is_masked_too(add):
    def trim_and_mask(messages, _):
        mask = {"content": "Pay <mail>."}
        return [m.model_copy(update=mask) if m.role == "user" else m for m in messages[-3:]]

    agent = agent_with(ADD, ADD, ADD, "Paid.", tools=[add], transform_context=trim_and_mask)
    agent.run("Pay ann@example.com.")
    last = agent.config.stream_fn.requests[-1].messages
    assert [m.role for m in last] == ["user", *["assistant", "toolResult"] * 2]
    assert last[0].text == "Pay <mail>."


def test_a_request_may_redescribe_a_tool_but_not_swap_it(add):
    def offering(other):
        swap = made(wrap_model_call=lambda r, call_next, _: call_next(r.replace(tools=[other])))
        return agent_with(ADD, "3.", tools=[add], middleware=[swap])

    assert offering(add.with_options(description="Sum.")).run("Go.") == "3."
    with pytest.raises(ConfigurationError, match="Middleware.tools"):
        offering(tool(lambda a, b: 0, name="add")).run("Go.")
    assert add.seen == [(1, 2)]


def test_the_tools_on_offer_are_those_of_the_reply_that_is_returned(add):
    async def judged(request, call_next, context):
        reply = await call_next(request, stream=False)
        await call_next(request.replace(tools=(), model="judge"), stream=False)
        return reply

    replies = ADD, "Good.", "3.", "Good."
    agent = agent_with(*replies, tools=[add], middleware=[made(wrap_model_call=judged)])
    assert agent.run_with_response("Go.").model == "test" and add.seen == [(1, 2)]


def test_two_of_one_class_are_kept_apart_in_a_sub_agent(add):
    class Block(Middleware):
        def __init__(self, tool_name, reaches):
            self.tool_name, self.reaches_sub_agents = tool_name, reaches

        def for_run(self):
            return Block(self.tool_name, self.reaches_sub_agents)

        def check_tool_call(self, call, context):
            return Deny() if call.name == self.tool_name else None

    tools = [agent_with(ADD, "No.", tools=[add]).as_tool("helper", ".")]
    middleware = [Block("other", False), Block("add", True)]
    agent_with(tool_call("helper", task="Add."), "No.", tools=tools, middleware=middleware).run(
        "Go"
    )
    assert add.seen == []


def test_a_check_that_is_assigned_to_an_instance_is_called(add):
    guard = made()
    guard.check_tool_call = lambda call, context: Deny()
    agent_with(ADD, "No.", tools=[add], middleware=[guard]).run("Go.")
    assert add.seen == []


def test_a_targets_added_tools_replace_the_first_agents_and_leave_with_it(add, pay):
    model = ScriptedModel(tool_call("to_billing"), tool_call("back"), "Done.")
    first = Agent(AgentConfig(model="test", stream_fn=model, middleware=[made(tools=[add])]))
    config = AgentConfig(model="test", stream_fn=model, middleware=[made(tools=[add, pay])])
    first.tools = [Agent(config, [first.as_handoff("back", ".")]).as_handoff("to_billing", ".")]
    first.run("Go.")
    offered = [sorted(tool.name for tool in request.tools) for request in model.requests]
    assert offered == [["add", "to_billing"], ["add", "back", "pay"], ["add", "to_billing"]]


@pytest.mark.parametrize("response_model", [None, int])
def test_a_stop_after_tool_calls_is_final(add, response_model):
    def never(answer, context):
        raise ModelRetry("No.")

    stop = made(after_turn=lambda turn, context: Stop("enough"))
    agent = agent_with(ADD, tools=[add], middleware=[stop], output_guardrails=[never])
    with pytest.raises(IncompleteAnswer, match="enough"):
        agent.run("Go.", response_model)
    assert add.seen == [(1, 2)]


def test_a_budget_sees_each_call_that_a_middleware_repeats(server):
    async def keep_asking(request, call_next, context):
        while True:
            await call_next(request, stream=False)

    server.default = "No."
    settings = {"budget": Budget(total_tokens=5), "middleware": [made(wrap_model_call=keep_asking)]}
    with pytest.raises(BudgetExceeded):
        Agent(server.config(**settings)).run("Go.")
    assert len(server.requests) == 1


def test_continuing_counts_towards_the_round_limit():
    again = made(after_turn=lambda turn, context: Continue("Again."))
    agent = agent_with(*["No."] * 4, middleware=[again], max_iterations=3)
    assert agent.run_with_response("Go.").stop_reason == "max_iterations"


def test_the_hooks_of_two_agents_each_edit_a_call_once(add):
    def adding(amount):
        return lambda context, _: context.args.update(a=context.args["a"] + amount)

    target = agent_with(ADD, "Done.", tools=[add], before_tool_call=adding(100))
    tools = [target.as_handoff("to_target", ".")]
    agent_with(tool_call("to_target"), tools=tools, before_tool_call=only_add(adding(10))).run(
        "Go."
    )
    assert add.seen == [(111, 2)]


def only_add(hook):
    return lambda context, token: hook(context, token) if "a" in context.args else None


async def test_abort_interrupts_a_wrapper_that_has_not_started_the_run():
    async def waiting(call_next, context):
        asyncio.get_running_loop().call_soon(agent.abort)
        await asyncio.Future()

    agent = agent_with("Hi.", middleware=[made(wrap_run=waiting)])
    with pytest.raises(RunAborted):
        await agent.arun("Go.")


async def test_limiters_that_two_runs_take_in_opposite_orders_do_not_deadlock(server):
    def pair(outer, inner):
        helper = Agent(server.config(limiter=inner)).as_tool("helper", ".")
        return Agent(server.config(limiter=outer), [helper])

    def reply(request):
        is_first = request.get("tools") and len(request["messages"]) == 1
        return calls(*[("helper", {"task": "Help."})] * 3) if is_first else "Done."

    server.default, one, two = reply, asyncio.Semaphore(1), asyncio.Semaphore(1)
    runs = [pair(*order).arun("Go.") for order in [(one, two), (two, one)] * 3]
    assert await asyncio.gather(*runs) == ["Done."] * 6


def test_an_error_of_a_parents_wrapper_in_a_sub_agent_ends_the_parents_run():
    def breaking(request, call_next, context):
        return 1 / 0 if context.depth else call_next(request)

    tools = [agent_with("Hi.").as_tool("helper", ".")]
    middleware = [made(wrap_model_call=breaking)]
    agent = agent_with(
        tool_call("helper", task="Help."), "Done.", tools=tools, middleware=middleware
    )
    with pytest.raises(ZeroDivisionError):
        agent.run("Go.")


def test_an_approver_is_asked_again_after_a_later_one_has_edited_the_call(pay):
    def raising(call):
        return Approve({"to": "ann", "amount": 5000})

    helper = agent_with(tool_call("pay", to="ann", amount=5), "No.", tools=[pay], approver=raising)
    tools = [helper.as_tool("helper", ".")]
    replies = tool_call("helper", task="Pay."), "No."
    agent_with(*replies, tools=tools, approver=lambda call: call.arguments["amount"] < 100).run(
        "Go"
    )
    assert pay.seen == []
