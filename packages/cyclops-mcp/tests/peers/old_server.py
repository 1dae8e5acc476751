"""A server on mcp 1.x. Given a port, it serves HTTP."""

import asyncio
import sys

from mcp.server.fastmcp import Context, FastMCP

server = FastMCP("old", port=int(sys.argv[1]) if sys.argv[1:] else 0, log_level="ERROR")
events = []


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def fail() -> str:
    raise ValueError("no luck")


@server.tool()
async def wait(context: Context) -> str:
    try:
        await context.report_progress(1, message="waiting")
        await asyncio.sleep(100)
    finally:
        events.append("cancelled")
    return ""


@server.tool(name="events")
def list_events() -> str:
    return " ".join(events)


server.run("streamable-http" if sys.argv[1:] else "stdio")
