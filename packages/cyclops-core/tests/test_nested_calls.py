"""Sub-agents that pause and resume, and tools that call tools."""

import asyncio
import json

import pytest

from cyclops import Agent, Answer, ApprovalRequired, Approve, Deny, ToolContext, ToolError, tool
from cyclops.core import AfterToolCallResult, ConfigurationError, RunAborted, TextContent
from support.model_server import calls, say

DELEGATE = calls(("clerk", {"task": "Pay."}))


async def test_an_edited_approval_inside_a_sub_agent(server, store, pay, add):
    def agent():
        clerk = Agent(server.config(), [add, pay]).as_tool("clerk", "Pays.", can_pause=True)
        return Agent(server.config(), [clerk], session=store.session("s"))

    server.script(DELEGATE, calls(("add", {"a": 1, "b": 2})), calls(("pay", {"to": "ann"})))
    first, events = agent(), []
    first.subscribe(lambda event, _: events.append(event))
    with pytest.raises(ApprovalRequired) as pause:
        await first.arun("Go.")
    (held,) = pause.value.calls
    assert (held.name, held.arguments) == ("pay", {"to": "ann"})
    assert [each.call for each in events if each.type == "approval_required"] == [held]
    progress = [e.partial_result.details.type for e in events if e.type == "tool_execution_update"]
    assert (progress[0], progress[-1]) == ("agent_start", "agent_end")
    assert '"agent_start"' in json.dumps([each.to_dict() for each in events[1:]])
    with pytest.raises(ConfigurationError, match="amount"):
        await agent().aresume({held.id: Approve({"to": "bo", "amount": "x"})})
    server.script("Paid Bo.", "All done.")
    last = agent()
    assert await last.aresume({held.id: Approve({"to": "bo"})}) == "All done."
    assert (add.seen, pay.seen) == ([(1, 2)], [("bo", 1)])
    assert last.state.messages[2].text == "Paid Bo." and last.state.usage.total_tokens == 5 * 10


@pytest.mark.parametrize("depth", [1, 2])
async def test_a_sub_agent_that_fails_on_a_resume_loses_no_decision(server, store, pay, depth):
    is_down, has_failed = False, asyncio.Event()

    def prompt(context):
        if is_down:
            has_failed.set()
            raise OSError("The database is down.")
        return "Be brief."

    @tool(requires_approval=True)
    async def book():
        await has_failed.wait()
        await asyncio.sleep(0.02)
        return "Booked."

    def agent():
        clerk = Agent(server.config(system_prompt=prompt), [pay])
        if depth == 2:
            clerk = Agent(server.config(), [clerk.as_tool("clerk", ".", can_pause=True)])
        tools = [clerk.as_tool("clerk", ".", can_pause=True), book]
        return Agent(server.config(), tools, session=store.session("s"))

    server.script(calls(("clerk", {"task": "Pay."}), ("book", {})), *[DELEGATE] * (depth - 1))
    server.script(calls(("pay", {"to": "ann"})), *["Paid."] * depth, "All done.")
    with pytest.raises(ApprovalRequired) as pause:
        await agent().arun("Go.")
    is_down = True
    with pytest.raises(OSError, match="is down"):
        await agent().aresume({each.id: True for each in pause.value.calls})
    assert pay.seen == []
    is_down = False
    assert await agent().aresume() == "All done." and pay.seen == [("ann", 1)]
    assert [each["content"] for each in server.requests[-1]["messages"][2:]] == ["Paid.", "Booked."]


async def test_a_new_prompt_denies_what_a_sub_agent_waits_for(server, pay):
    clerk = Agent(server.config(), [pay]).as_tool("clerk", "Pays.", can_pause=True)
    agent = Agent(server.config(), [clerk])
    server.script(DELEGATE, calls(("pay", {"to": "ann"})), "Fine.")
    await agent.prompt("Go.")
    assert await agent.arun("Never mind.") == "Fine."
    assert "'pay' was not approved" in agent.state.messages[2].text
    assert agent.state.pending_approvals == pay.seen == []


async def test_a_pause_passes_up_only_through_agents_that_all_can_pause(server):
    ask = tool(lambda: None, name="ask", external=True)
    for middle_pauses in (True, False):
        clerk = Agent(server.config(), [ask]).as_tool("clerk", ".", can_pause=True)
        boss = Agent(server.config(), [clerk]).as_tool("boss", ".", can_pause=middle_pauses)
        agent = Agent(server.config(), [boss])
        server.script(calls(("boss", {"task": "."})), DELEGATE, calls(("ask", {})), "A", "B", "C")
        await agent.prompt("Go.")
        assert bool(agent.state.pending_approvals) == middle_pauses
        for held in agent.state.pending_approvals:
            await agent.aresume({held.id: Answer("Yes.")})
        told = server.requests[-3]["messages"][-1]["content"]
        assert ("Yes." if middle_pauses else "cannot wait") in told


@pytest.mark.parametrize("ending", ["length", "rounds"])
async def test_a_sub_agent_that_was_cut_off_is_marked(server, ending, add):
    clerk = Agent(server.config(max_iterations=0), [add] if ending == "rounds" else [])
    server.script(DELEGATE, say("Half a", finish=ending.replace("rounds", "stop")), "Done.")
    agent = Agent(server.config(), [clerk.as_tool("clerk", ".")])
    await agent.arun("Go.")
    assert "cut off" in agent.state.messages[2].text and "Half a" in agent.state.messages[2].text


async def run_outer(server, function, **settings):
    """Have the model call `function`. Gives its result, and the run's events."""
    server.script(calls(("outer", {})), "Done.")
    agent, events = Agent(server.config(**settings), [tool(function, name="outer")]), []
    agent.subscribe(lambda event, _: events.append(event))
    await agent.arun("Go.")
    return agent.state.messages[2], events


async def test_an_inner_call_gives_its_whole_value_and_has_its_own_events(server):
    rows = [{"n": n} for n in range(500)]

    async def outer(context: ToolContext):
        return len(await context.call_tool(tool(lambda: rows, name="rows"), {}))

    result, events = await run_outer(server, outer, max_result_chars=50)
    steps = [(e.type, e.tool_name) for e in events if e.type.startswith("tool_")]
    assert result.text == "500" and [name for _, name in steps] == [
        "outer",
        "rows",
        "rows",
        "outer",
    ]


async def test_a_sync_tool_can_call_one_too(server, add):
    def outer(context: ToolContext):
        return asyncio.run(context.call_tool(add, {"a": 1, "b": "2"}))

    assert (await run_outer(server, outer))[0].text == "3"


async def test_an_inner_result_passes_the_hook_that_redacts(server):
    def redact(context, token):
        text = context.result.content[0].text.replace("hunter2", "***")
        is_inner = context.tool_call.name == "secret"
        return AfterToolCallResult(content=[TextContent(text=text)]) if is_inner else None

    async def outer(context: ToolContext):
        return (await context.call_tool(tool(lambda: {"k": "hunter2"}, name="secret"), {}))["k"]

    assert (await run_outer(server, outer, after_tool_call=redact))[0].text == "***"


@pytest.mark.parametrize("approver", [None, lambda call: Deny("No."), lambda call: True])
async def test_taint_gates_a_later_inner_call_even_if_the_value_is_dropped(
    server, fetch, add, approver
):
    async def outer(context: ToolContext):
        await context.call_tool(fetch, {})
        try:
            return await context.call_tool(add.with_options(sensitive=True), {"a": 1, "b": 2})
        except ToolError as denial:
            return str(denial)

    result, _ = await run_outer(server, outer, taint_policy="ask", approver=approver)
    is_approved = bool(approver and approver(None))
    assert result.taint == ("fetch",) and ("not approved" in result.text) != is_approved
    assert bool(add.seen) == is_approved


async def test_a_call_that_is_never_awaited_ends_before_the_outer_one(server):
    order = []

    @tool
    async def slow():
        await asyncio.sleep(0.02)
        order.append("slow")

    async def outer(context: ToolContext):
        order.append(asyncio.create_task(context.call_tool(slow, {})))
        await asyncio.sleep(0)

    await run_outer(server, outer, after_tool_call=lambda c, _: order.append(c.tool_call.name))
    assert order[1:] == ["slow", "slow", "outer"]


@pytest.mark.parametrize("stop", ["abort", "timeout"])
async def test_stopping_the_outer_call_stops_the_inner_ones_and_starts_no_more(server, stop):
    begun = []

    @tool(sequential=True)
    async def charge():
        begun.append(1)
        if stop == "abort":
            agent.abort()
        await asyncio.sleep(9999)

    @tool(timeout_ms=500 if stop == "timeout" else None)
    async def outer(context: ToolContext):
        await asyncio.gather(*(context.call_tool(charge, {}) for _ in range(3)))

    server.script(calls(("outer", {})), "Done.")
    agent, events = Agent(server.config(), [outer]), []
    agent.subscribe(lambda event, _: events.append(event.type))
    if stop == "abort":
        with pytest.raises(RunAborted):
            await agent.arun("Go.")
    else:
        assert await agent.arun("Go.") == "Done."
    assert begun == [1] and "unknown" in agent.state.messages[2].text
    assert events.count("tool_execution_start") == events.count("tool_execution_end")


async def test_outside_a_run_a_call_that_a_gate_would_hold_is_refused(add, pay, fetch):
    context, sensitive = ToolContext(), add.with_options(sensitive=True)
    assert await context.call_tool(sensitive, {"a": 1, "b": 2}) == 3
    await context.call_tool(fetch, {})
    for held, arguments in ((pay, {"to": "ann"}), (sensitive, {"a": 1, "b": 2})):
        with pytest.raises(ToolError, match="nobody is asked"):
            await context.call_tool(held, arguments)
    assert json.dumps([pay.seen, add.seen]) == "[[], [[1, 2]]]"
