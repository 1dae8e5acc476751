"""The model writes one script that makes many calls to an MCP server, which this file also is.

python code_mode_over_mcp.py "What are orders 1 to 50 worth together?"
"""

import asyncio
import os
import sys

from cyclops import Agent, AgentConfig
from cyclops.mcp import MCPServer, tools_from_config
from cyclops.tools.sandbox import code_tool


def order(number: int) -> dict[str, float]:
    return {"number": number, "total": 10.0 * number}


async def serve() -> None:
    server = MCPServer("shop", "1.0", load_plugins=False)
    server.add_function_tool("order", "An order, with its number and its total.", order)
    await server.run_stdio()


def ask(question: str) -> None:
    # The server only reads, so its calls need no approval after the first result.
    shop = {"command": sys.executable, "args": [__file__, "--serve"], "sensitive": False}
    config = AgentConfig(model=os.environ.get("MODEL", "openai/gpt-5.4-mini"))
    with tools_from_config({"mcpServers": {"shop": shop}}) as tools:
        print(Agent(config, [code_tool(tools)]).run(question))


if __name__ == "__main__":
    if sys.argv[1] == "--serve":
        asyncio.run(serve())
    else:
        ask(sys.argv[1])
