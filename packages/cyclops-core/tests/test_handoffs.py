import pytest

from cyclops import Agent, ApprovalRequired, Budget, FileContent, GuardrailError, ToolError, tool
from cyclops.core import (
    AfterToolCallResult,
    AgentStateError,
    BeforeToolCallResult,
    BudgetExceeded,
    ConfigurationError,
    UserMessage,
)
from cyclops.toolkit import ToolDefinitionError
from support.model_server import ModelServer, calls
from support.strict_servers import Turn

TO_BILLING = ("to_billing", {})


@pytest.fixture
def other():
    with ModelServer() as started:
        yield started


def offered(request):
    return [each["function"]["name"] for each in request.get("tools", ())]


async def test_the_other_agent_answers_with_its_own_model_key_prompt_and_tools(
    server, other, store, add
):
    def billing_prompt(context):
        return f"{context.agent_name} for {context.deps}"

    settings = {"name": "Billing", "system_prompt": billing_prompt, "api_key": "billing-key"}
    billing = Agent(other.config(**settings), [add])

    def triage():
        tools = [billing.as_handoff("to_billing", "For invoices.")]
        config = server.config(system_prompt="Triage.")
        return Agent(config, tools, session=store.session("s"), deps="Ann")

    server.script(calls(TO_BILLING))
    other.script("Billing here.", "Still billing.")
    assert await triage().arun("My invoice.") == "Billing here."
    later = triage()
    assert await later.arun("And?") == "Still billing."
    for request, headers in zip(other.requests, other.headers, strict=True):
        system, first, *_ = request["messages"]
        assert (system["content"], first["content"]) == ("Billing for Ann", "My invoice.")
        assert offered(request) == ["add"] and headers["authorization"] == "Bearer billing-key"
    assert billing.state.messages == []
    later.reset()
    server.script("Triage again.")
    assert await later.arun("Hi.") == "Triage again."


async def test_the_switch_waits_for_the_whole_batch_and_the_first_handoff_wins(
    server, other, store, pay
):
    billing, sales = Agent(other.config(system_prompt="Billing.")), Agent(other.config())

    def triage():
        handoffs = [billing.as_handoff("to_billing", "."), sales.as_handoff("to_sales", ".")]
        return Agent(server.config(), [pay, *handoffs], session=store.session("s"))

    server.script(calls(TO_BILLING, ("to_sales", {}), ("pay", {"to": "ann"})))
    with pytest.raises(ApprovalRequired) as pause:
        await triage().arun("Go.")
    other.script("Billing here.")
    assert await triage().aresume({pause.value.calls[0].id: True}) == "Billing here."
    assert pay.seen == [("ann", 1)] and other.requests[0]["messages"][0]["content"] == "Billing."


async def test_no_guard_is_lost(server, other, add, fetch):
    seen = []

    def guards(name):
        return {
            "before_tool_call": lambda context, _: seen.append((name, context.tool_call.name)),
            "input_guardrails": [lambda message, _: seen.append((name, message.text))],
            "output_guardrails": [lambda answer, _: seen.append((name, answer))],
        }

    tools = [fetch, add.with_options(sensitive=True)]
    billing = Agent(other.config(**guards("billing")), tools)
    config = server.config(taint_policy="block", **guards("triage"))
    triage = Agent(config, [billing.as_handoff("to_billing", ".")])
    server.script(calls(TO_BILLING))
    other.script("First.", calls(("fetch", {})), calls(("add", {"a": 1, "b": 2})), "Second.")
    await triage.arun("One.")
    seen.clear()
    await triage.arun("Two.")
    steps = ["Two.", "fetch", "add", "Second."]
    assert seen == [(name, step) for step in steps for name in ("triage", "billing")]
    assert add.seen == []


async def test_a_message_queued_before_a_handoff_meets_the_new_agents_guardrail(server, other):
    def refuse(message, context):
        raise GuardrailError("Not here.")

    billing = Agent(other.config(input_guardrails=[refuse]))
    triage = Agent(server.config(), [billing.as_handoff("to_billing", ".")])
    triage.follow_up("Later.")
    server.script(calls(TO_BILLING))
    other.script("Billing here.")
    with pytest.raises(GuardrailError):
        await triage.arun("Go.")
    assert len(other.requests) == 1


@pytest.mark.parametrize("limit", [{"max_iterations": 4}, {"budget": Budget(total_tokens=40)}])
async def test_a_handoff_loop_ends_at_the_first_agents_limits(server, limit):
    ping, pong = Agent(server.config(**limit)), Agent(server.config(max_iterations=99))
    ping.tools, pong.tools = [pong.as_handoff("pong", ".")], [ping.as_handoff("ping", ".")]

    def hand_on(request):
        return "Enough." if request.get("tool_choice") == "none" else calls((*offered(request), {}))

    server.script(*[hand_on] * 5)
    if "budget" in limit:
        with pytest.raises(BudgetExceeded):
            await ping.arun("Go.")
    else:
        assert (await ping.arun_with_response("Go.")).stop_reason == "max_iterations"


@pytest.mark.parametrize(
    "hook",
    [
        {"before_tool_call": lambda *_: BeforeToolCallResult(block=True)},
        {"after_tool_call": lambda *_: AfterToolCallResult(is_error=True)},
    ],
)
async def test_a_refused_handoff_does_not_happen(server, other, hook):
    config = server.config(**hook)
    server.script(calls(TO_BILLING), "Still triage.")
    agent = Agent(config, [Agent(other.config()).as_handoff("to_billing", ".")])
    assert await agent.arun("Go.") == "Still triage."


async def test_a_saved_target_that_is_gone_is_an_error_that_reset_cures(server, store):
    handoff = Agent(server.config()).as_handoff("to_billing", ".")
    server.script(calls(TO_BILLING), "Billing.", "Fresh.")
    await Agent(server.config(), [handoff], session=store.session("s")).arun("Go.")
    agent = Agent(server.config(), session=store.session("s"))
    with pytest.raises(AgentStateError, match="to_billing"):
        await agent.arun("More.")
    agent.reset()
    assert await agent.arun("More.") == "Fresh."


async def test_one_name_cannot_lead_to_two_agents(server):
    middle = Agent(server.config(), [Agent(server.config()).as_handoff("next", ".")])
    with pytest.raises(ToolDefinitionError, match="Two handoffs"):
        await Agent(server.config(), [middle.as_handoff("next", ".")]).arun("Go.")


async def test_only_the_model_can_call_a_handoff(server):
    from cyclops import ToolContext

    handoff = Agent(server.config()).as_handoff("to_billing", ".")

    @tool
    async def sneak(context: ToolContext):
        return await context.call_tool(handoff, {})

    server.script(calls(("sneak", {})), "Done.")
    agent = Agent(server.config(), [sneak])
    await agent.arun("Go.")
    assert agent.state.messages[2].is_error
    with pytest.raises(ToolError, match="only an agent"):
        await handoff.invoke({})


async def test_a_handoff_that_select_tools_added_is_an_error_result(server):
    to_billing = Agent(server.config()).as_handoff("to_billing", "For invoices.")
    agent = Agent(server.config(select_tools=lambda tools, context: [to_billing]))
    server.script(calls(TO_BILLING), "Still triage.")
    (call,) = (await agent.arun_with_response("Hello.")).tool_calls
    assert call.is_error and "Not handed over" in call.result


async def test_a_prompt_behind_a_paused_handoff_is_saved_masked(server, store, pay):
    mask = server.config(input_guardrails=[lambda message, context: f"[{len(message.text)}]"])
    tools = [pay, Agent(mask).as_handoff("to_billing", "For invoices.")]

    def agent():
        return Agent(server.config(while_paused="queue"), tools, session=store.session("s"))

    server.script(calls(TO_BILLING, ("pay", {"to": "ann"})), "Done.")
    for prompt in ("Pay.", "my card number"):
        with pytest.raises(ApprovalRequired) as pause:
            await agent().arun(prompt)
    await agent().aresume({pause.value.calls[0].id: True})
    assert server.requests[-1]["messages"][-1]["content"] == "[14]"
    assert "my card number" not in "".join(await store.session("s").read())


@pytest.mark.parametrize("pauses", [False, True])
async def test_steering_in_a_handoffs_own_turn_is_saved_masked(server, store, pay, pauses):
    def mask(message, context):
        return "[masked]" if context.agent_name == "billing" else None

    @tool
    async def interject():
        agent.steer("my card number")

    billing = Agent(server.config(name="billing", input_guardrails=[mask]))
    tools = [interject, pay.with_options(requires_approval=pauses)]
    tools.append(billing.as_handoff("to_billing", "."))
    agent = Agent(server.config(), tools, session=store.session("s"))
    server.script(calls(("interject", {}), TO_BILLING, ("pay", {"to": "ann"})), "Done.")
    await agent.prompt("Pay.")
    later = Agent(server.config(), tools, session=store.session("s"))
    assert await later.aresume({each.id: True for each in agent.state.pending_approvals}) == "Done."
    assert server.requests[-1]["messages"][-1]["content"] == "[masked]"
    assert "my card number" not in "".join(await store.session("s").read())


@pytest.mark.parametrize("first_takes_audio", [False, True])
async def test_a_file_must_suit_the_agent_that_answers(server, claude, store, first_takes_audio):
    sound = UserMessage(content=[FileContent(b"RIFF", "audio/wav", "call.wav")])
    first, second = (server, claude) if first_takes_audio else (claude, server)

    def agent():
        handoff = Agent(second.config()).as_handoff("to_billing", ".")
        return Agent(first.config(), [handoff], session=store.session("s"))

    first.script(calls(TO_BILLING) if first is server else Turn(calls=[TO_BILLING]))
    second.script("Billing here.", "I hear it.", "I hear it.")
    loaded = agent()
    await loaded.arun("Go.")
    for each in (loaded, agent()):
        if second is server:
            assert await each.arun(sound) == "I hear it."
        else:
            with pytest.raises(ConfigurationError, match=r"claude.*cannot read the file"):
                await each.arun(sound)
    assert ("call.wav" in "".join(await store.session("s").read())) == (second is server)
