"""Measures an MCP call against the bare SDK's, as a client and as a server.

Usage: python scripts/bench/mcp_calls.py
"""

import asyncio
import contextlib
import random
import socket
import statistics
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable

import mcp
from mcp.server import mcpserver

from cyclops.mcp import MCPClient, MCPServer

CALLS, WARM_UP, TARGET = 500, 50, 1.2
ARGUMENTS = {"a": 1, "b": 2}
Call = Callable[[], Awaitable[object]]


def add(a: int, b: int) -> int:
    return a + b


def serve(maker: str, port: int) -> None:
    if maker == "cyclops":
        ours = MCPServer(load_plugins=False)
        ours.add_function_tool("add", "Add.", add)
        asyncio.run(ours.run_http(port=port) if port else ours.run_stdio())
        return
    theirs = mcpserver.MCPServer("bare", log_level="ERROR")
    theirs.add_tool(add, structured_output=False)
    if port:
        theirs.run("streamable-http", port=port)
    else:
        theirs.run()


@contextlib.asynccontextmanager
async def server(maker: str, transport: str) -> AsyncIterator[list[str] | str]:
    """The command that starts the server, or its URL."""
    command = [sys.executable, __file__, maker]
    if transport == "stdio":
        yield [*command, "0"]
        return
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    process = await asyncio.create_subprocess_exec(*command, str(port))
    try:
        while process.returncode is None:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            await asyncio.sleep(0.05)
        yield f"http://127.0.0.1:{port}/mcp"
    finally:
        process.kill()
        await process.wait()


async def bare_call(target: list[str] | str, stack: contextlib.AsyncExitStack) -> Call:
    """With the protocol version that Cyclops agrees on, and like it, no check of the output."""
    if isinstance(target, str):
        client = mcp.Client(target, validate_tool_results=False)
    else:
        start = mcp.StdioServerParameters(command=target[0], args=target[1:])
        client = mcp.Client(start, mode="legacy", validate_tool_results=False)
    await stack.enter_async_context(client)
    await client.list_tools()

    async def call() -> object:
        return (await client.call_tool("add", ARGUMENTS)).content[0].text

    return call


async def our_call(target: list[str] | str, stack: contextlib.AsyncExitStack) -> Call:
    """The call that an agent makes, with its check of the arguments."""
    client = await stack.enter_async_context(MCPClient())
    await (client.connect_http(target) if isinstance(target, str) else client.connect_stdio(target))
    (tool,) = await client.tools()
    return lambda: tool.invoke(ARGUMENTS)


async def compare(transport: str) -> bool:
    async with contextlib.AsyncExitStack() as stack:
        theirs = await stack.enter_async_context(server("sdk", transport))
        ours = await stack.enter_async_context(server("cyclops", transport))
        calls = {
            "SDK at both ends": await bare_call(theirs, stack),
            "Cyclops client": await our_call(theirs, stack),
            "Cyclops server": await bare_call(ours, stack),
            "Cyclops at both ends": await our_call(ours, stack),
        }
        times: dict[str, list[float]] = {name: [] for name in calls}
        order = random.Random(0)
        for _ in range(WARM_UP + CALLS):  # In shuffled turns, so that all meet the same load.
            for name, call in order.sample(list(calls.items()), len(calls)):
                start = time.perf_counter()
                result = await call()
                times[name].append(time.perf_counter() - start)
                assert result == "3", result
    medians = {name: statistics.median(each[WARM_UP:]) for name, each in times.items()}
    bare = medians["SDK at both ends"]
    for name, median in medians.items():
        print(f"{transport:5}  {name:20}  {median * 1000:5.2f} ms  ratio {median / bare:.2f}")
    return max(medians.values()) / bare <= TARGET


if __name__ == "__main__":
    if sys.argv[1:]:
        serve(sys.argv[1], int(sys.argv[2]))
    else:
        met = [asyncio.run(compare(transport)) for transport in ("stdio", "http")]
        sys.exit(0 if all(met) else f"A ratio is over the target of {TARGET}.")
