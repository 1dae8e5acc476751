import json
from typing import Annotated

import pytest
from pydantic import AfterValidator, SecretStr

from cyclops.core import Agent, AgentHooks, ApprovalRequired, ConfigurationError, Deny
from cyclops.toolkit import tool
from support.model_server import calls

PAY = ("pay", {"amount": 5})


@pytest.fixture
def pay():
    @tool(requires_approval=lambda arguments: arguments["amount"] > 1)
    def pay(amount: int) -> str:
        pay.seen.append(amount)
        return "paid"

    pay.seen = []
    return pay


def pause(agent):
    with pytest.raises(ApprovalRequired) as raised:
        agent.run("go")
    return raised.value.calls


def test_a_held_call_waits_while_its_batch_goes_ahead(server, pay, add):
    server.script(calls(PAY, ("add", {"a": 1, "b": 2}), ("pay", {"amount": 1})), "done")
    agent, events = Agent(server.config(), [pay, add]), []
    agent.subscribe(lambda event, _: events.append(json.loads(json.dumps(event.to_dict()))))
    (held,) = pause(agent)
    assert (held.name, held.arguments, pay.seen, add.seen) == (*PAY, [1], [(1, 2)])
    assert held.id != held.tool_call_id and agent.state.pending_approvals == [held]
    started = [e["tool_call_id"] for e in events if e["type"] == "tool_execution_start"]
    assert len(started) == 2 and held.tool_call_id not in started
    assert [e["call"]["id"] for e in events if e["type"] == "approval_required"] == [held.id]
    assert agent.resume({held.id: True}) == "done"
    assert (pay.seen, add.seen) == ([1, 5], [(1, 2)])


def test_an_id_works_once_and_only_true_approves(server, pay):
    server.script(calls(PAY), "done")
    agent = Agent(server.config(), [pay])
    (held,) = pause(agent)
    for decisions in ({held.tool_call_id: True}, {held.id: True, "other": True}, {held.id: "yes"}):
        with pytest.raises(ConfigurationError):
            agent.resume(decisions)
    assert pay.seen == []
    agent.resume({held.id: True})
    with pytest.raises(ConfigurationError, match="Unknown approval id"):
        agent.resume({held.id: True})
    assert pay.seen == [5]


def test_what_runs_is_what_was_shown(server, pay):
    class Doubling(AgentHooks):
        def on_tool_start(self, name, arguments):
            arguments["amount"] *= 2

    server.script(calls(PAY), "done")
    agent = Agent(server.config(hooks=Doubling()), [pay])
    (held,) = pause(agent)
    assert held.arguments == {"amount": 10}
    held.arguments["amount"] = 999
    agent.resume({held.id: True})
    assert pay.seen == [10]


def test_calls_are_answered_one_by_one_and_a_denial_has_its_reason(server, pay):
    server.script(calls(PAY, ("pay", {"amount": 7})), "done")
    agent = Agent(server.config(), [pay])
    first, second = pause(agent)
    with pytest.raises(ApprovalRequired) as raised:
        agent.resume({second.id: True})
    assert raised.value.calls == [first]
    agent.resume({first.id: Deny("Too dear.")})
    results = {m["tool_call_id"]: m["content"] for m in server.requests[-1]["messages"][2:]}
    assert "Too dear." in results[first.tool_call_id] and pay.seen == [7]


@pytest.mark.parametrize("aborts", [True, False])
async def test_a_new_prompt_or_an_abort_denies_what_is_pending(server, pay, aborts):
    server.script(calls(PAY), "done", "followed")
    agent = Agent(server.config(), [pay])
    agent.follow_up("later")
    await agent.prompt("go")
    with pytest.raises(RuntimeError, match="paused"):
        await agent.continue_()
    assert agent.has_queued_messages()
    if aborts:
        agent.abort()
        assert agent.state.pending_approvals == []
    assert await agent.arun("never mind") == "followed"
    assert "not approved" in server.requests[1]["messages"][2]["content"] and pay.seen == []


@pytest.mark.parametrize(
    ("answer", "ran"), [(True, [5]), (False, []), (1, []), (None, []), (OSError("no tty"), [])]
)
def test_an_inline_approver_never_fails_open(server, pay, answer, ran):
    async def approver(call):
        if isinstance(answer, Exception):
            raise answer
        return answer

    server.script(calls(PAY), "done")
    assert Agent(server.config(approver=approver), [pay]).run("go") == "done"
    assert pay.seen == ran


def test_a_sub_agent_asks_the_inline_approver_or_is_denied(server, pay):
    helper = Agent(server.config(), [pay]).as_tool("helper", "Helps.")
    for approver, ran in ((None, []), (lambda call: True, [5])):
        server.script(calls(("helper", {"task": "pay"})), calls(PAY), "child", "parent")
        assert Agent(server.config(approver=approver), [helper]).run("go") == "parent"
        assert pay.seen == ran


@pytest.mark.parametrize("gate", ["pause", "inline", "hook"])
def test_no_gate_converts_or_masks_an_argument_twice(server, gate):
    @tool(requires_approval=gate != "hook")
    def wire(cents: Annotated[int, AfterValidator(lambda n: n * 100)], pin: SecretStr, note=""):
        return f"{cents} {pin.get_secret_value()}"

    settings = {
        "inline": {"approver": lambda call: True},
        "hook": {"before_tool_call": lambda context, _: context.args.update(note="checked")},
    }
    server.script(calls(("wire", {"cents": 5, "pin": "1234"})), "done")
    agent = Agent(server.config(**settings.get(gate, {})), [wire])
    agent.resume({pause(agent)[0].id: True}) if gate == "pause" else agent.run("go")
    assert agent.messages[2]["content"] == "500 1234"
