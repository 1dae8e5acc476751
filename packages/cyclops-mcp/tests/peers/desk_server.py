"""A server with resources, a prompt, and tools that ask. With `http`, it prints its URL."""

import asyncio
import sys
from typing import Literal

from pydantic import BaseModel

from cyclops.mcp import MCPServer, elicit
from cyclops.toolkit import FileContent, ToolError, tool

server = MCPServer("desk", load_plugins=False, elicit_approval=True)
events = []


class Seat(BaseModel):
    row: int
    side: Literal["aisle", "window"] = "aisle"
    note: str | None = None


@tool(registry=server.tool_registry)
async def book(twice: bool = False) -> str:
    events.append("began")
    seat = await elicit("Which seat?", Seat)
    if seat is None or (twice and await elicit("Are you sure?") is None):
        return "Not booked."
    return f"Booked {seat['row']} {seat['side']}."


@tool(registry=server.tool_registry, requires_approval=True)
def refund(amount: int) -> str:
    events.append(f"refunded {amount}")
    return "Refunded."


def flight(number: int) -> dict:
    if number != 7:
        raise ToolError("No such flight.")
    return {"to": "Oslo"}


def plan(city: str, pace: Literal["slow", "fast"] = "slow"):
    """Plan a trip.

    Args:
        city: Where to.
    """
    return f"Plan a {pace} trip to {city}."


server.add_function_tool("events", "What has happened.", lambda: events)
server.add_function_tool("touch", "", lambda: server.notify_resource_updated("desk://rules"))
server.add_resource("desk://rules", "The rules.", lambda: "No pets.", name="rules")
server.add_resource("desk://map", "A map.", lambda: FileContent(b"%PDF-1", "application/pdf"))
server.add_resource("desk://flights/{number}", "A flight.", flight)
server.add_resource("desk://files/{name}", "A file.", lambda name: name)
server.add_prompt("plan", "", plan, completions={"city": lambda typed, _: [typed + "slo"]})
if "http" in sys.argv:
    asyncio.run(server.run_http(port=0, on_ready=lambda url: print(url, flush=True)))
else:
    asyncio.run(server.run_stdio())
