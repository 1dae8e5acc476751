"""A support desk: triage hands off to billing, and staff approve refunds in their own time.

python support_desk.py say ann "Order A17 came broken. Please refund it."
python support_desk.py approve ann 25
"""

import asyncio
import os
import re
import sys
from collections.abc import AsyncIterator
from dataclasses import dataclass

from cyclops import (
    Agent,
    AgentConfig,
    Approve,
    ModelRetry,
    RunContext,
    ToolContext,
    ToolError,
    tool,
)
from cyclops.core import AgentEvent, UserMessage
from cyclops.memory import Store, open_store

MODEL = os.environ.get("MODEL", "openai/gpt-5.4-mini")


@dataclass
class Customer:
    name: str
    orders: dict[str, float]


CUSTOMERS = {"ann": Customer("Ann", {"A17": 40.0, "A18": 12.5})}


@tool
def list_orders(context: ToolContext[Customer]) -> dict[str, float]:
    """The customer's orders, with what each cost."""
    return context.deps.orders


@tool(requires_approval=True)
def refund(order: str, amount: float, context: ToolContext[Customer]) -> str:
    """Refund all or part of an order."""
    if not 0 < amount <= context.deps.orders.get(order, 0):
        raise ToolError("That order does not exist, or cost less.")
    return f"Refunded {amount:.2f} for order {order}."


def mask_cards(message: UserMessage, context: RunContext[Customer]) -> str:
    return re.sub(r"\b\d(?:[ -]?\d){12,18}\b", "[card]", message.text)


def cites_an_order(answer: str, context: RunContext[Customer]) -> None:
    if not any(order in answer for order in context.deps.orders):
        raise ModelRetry("Say which order this is about.")


def billing_prompt(context: RunContext[Customer]) -> str:
    return f"You handle billing for {context.deps.name}. Name the order in every answer."


billing = Agent(
    AgentConfig(
        name="billing",
        model=MODEL,
        system_prompt=billing_prompt,
        output_guardrails=[cites_an_order],
    ),
    [list_orders, refund],
)
TRIAGE = AgentConfig(
    name="triage",
    model=MODEL,
    system_prompt="Greet the customer. Hand questions about money to billing.",
    input_guardrails=[mask_cards],
    while_paused="queue",  # The customer can keep writing while a refund waits for staff.
)


def desk(store: Store, customer: str) -> Agent[Customer]:
    tools = [billing.as_handoff("to_billing", "For charges and refunds.")]
    session = store.session(customer)
    return Agent(TRIAGE, tools, session=session, deps=CUSTOMERS[customer])


async def show(events: AsyncIterator[AgentEvent]) -> None:
    async for event in events:
        if event.type == "message_update" and event.assistant_message_event.type == "text_delta":
            print(event.assistant_message_event.delta, end="", flush=True)
        elif event.type == "turn_end" and event.message.text:
            print()
        elif event.type == "approval_required":
            print(f"[Waiting for staff: {event.call.name} {event.call.arguments}]")


async def main(command: str, customer: str, text: str) -> None:
    with open_store("sqlite:///support.db") as store:
        agent = desk(store, customer)
        if command == "say":
            await show(agent.events(text))
            return
        await agent.aload()
        decisions = {
            call.id: Approve(call.arguments | {"amount": float(text)}, by="staff")
            for call in agent.state.pending_approvals
        }
        await show(agent.events(decisions=decisions))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
