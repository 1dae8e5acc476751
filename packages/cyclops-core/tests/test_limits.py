"""Budgets, compaction and sub-agents: what keeps a long run in bounds."""

import asyncio
import json

import pytest

from cyclops.core import (
    Agent,
    ApprovalRequired,
    Budget,
    BudgetExceeded,
    Compaction,
    ConfigurationError,
    ModelCost,
    RunAborted,
    get_model,
)
from cyclops.toolkit import tool
from support.model_server import STALL, Reply, calls, error, problem_in

ADD = ("add", {"a": 1, "b": 2})
DOLLAR_A_CALL = get_model("openai", "m", cost=ModelCost(input=100_000, output=100_000))


@pytest.mark.parametrize("budget", [Budget(total_tokens=45), Budget(cost=4.5)])
def test_a_budget_stops_a_runaway_loop(server, add, budget):
    server.default = lambda request: calls(ADD)
    agent = Agent(server.config(model=DOLLAR_A_CALL, budget=budget, max_iterations=None), [add])
    with pytest.raises(BudgetExceeded):
        agent.run("go")
    assert len(server.requests) == 5 and problem_in(agent.messages) is None
    assert (agent.state.usage.total_tokens, agent.state.usage.cost.total) == (50, pytest.approx(5))
    server.script("a new run has a new budget")
    assert agent.run("again")


def test_a_budget_stops_a_runaway_sub_agent(server, add):
    helper = Agent(server.config(max_iterations=None), [add]).as_tool("helper", "Helps.")
    server.script(calls(("helper", {"task": "add for ever"})))
    server.default = lambda request: calls(ADD)
    agent = Agent(server.config(budget=Budget(total_tokens=45)), [helper])
    with pytest.raises(BudgetExceeded):
        agent.run("go")
    assert agent.state.usage.total_tokens == 50 and problem_in(agent.messages) is None


def test_a_budget_carries_across_a_pause(server, add):
    server.default = lambda request: calls(ADD)
    held = add.with_options(requires_approval=True)
    agent = Agent(server.config(budget=Budget(total_tokens=10)), [held])
    with pytest.raises(ApprovalRequired) as paused:
        agent.run("go")
    with pytest.raises(BudgetExceeded):
        agent.resume({paused.value.calls[0].id: True})
    assert len(server.requests) == 1


async def test_tools_spend_seconds_but_waiting_for_a_person_does_not(server):
    async def nap(*_):
        await asyncio.sleep(1.05)
        return True

    async def work(slow: bool):
        return slow and await nap()

    server.script(calls(("work", {"slow": False})), calls(("work", {"slow": True})))
    checked = tool(work, requires_approval=lambda arguments: not arguments["slow"])
    with pytest.raises(BudgetExceeded, match="seconds"):
        await Agent(server.config(budget=Budget(seconds=1), approver=nap), [checked]).arun("go")
    assert len(server.requests) == 2


def test_a_cost_cap_on_an_unpriced_model_is_an_error(server):
    with pytest.raises(ConfigurationError, match="no known price"):
        Agent(server.config(budget=Budget(cost=1))).run("go")
    assert server.requests == []


def small_model(rounds, window):
    """Calls a tool `rounds` times, and refuses a request of more than `window` tokens."""
    steps = iter(range(rounds))

    def reply(request):
        if len(json.dumps([request["messages"], request.get("tools")])) / 4 > window:
            return error(400, "maximum context length exceeded", code="context_length_exceeded")
        if not request.get("tools"):
            return "So far, so good."
        step = next(steps, None)
        return "done" if step is None else calls(*[("look", {"n": step})] * (1 + step % 3))

    return reply


def look(n: int) -> str:
    return f"Page {n}: " + "words and more words. " * (n % 20)


def test_500_rounds_fit_a_4000_token_window(server):
    server.default = small_model(500, 4000)
    model = DOLLAR_A_CALL.model_copy(update={"context_window": 4000})
    config = server.config(
        model=model, system_prompt="Rules.", compaction=True, max_iterations=None
    )
    agent = Agent(config, [look])
    response = agent.run_with_response("The task.")
    turns = [request["messages"] for request in server.requests if request.get("tools")]
    assert response.content == "done" and len(turns) == 501 < len(server.requests)
    assert all([m["content"] for m in turn[:2]] == ["Rules.", "The task."] for turn in turns)
    assert response.cost == pytest.approx(len(server.requests))
    assert len(agent.messages) == 2 + 500 + len(response.tool_calls) == 1501


def test_compaction_recovers_when_the_window_is_smaller_than_was_said(server):
    server.default = small_model(60, 2000)
    config = server.config(compaction=Compaction(context_window=100_000), max_iterations=None)
    assert Agent(config, [look]).run("The task.") == "done"


def test_each_call_of_a_sub_agent_is_a_fresh_conversation(server):
    helper = Agent(server.config(system_prompt="You help.")).as_tool("helper", "Helps.")
    asks = [calls(("helper", {"task": task})) for task in "ab"]
    server.script(asks[0], "A", asks[1], "B", "done")
    response = Agent(server.config(), [helper]).run_with_response("go")
    assert [call.result for call in response.tool_calls] == ["A", "B"]
    assert [m["content"] for m in server.requests[3]["messages"]] == ["You help.", "b"]
    assert response.tokens_used == 50


async def test_abort_reaches_a_sub_agent(server):
    child, heard = Agent(server.config()), []
    child.subscribe(lambda event, _: heard.append(event.type))
    server.script(calls(("helper", {"task": "a"})), Reply([STALL]))
    agent = Agent(server.config(), [child.as_tool("helper", "Helps.")])
    run = asyncio.create_task(agent.arun("go"))
    await asyncio.to_thread(server.stalled.wait)
    agent.abort()
    with pytest.raises(RunAborted):
        await run
    assert heard[-1] == "agent_end" and problem_in(agent.messages) is None
