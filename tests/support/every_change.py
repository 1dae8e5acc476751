"""A scripted conversation that makes a session save every kind of change of format version 1."""

import contextlib
import json
import re

from cyclops import Agent, AgentConfig, ApprovalRequired, Deny, tool
from cyclops.core import (
    AgentToolResult,
    AssistantMessage,
    Compaction,
    Cost,
    ImageContent,
    ProviderError,
    TextContent,
    ThinkingContent,
    ToolCallContent,
    Usage,
    UserMessage,
)
from cyclops.core._addons import session_of
from cyclops.core.testing import ScriptedModel

USAGE = Usage(input=5, output=3, cache_read=2, total_tokens=10, cost=Cost(input=0.5, total=0.5))


@tool(taints=True)
async def read() -> AgentToolResult:
    page = [TextContent(text="Café, 3 €"), ImageContent(data="aGk=", mime_type="image/png")]
    return AgentToolResult(content=page, details={"size": 9})


@tool(requires_approval=True)
async def pay(amount: int) -> str:
    return "paid"


def reply(*content):
    blocks = [TextContent(text=each) if isinstance(each, str) else each for each in content]
    return AssistantMessage(content=blocks, provider="test", model="m", usage=USAGE)


def call(id, name, **arguments):
    return ToolCallContent(id=id, name=name, arguments=arguments)


async def hold_conversation(session, listener=None):
    model = ScriptedModel(
        reply("Forgotten."),
        reply(ThinkingContent(thinking="Hm.", thinking_signature="sig"), call("a", "read")),
        reply(*(call(f"p{amount}", "pay", amount=amount) for amount in (1, 2, 3))),
        reply("Paid."),
        reply("Thanks."),
        ProviderError("The provider is down."),
        reply(call("p4", "pay", amount=4)),
        reply("Paid again."),
        reply("The summary."),
        reply("Goodbye."),
    )
    config = AgentConfig(model="test/m", stream_fn=model, tool_execution="sequential")
    agent = Agent(config, [read, pay], session=session)
    if listener:
        agent.subscribe(listener)
    await agent.arun("Forget this.")
    agent.reset()
    agent.messages = ["Earlier.", {"role": "assistant", "content": "Noted."}]
    agent.steer("Never sent.")
    agent.clear_steering_queue()
    agent.follow_up("Then thank them.")
    session_of(agent).set_note("an add-on", {"attempt": 1})
    with contextlib.suppress(ApprovalRequired):
        await agent.arun("Pay the bills.")
    held = [each.id for each in agent.state.pending_approvals]
    await agent.aresume(dict(zip(held, [True, False, Deny("Too much.")], strict=True)))

    agent.state.messages.append(UserMessage(content="Pasted mail.", taint=("email",)))
    await agent.prompt("One more.")
    config.approver = lambda call: True
    await agent.continue_()
    config.compaction = Compaction(context_window=600)
    await agent.arun("That is all.")


def without_times_and_ids(entry):
    """Each change of an entry as JSON text, in which the order of keys counts too."""
    entry = re.sub(r'"(timestamp|seconds)":[\d.e-]+', r'"\1":0', entry)
    data = json.loads(re.sub(r'"([0-9a-f]{32}|[0-9a-f]{16})"', '"ID"', entry))
    return data["version"], [json.dumps(change) for change in data["changes"]]
