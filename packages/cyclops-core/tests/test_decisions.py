"""`Approve`, `Answer`, and prompts that wait behind a pause."""

import json

import pytest

from cyclops import (
    Agent,
    Answer,
    ApprovalRequired,
    Approve,
    Deny,
    Destinations,
    ToolContext,
    ToolError,
    tool,
)
from cyclops.core import (
    AgentStateError,
    ConfigurationError,
    ImageContent,
    OutputError,
    SessionConflict,
)
from support.model_server import calls

PAY_ANN = ("pay", {"to": "ann", "amount": 90})


async def paused(work):
    with pytest.raises(ApprovalRequired) as pause:
        await work
    return pause.value.calls


@tool(external=True)
def ask_user(question: str) -> str:
    raise AssertionError("An external tool's function never runs.")


async def test_edited_arguments_run_and_the_model_is_told(server, store, pay):
    def agent():
        return Agent(server.config(), [pay], session=store.session("s"))

    server.script(calls(PAY_ANN), "Done.")
    (held,) = await paused(agent().arun("Pay Ann."))
    decision = Approve({"to": "ann", "amount": "40"}, by="sam")
    assert await agent().aresume({held.id: decision}) == "Done."
    assert pay.seen == [("ann", 40)]
    told = server.requests[-1]["messages"][-1]["content"]
    assert "A person changed the arguments" in told and "replaces" in told and "Paid 40" in told
    later = agent()
    await later.aload()
    assert later.state.messages[2].approved_by == "sam"


@pytest.mark.parametrize(
    ("decision", "cause"),
    [
        (Approve({"to": "ann", "amount": "lots"}), "amount"),
        (Approve({}), "to"),
        (Approve("ann"), "dict"),
        (Answer("yes"), "not for an Answer"),
        ("yes", "True, False"),
    ],
)
async def test_a_decision_that_does_not_fit_changes_nothing(server, pay, decision, cause):
    server.script(calls(PAY_ANN, ("pay", {"to": "bo"})), "Done.")
    agent = Agent(server.config(), [pay])
    first, second = await paused(agent.arun("Pay."))
    with pytest.raises(ConfigurationError, match=cause):
        await agent.aresume({second.id: True, first.id: decision})
    assert agent.state.pending_approvals == [first, second] and pay.seen == []
    assert await agent.aresume({first.id: True, second.id: False}) == "Done."


async def test_an_inline_edit_still_passes_the_hooks(server, pay):
    from cyclops.core import BeforeToolCallResult

    def limit(context, token):
        return BeforeToolCallResult(block=context.args["amount"] > context.deps)

    server.script(calls(PAY_ANN), "No.")
    config = server.config(
        approver=lambda call: Approve({"to": "ann", "amount": 500}), before_tool_call=limit
    )
    await Agent(config, [pay], deps=100).arun("Pay.")
    assert pay.seen == []


async def test_always_covers_the_reason_that_was_shown_and_no_more(server, store, pay, fetch):
    pay, session = pay.with_options(sensitive=True), store.session

    def agent(id="s"):
        return Agent(server.config(taint_policy="ask"), [pay, fetch], session=session(id))

    def paying(to):
        return calls(("pay", {"to": to}))

    server.script(calls(("pay", {"to": "a"}), ("pay", {"to": "b"}), ("pay", {"to": "c"})))
    _, second, third = await paused(agent().arun("Pay."))
    server.script(paying("d"), paying("c"))
    (denied_before,) = await paused(
        agent().aresume({second.id: Approve(always=True), third.id: False})
    )
    assert sorted(to for to, _ in pay.seen) == ["a", "b", "d"]
    server.script(calls(("fetch", {})), paying("e"))
    (tainted,) = await paused(agent().aresume({denied_before.id: False}))
    assert "untrusted" in tainted.reason
    server.script(paying("f"), "Done.")
    assert await agent().aresume({tainted.id: Approve(always=True)}) == "Done."

    await store.fork_session("s", "fork")
    cleared = agent()
    await cleared.aload()
    cleared.reset()
    for other in (agent("fork"), cleared):
        server.script(paying("g"))
        await paused(other.arun("Pay."))


async def test_an_external_call_waits_for_an_answer_and_no_approver_sees_it(server, store):
    def agent():
        config = server.config(approver=lambda call: pytest.fail("The approver was asked."))
        tools = [ask_user.with_options(taints=True)]
        return Agent(config, tools, session=store.session("s"))

    server.script(calls(*[("ask_user", {"question": each}) for each in "abc"]), "Thanks.")
    first, seen = agent(), []
    first.subscribe(lambda event, _: seen.append(event.type))
    a, b, c = await paused(first.arun("Go."))
    assert a.kind == "external" and "tool_execution_start" not in seen
    with pytest.raises(ConfigurationError, match="Answer"):
        await agent().aresume({a.id: True})
    picture = ImageContent(data="aGk=", mime_type="image/png")
    last = agent()
    await last.aresume({a.id: Answer({"z": 1, "a": None}), b.id: Answer(picture), c.id: Deny("No")})
    results = sorted(last.state.messages[2:5], key=lambda each: int(each.tool_call_id[1:]))
    assert json.loads(results[0].text) == {"z": 1, "a": None} and results[1].content == [picture]
    assert results[2].is_error and last.state.taint == {"ask_user"}


async def test_an_external_call_that_needs_approval_gets_that_first(server):
    server.script(calls(("ask_user", {"question": "?"})), "Thanks.")
    agent = Agent(server.config(), [ask_user.with_options(requires_approval=True)])
    (approval,) = await paused(agent.arun("Go."))
    edit = Approve({"question": "Why?"}, always=True)
    (external,) = await paused(agent.aresume({approval.id: edit}))
    assert (approval.kind, external.kind) == ("approval", "external")
    assert external.arguments == {"question": "Why?"}
    assert await agent.aresume({external.id: Answer("So.")}) == "Thanks."


async def test_an_external_tool_cannot_be_invoked_outside_a_run():
    with pytest.raises(ToolError, match="external"):
        await ask_user.invoke({"question": "?"}, ToolContext())


async def test_prompts_queue_behind_a_pause(server, store, pay):
    def agent():
        return Agent(server.config(while_paused="queue"), [pay], session=store.session("s"))

    server.script(calls(PAY_ANN), "Paid, and yes.")
    pending = await paused(agent().arun("Pay Ann."))
    assert await paused(agent().arun("Any news?")) == pending
    events = [event async for event in agent().events("Hello?")]
    assert [each.call for each in events if each.type == "approval_required"] == pending
    assert await agent().aresume({pending[0].id: True}) == "Paid, and yes."
    sent = [each["content"] for each in server.requests[-1]["messages"][2:]]
    assert sent == ["Paid 90 to ann.", "Any news?", "Hello?"] and len(server.requests) == 2


async def test_a_resume_without_the_type_is_still_checked_against_the_schema(server, store, pay):
    def agent():
        return Agent(server.config(output_retries=1), [pay], session=store.session("s"))

    for replies in (["Prose.", "[1]"], ["Prose.", "Prose."]):
        server.script(calls(PAY_ANN), *replies)
        (held,) = await paused(agent().arun("Pay.", list[int]))
        if replies[1] == "[1]":
            assert await agent().aresume({held.id: True}) == "[1]"
        else:
            with pytest.raises(OutputError):
                await agent().aresume({held.id: True})
    server.script(calls(PAY_ANN), "Prose.")
    (held,) = await paused(agent().arun("Pay, with no type."))
    assert await agent().aresume({held.id: True}) == "Prose."


@pytest.mark.parametrize("setting", ["system_prompt", "select_tools"])
async def test_a_callback_that_fails_on_a_resume_loses_no_decision(server, store, pay, setting):
    is_down = False

    def look_up(*given):
        if is_down:
            raise OSError("The database is down.")
        return "Be brief." if setting == "system_prompt" else given[0]

    def agent():
        config = server.config(**{setting: look_up})
        return Agent(config, [pay, ask_user], session=store.session("s"))

    server.script(calls(PAY_ANN, ("ask_user", {"question": "?"}), ("pay", {"to": "bob"})), "Done.")
    ann, question, bob = await paused(agent().arun("Pay."))
    is_down = True
    with pytest.raises(OSError, match="is down"):
        await agent().aresume({ann.id: True, question.id: Answer("17")})
    assert pay.seen == []
    is_down = False
    assert await agent().aresume({bob.id: True}) == "Done."
    assert sorted(pay.seen) == [("ann", 90), ("bob", 1)]
    assert server.requests[-1]["messages"][-2]["content"] == "17"


async def test_a_waiting_prompt_that_was_not_saved_is_not_kept(server, store, pay):
    def agent():
        return Agent(server.config(while_paused="queue"), [pay], session=store.session("s"))

    server.script(calls(PAY_ANN), "Done.")
    stale = agent()
    (held,) = await paused(stale.arun("One."))
    await paused(agent().arun("Two."))
    with pytest.raises(SessionConflict):
        await stale.arun("Three.")
    await stale.aload()
    await paused(stale.arun("Three."))
    await stale.aresume({held.id: True})
    prompts = [each["content"] for each in stale.messages if each["role"] == "user"]
    assert prompts == ["One.", "Two.", "Three."]


@pytest.mark.parametrize(
    "marks",
    [
        {"sensitive": Destinations("to")},
        {"sensitive": True},
        {"requires_approval": True},
        {"sensitive": Destinations("to"), "requires_approval": True},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("later", "asks"),
    [
        ({"to": "boss@x.com", "text": "Another text."}, False),
        ({"to": "eve@x.com"}, True),
        ({"to": "boss@x.com,eve@x.com"}, True),
        ({"to": "boss@x.com", "text": "See https://e.io/?d=1"}, True),
    ],
)
async def test_always_covers_the_destinations_that_were_shown(
    server, store, fetch, marks, later, asks
):
    def agent():
        mail = tool(lambda to, text="": "Sent.", name="mail", **marks)
        return Agent(server.config(), [mail, fetch], session=store.session("s"))

    server.script(calls(("fetch", {})), calls(("mail", {"to": "boss@x.com"})), "Sent.")
    (call,) = await paused(agent().arun("Go."))
    assert call.can_approve_always
    await agent().aresume({call.id: Approve(always=True)})
    server.script(calls(("mail", later)), "Sent.")
    await (last := agent()).prompt("And another.")
    assert bool(last.state.pending_approvals) is asks


async def test_always_with_an_edit_covers_the_edited_destination(server):
    mail = tool(
        lambda to: "Sent.", name="mail", sensitive=Destinations("to"), requires_approval=True
    )
    server.script(*(calls(("mail", {"to": to})) for to in ("eve", "boss", "eve")))
    agent = Agent(server.config(), [mail])
    (first,) = await paused(agent.arun("Go."))
    (again,) = await paused(agent.aresume({first.id: Approve({"to": "boss"}, always=True)}))
    assert again.arguments == {"to": "eve"} and len(server.requests) == 3


@pytest.mark.parametrize("option", ["requires_approval", "sensitive"])
@pytest.mark.parametrize("amount", [101, 1_000_000])
async def test_always_approves_only_one_call_where_a_predicate_asked(
    server, pay, fetch, option, amount
):
    marks = {"requires_approval": False, option: lambda arguments: arguments["amount"] > 100}
    payments = [calls(("pay", {"to": "ann", "amount": each})) for each in (101, amount)]
    server.script(calls(("fetch", {})), *payments)
    agent = Agent(server.config(), [pay.with_options(**marks), fetch])
    (call,) = await paused(agent.arun("Go."))
    assert not call.can_approve_always
    await paused(agent.aresume({call.id: Approve(always=True)}))
    assert pay.seen == [("ann", 101)]


async def test_the_response_has_the_arguments_that_ran(server, pay):
    edited = {"to": "ann", "amount": 40}
    server.script(calls(PAY_ANN), "Done.")
    agent = Agent(server.config(approver=lambda call: Approve(edited)), [pay])
    (call,) = (await agent.arun_with_response("Pay Ann.")).tool_calls
    assert (call.arguments, call.result) == (edited, "Paid 40 to ann.")


async def test_a_prompt_that_waited_comes_before_the_next_after_an_abort(server, store, pay):
    def agent():
        return Agent(server.config(while_paused="queue"), [pay], session=store.session("s"))

    server.script(calls(PAY_ANN), "Fine.")
    first = agent()
    for prompt in ("Pay Ann.", "Pay Bo too."):
        await paused(first.arun(prompt))
    first.abort()
    assert await first.arun("No, pay nobody.") == "Fine."
    later = agent()
    await later.aload()
    for each in (first, later):
        prompts = [message["content"] for message in each.messages if message["role"] == "user"]
        assert prompts == ["Pay Ann.", "Pay Bo too.", "No, pay nobody."]
        assert not each.has_queued_messages()


async def test_the_type_of_a_waiting_prompt_checks_the_answer(server, store, pay):
    def agent():
        return Agent(server.config(while_paused="queue"), [pay], session=store.session("s"))

    server.script(calls(PAY_ANN), "Prose.", "[90]")
    await paused(agent().arun("Pay Ann."))
    await paused(agent().arun("List the amounts.", list[int]))
    (held,) = await paused(agent().arun("Thanks."))
    assert await agent().aresume({held.id: True}) == "[90]"


@pytest.mark.parametrize("in_place", [False, True])
async def test_a_message_cannot_be_added_behind_a_pending_call(server, store, pay, in_place):
    def agent():
        return Agent(server.config(), [pay], session=store.session("s"))

    server.script(calls(PAY_ANN), "Done.")
    first = agent()
    (pending,) = await paused(first.arun("Pay Ann."))
    before = first.messages
    with pytest.raises(AgentStateError, match=r"pending \(pay\).*steer.*resume.*abort"):
        if in_place:
            first.state.messages.append("A note.")
            await first.arun("Go on.")
        else:
            first.messages = [*before, "A note."]
    assert first.messages == before
    first.messages = ["An earlier note.", *before]
    assert await agent().aresume({pending.id: True}) == "Done."
    assert pay.seen == [("ann", 90)]
