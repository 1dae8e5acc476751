"""Check that workflows which an earlier commit's own worker left open go on under today's.

    uv run scripts/release/check_workflows.py 3688021

One conversation is paused, and another is inside a tool when its worker is killed. Each has a
prompt waiting. It needs the commit and scripts/ci/install_test_programs, so CI does not run it.
"""

import asyncio
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from check_sessions import ROOT, unpack_release

from cyclops.temporal import AgentClient

sys.path.insert(0, str(ROOT / "tests"))

from support.postgres import Postgres
from support.temporal import Temporal

WORKER = """
import asyncio, sys
from cyclops import Agent, AgentConfig, tool
from cyclops.core.testing import ScriptedModel, tool_call
from cyclops.memory import open_store
from cyclops.temporal import run_worker

def record(name):
    with open("calls", "a") as file:
        print(name, file=file)

@tool(requires_approval=True)
def pay():
    record("pay")
    return "Paid."

@tool
async def hang():
    record("hang")
    await asyncio.Event().wait()

def reply(request):
    last = request.messages[-1]
    return tool_call(last.text) if last.text in ("pay", "hang") else last.text

def factory(session):
    config = AgentConfig(model="test/m", stream_fn=ScriptedModel(reply, reply))
    return Agent(config, [pay, hang], session=session)

asyncio.run(run_worker({"main": factory}, open_store(sys.argv[1]), takeover_after=5))
"""
CLIENT = """
import asyncio
from cyclops.temporal import AgentClient

async def main():
    client = await AgentClient.connect()
    for name in "pay", "hang":
        await client.submit(name, name, id="first")
        await client.submit(name, "Next.", id="second")
    while not await client.pending_approvals("pay"):
        await asyncio.sleep(0.1)

asyncio.run(main())
"""


@contextlib.contextmanager
def worker(database: str, folder: str, env: dict[str, str]) -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", WORKER, database], cwd=folder, env=env) as process:
        try:
            yield
        finally:
            process.kill()


async def go_on(address: str) -> dict[str, str]:
    client = await AgentClient.connect(address)
    await client.answer("pay", {call.id: True for call in await client.pending_approvals("pay")})
    return {
        f"{name} {id}": (await client.result(name, id)).content
        for name in ("pay", "hang")
        for id in ("first", "second")
    }


def main(commit: str) -> None:
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres, Temporal() as temporal:
        now = os.environ | {"TEMPORAL_ADDRESS": temporal.address}
        then = now | unpack_release(commit, folder)
        database, calls = postgres.new_database(), Path(folder, "calls")
        with worker(database, folder, then):
            subprocess.run([sys.executable, "-c", CLIENT], env=then, check=True, timeout=120)
            while not calls.exists():
                time.sleep(0.1)
        with worker(database, folder, now):
            seen = asyncio.run(asyncio.wait_for(go_on(temporal.address), 120))
        seen["calls"] = " ".join(calls.read_text().split())
    for name, expected in {
        "pay first": "Paid.",
        "pay second": "Next.",
        "hang first": "unknown",
        "hang second": "Next.",
    }.items():
        if expected not in seen[name]:
            sys.exit(f"{name}: expected {expected!r}, got {seen[name]!r}")
        print(f"{name}: ok")
    if seen["calls"] != "hang pay":
        sys.exit(f"Each tool should have run once, but these ran: {seen['calls']}")


if __name__ == "__main__":
    main(*sys.argv[1:])
