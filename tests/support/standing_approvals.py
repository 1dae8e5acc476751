"""Conversations whose files in stored/2 were written by the code of that version."""

import contextlib

from cyclops import Agent, AgentConfig, ApprovalRequired, Approve, Destinations, tool
from cyclops.core import Compaction
from cyclops.core.testing import ScriptedModel, tool_call

ODD_SOURCE = "mail; in particular, invoices"


def clerk(session, *replies, requires_approval=True):
    """Gives the agent, and the list of the calls that have run."""
    ran = []

    @tool(requires_approval=requires_approval, sensitive=Destinations("to"))
    def pay(to: str) -> str:
        ran.append(to)
        return "Paid."

    readers = [tool(lambda: "Text.", name=name, taints=True) for name in (ODD_SOURCE, "web")]
    config = AgentConfig(model="test", stream_fn=ScriptedModel(*replies), taint_policy="ask")
    return Agent(config, [pay, *readers], session=session), ran


async def deny_then_approve_always(session):
    payments = [tool_call("pay", to=to) for to in ("eve@x.com", "ann@x.com")]
    agent, _ = clerk(session, tool_call(ODD_SOURCE), *payments, "Paid.")
    await agent.prompt("Pay the bill.")
    for decision in (False, Approve(always=True)):
        with contextlib.suppress(ApprovalRequired):
            await agent.aresume({agent.state.pending_approvals[0].id: decision})


def talk_until_summarised(recording, model):
    config = AgentConfig(
        model="openai/m",
        stream_fn=model,
        recording=recording,
        provider_tools=["web_search"],
        model_params={"seed": 7},
        compaction=Compaction(context_window=1200),
    )
    agent = Agent(config, [tool(lambda: "Filler. " * 150, name="read", description="Reads.")])
    return [agent.run("Read on.") for _ in range(3)]
