import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from cyclops.mcp import MCPClient
from cyclops.toolkit import ToolContext
from support.programs import TOOLS, forked_python, require

PEERS = Path(__file__).parent / "peers"


class Peers:
    """Commands that start servers, and ways to look at them."""

    ours = (sys.executable, str(PEERS / "our_server.py"))
    token = "a-token-for-these-tests"
    folder = PEERS

    @property
    def desk(self):
        return [*forked_python(), str(PEERS / "desk_server.py")]

    def raw(self, *quirks):
        return [sys.executable, "-S", str(PEERS / "raw_server.py"), *quirks]

    def installed(self, path=""):
        if not (TOOLS / "mcp-peers" / "installed-by").exists():
            pytest.skip("the MCP peers are not installed: run scripts/ci/install_mcp_peers")
        return str(TOOLS / "mcp-peers" / path)

    def npm(self, server):
        program = self.installed(f"node_modules/.bin/mcp-server-{server}")
        return [require("node"), program]

    def old(self):
        return [self.installed("python/bin/python"), str(PEERS / "old_server.py")]

    @contextlib.contextmanager
    def listening(self, command, port, env=None):
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=env) as process:
            try:
                while process.poll() is None:
                    with socket.socket() as probe:
                        if probe.connect_ex(("127.0.0.1", port)) == 0:
                            break
                    time.sleep(0.05)
                yield f"http://127.0.0.1:{port}/mcp"
            finally:
                process.kill()

    async def about(self, client):
        return json.loads(await client.call_tool("about"))

    def alive(self, pids):
        def is_running(pid):
            with contextlib.suppress(psutil.NoSuchProcess):
                return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE

        return list(filter(is_running, pids))

    async def cancel_a_wait(self, client):
        """Cancels the tool `wait` once it reports progress, and returns when the server knows."""
        (wait,), updates = await client.tools(include=["wait"]), []
        call = asyncio.create_task(wait.invoke({}, ToolContext(on_update=updates.append)))
        await self.until(lambda: updates)
        assert updates[0].content[0].text == "waiting"
        call.cancel()

        async def is_known():
            return "cancelled" in await client.call_tool("events")

        await self.until(is_known)

    async def until(self, condition):
        async with asyncio.timeout(20):
            while not (await found if asyncio.iscoroutine(found := condition()) else found):
                await asyncio.sleep(0.02)


@pytest.fixture(scope="session")
def peers():
    return Peers()


@pytest.fixture
async def client():
    async with MCPClient() as unconnected:
        yield unconnected


@pytest.fixture
async def raw(client, peers):
    await client.connect_stdio(peers.raw())
    return client


@pytest.fixture(scope="session")
def our_url(peers):
    options = {"env": os.environ | {"TOKEN": peers.token}, "stdin": subprocess.DEVNULL}
    command = [*forked_python(), str(PEERS / "our_server.py"), "http"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as process:
        yield process.stdout.readline().decode().strip()
        process.kill()


@pytest.fixture(scope="session")
def desk_url(peers):
    command = [*peers.desk, "http"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL) as process:
        yield process.stdout.readline().decode().strip()
        process.kill()
