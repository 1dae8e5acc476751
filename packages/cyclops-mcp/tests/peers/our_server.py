"""A server made with `MCPServer`. With the argument `http`, it prints its URL."""

import asyncio
import os
import subprocess
import sys
import time

from cyclops.mcp import MCPServer
from cyclops.toolkit import ImageContent, ToolContext, ToolError, tool

print("printed before serving", file=sys.stderr if "http" in sys.argv else sys.stdout)
server = MCPServer("ours", "1.2.3")
events = []


def add(a: int, b: int) -> int:
    return a + b


@tool(registry=server.tool_registry, idempotent=True)
def locate(city: str) -> dict:
    """Find a city."""
    if city != "Oslo":
        raise ToolError("Only Oslo is known.")
    return {"city": city, "north": 59.9}


@tool(registry=server.tool_registry)
def picture():
    return ["A dot.", ImageContent(data="ZG90", mime_type="image/png")]


@tool(registry=server.tool_registry)
def noisy() -> str:
    print("from print")
    sys.__stdout__.write("from the buffer\n")
    os.write(1, b"from the descriptor\n")
    subprocess.run(["sh", "-c", "cat; echo from a child"], check=True)
    return "quiet"


@tool(registry=server.tool_registry)
def count(context: ToolContext) -> str:
    for word in ("one", "two", "three"):
        context.update(word)
        time.sleep(0.02)
    return "counted"


@tool(registry=server.tool_registry)
def wait(context: ToolContext) -> None:
    context.update("waiting")
    while not context.cancellation.is_cancelled:
        time.sleep(0.01)
    events.append("cancelled")


@tool(registry=server.tool_registry, requires_approval=True)
def erase() -> None:
    events.append("erased")


server.add_function_tool("add", "Add two numbers.", add)
server.add_function_tool("events", "What has happened.", lambda: events)
if "http" in sys.argv:
    token = os.environ.get("TOKEN")
    asyncio.run(server.run_http(port=0, token=token, on_ready=lambda url: print(url, flush=True)))
else:
    asyncio.run(server.run_stdio())
