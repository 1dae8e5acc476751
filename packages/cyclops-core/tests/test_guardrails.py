import asyncio
import re

import pytest
from pydantic import BaseModel

from cyclops import Agent, ApprovalRequired, GuardrailError, ModelRetry, tool
from cyclops.core import ConfigurationError, ImageContent, RunAborted, TextContent, UserMessage
from support.model_server import calls

CARD = "4111111111111111"


async def mask(message, context):
    await asyncio.sleep(0)
    if "forbidden" in message.text:
        raise GuardrailError("Not allowed.")
    return re.sub(r"\d{16}", "[card]", message.text) + "!"


async def saved(store):
    return "".join(await store.session("s").read())


async def test_no_way_in_saves_or_sends_the_unchecked_text(server, store, pay):
    def agent():
        config = server.config(input_guardrails=[mask], while_paused="queue")
        return Agent(config, [pay, interject], session=store.session("s"))

    @tool
    async def interject() -> str:
        first.steer(f"steer {CARD}")
        first.follow_up(f"follow {CARD}")
        return "ok"

    first = agent()
    server.script(calls(("interject", {}), ("pay", {"to": "ann"})), "A.", "B.", "C.", "D.")
    with pytest.raises(ApprovalRequired) as pause:
        await first.arun(f"prompt {CARD}")
    with pytest.raises(ApprovalRequired):
        await first.arun(f"waiting {CARD}")
    first.follow_up(f"idle {CARD}")
    await first.wait_for_idle()
    last = agent()
    await last.aresume({pause.value.calls[0].id: True})
    said = [each.text for each in last.state.messages if each.role == "user"]
    assert said == [f"{w} [card]!" for w in ("prompt", "steer", "waiting", "follow", "idle")]
    assert CARD not in await saved(store) + str(server.requests)


async def test_a_refused_prompt_changes_nothing(server, store, pay):
    server.script(calls(("pay", {"to": "ann"})))
    agent = Agent(server.config(input_guardrails=[mask]), [pay], session=store.session("s"))
    with pytest.raises(ApprovalRequired):
        await agent.arun("Pay.")
    before = await saved(store)
    with pytest.raises(GuardrailError):
        await agent.arun("forbidden")
    assert await saved(store) == before and len(agent.state.pending_approvals) == 1


async def test_refused_steering_leaves_its_queue_and_the_run_can_go_on(server, store):
    @tool
    async def interject() -> str:
        agent.steer("forbidden")
        return "ok"

    server.script(calls(("interject", {})), "Done.")
    agent = Agent(server.config(input_guardrails=[mask]), [interject], session=store.session("s"))
    with pytest.raises(GuardrailError):
        await agent.arun("Go.")
    assert not agent.has_queued_messages() and await agent.aresume() == "Done."
    assert "forbidden" not in await saved(store) + str(server.requests)


@pytest.mark.parametrize("broken", [lambda *_: 1 / 0, lambda *_: False])
async def test_an_input_guardrail_that_breaks_lets_nothing_through(server, store, broken):
    agent = Agent(server.config(input_guardrails=[broken]), session=store.session("s"))
    for send in (agent.afollow_up, agent.arun):
        with pytest.raises((ZeroDivisionError, ConfigurationError)):
            await send(CARD)
    assert not (agent.has_queued_messages() or server.requests) and CARD not in await saved(store)


@pytest.mark.parametrize("replacement", ["clean", UserMessage(content="clean")])
async def test_a_replacement_keeps_the_taint_and_text_keeps_attachments(server, replacement):
    image = ImageContent(data="aGk=", mime_type="image/png")
    server.script("ok")
    agent = Agent(server.config(input_guardrails=[lambda *_: replacement]))
    await agent.arun(UserMessage(content=[TextContent(text="dirty"), image], taint=("mail",)))
    kept = agent.state.messages[0]
    assert (kept.text, kept.taint) == ("clean", ("mail",))
    assert (image in list(kept.content)) == isinstance(replacement, str)


def cites_order(answer, context):
    if "secret" in answer:
        raise GuardrailError("It leaks.")
    if "#" not in answer:
        raise ModelRetry("Cite an order.")


async def test_a_retry_goes_back_with_tools_on_and_before_a_follow_up(server, add):
    server.script("Sure.", calls(("add", {"a": 1, "b": 2})), "Order #3.", "Bye #3.")
    agent = Agent(server.config(output_guardrails=[cites_order]), [add])
    agent.follow_up("Bye.")
    assert await agent.arun("Go.") == "Bye #3."
    correction = agent.state.messages[2]
    assert correction.synthetic and "Cite an order." in correction.text and add.seen == [(1, 2)]
    assert server.requests[1].get("tool_choice") != "none"


@pytest.mark.parametrize(
    ("guardrail", "replies", "error"),
    [
        (cites_order, ["The secret is #1."], GuardrailError),
        (cites_order, ["One.", "Two.", "A sec-ret."], GuardrailError),
        (lambda *_: 1 / 0, ["A secret."], ZeroDivisionError),
        (lambda *_: False, ["A secret."], ConfigurationError),
    ],
)
async def test_a_refused_answer_is_nowhere(server, store, guardrail, replies, error):
    server.script(*replies)
    agent = Agent(server.config(output_guardrails=[guardrail]), session=store.session("s"))
    ends = []
    agent.subscribe(lambda e, _: ends.append(str(e)) if e.type.endswith("_end") else None)
    with pytest.raises(error) as raised:
        await agent.arun("Go.")
    everywhere = await saved(store) + str(agent.state.messages) + str(ends) + str(raised.value)
    assert replies[-1] not in everywhere


async def test_an_abort_during_the_check_leaves_no_answer_and_a_resume_checks_again(server, store):
    checked = []

    async def slow(answer, context):
        checked.append(answer)
        if len(checked) == 1:
            agent.abort()
            await asyncio.sleep(9999)

    server.script("First.", "Second.")
    agent = Agent(server.config(output_guardrails=[slow]), session=store.session("s"))
    with pytest.raises(RunAborted):
        await agent.arun("Go.")
    assert "First." not in await saved(store)
    assert await agent.aresume() == "Second." and checked == ["First.", "Second."]


async def test_a_typed_answer_reaches_the_guardrail_as_its_type(server):
    class Refund(BaseModel):
        amount: int

    def small(answer, context):
        if answer.amount > 10:
            raise ModelRetry("At most 10.")

    server.script("Prose.", '{"amount": 99}', '{"amount": 9}')
    agent = Agent(server.config(output_guardrails=[small]))
    assert await agent.arun("Go.", Refund) == Refund(amount=9)


@pytest.mark.parametrize("go_on", ["aresume", "continue_"])
async def test_an_answer_that_a_crash_kept_from_going_back_is_checked_again(server, go_on):
    server.script("Order #3.")
    agent = Agent(server.config(output_guardrails=[cites_order]))
    agent.messages = ["Go.", {"role": "assistant", "content": "Sure."}]
    await getattr(agent, go_on)()
    assert agent.messages[-1]["content"] == "Order #3."
