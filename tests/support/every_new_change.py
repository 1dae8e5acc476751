"""A scripted conversation that stops, paused, with everything that format version 2 added."""

import contextlib

from cyclops import (
    Agent,
    AgentOptions,
    Answer,
    ApprovalRequired,
    Approve,
    FileContent,
    GuardrailError,
    ToolContext,
    tool,
)
from cyclops.core import AssistantMessage, TextContent, Usage, UserMessage
from cyclops.core.testing import ScriptedModel, tool_call
from cyclops.memory import StoreError


def desk(session, *replies):
    """Gives the agent, and the list of what its tools have paid."""
    paid, model = [], ScriptedModel(*replies)

    def mask(message, context):
        if "forbidden" in message.text:
            raise GuardrailError("Not allowed.")
        return message.text.replace("4111", "****")

    @tool(requires_approval=True)
    async def pay(amount: int) -> str:
        paid.append(amount)
        return "Paid. " * 30

    async def total(context: ToolContext) -> int:
        return sum(await context.call_tool(tool(lambda: [1, 2], name="numbers"), {}))

    clerk = Agent(AgentOptions(stream_fn=model), [pay]).as_tool("clerk", "Pays.", can_pause=True)
    ask = tool(lambda: None, name="ask", external=True)
    billing = Agent(AgentOptions(stream_fn=model), [clerk, pay, total, ask])
    settings = {"long_results": "page", "max_result_chars": 100, "while_paused": "queue"}
    options = AgentOptions(stream_fn=model, input_guardrails=[mask], **settings)
    return Agent(options, [billing.as_handoff("to_billing", ".")], session=session), paid


class FailsToSaveAStart:
    def __init__(self, session):
        self.id, self.read, self._append, self._has_failed = (
            "s",
            session.read,
            session.append,
            False,
        )

    async def append(self, position, entry, after):
        if '"started"' in entry and not self._has_failed:
            self._has_failed = True
            raise StoreError("The database is down.")
        await self._append(position, entry, after)


async def hold_conversation(session):
    searched = AssistantMessage(
        content=[{"type": "provider", "data": {"type": "search"}}, tool_call("to_billing")],
        origin="anthropic-messages api.anthropic.com",
        citations=[{"url": "https://example.com"}],
        usage=Usage(input=5, output=3, reasoning=2, total_tokens=8),
    )
    batch = [tool_call("pay", amount=9), tool_call("ask"), tool_call("total")]
    delegated = [tool_call("clerk", task="Pay."), tool_call("pay", amount=2)]
    agent, _ = desk(FailsToSaveAStart(session), searched, batch, *delegated)
    notes = FileContent(b"Zebras.", "text/plain", "notes.txt")
    await agent.prompt(UserMessage(content=[TextContent(text="Go."), notes]))
    await agent.continue_()
    held, asked = agent.state.pending_approvals
    with contextlib.suppress(ApprovalRequired):
        edit = Approve({"amount": 1}, by="staff", always=True)
        await agent.aresume({held.id: edit, asked.id: Answer({"ok": True})})
    await agent.prompt("Use 4111.")
    agent.follow_up("forbidden")
    with contextlib.suppress(GuardrailError):
        await agent.wait_for_idle()
    await agent.wait_for_idle()
