"""The richer pauses, guardrails and files, through Temporal."""

import asyncio

import pytest

from cyclops import Answer, ApprovalRequired, Approve, FileContent, tool
from cyclops.core import ConfigurationError, TextContent, UserMessage
from support.model_server import calls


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
