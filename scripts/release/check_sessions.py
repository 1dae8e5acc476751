"""Check saved conversations both ways against an earlier commit's own code.

    uv run scripts/release/check_sessions.py 3688021

That commit's pause must resume today. Today's must get that commit's refusal, and stay as it was.
It needs the commit, so CI does not run it.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROGRAM = """
import asyncio, pathlib, sys
import cyclops
from cyclops.core import Agent, AgentConfig, ApprovalRequired, CyclopsError
from cyclops.core.testing import ScriptedModel, tool_call

folder, name, step = sys.argv[1:]

class Session:  # A file, since an older release refuses a database whose tables are newer.
    id, path = name, pathlib.Path(folder, name)

    async def read(self):
        return self.path.read_text().splitlines() if self.path.exists() else []

    async def append(self, position, entry, after):
        with self.path.open("a") as file:
            print(entry, file=file)

async def main():
    pay = cyclops.tool(lambda: "Paid.", name="pay", requires_approval=True)
    model = ScriptedModel(tool_call("pay") if step == "pause" else "1")
    agent = Agent(AgentConfig(model="test/m", stream_fn=model), [pay], session=Session())
    before = await Session().read()
    try:
        if step == "pause":
            await agent.arun("Pay.", int)
        await agent.aload()
        print(await agent.aresume({agent.state.pending_approvals[0].id: True}))
    except ApprovalRequired:
        pass
    except CyclopsError as error:
        print(error, before == await Session().read())

asyncio.run(main())
"""


def unpack_release(commit: str, folder: str) -> dict[str, str]:
    """Returns the variables under which Python imports that commit's code."""
    archive = subprocess.check_output(["git", "archive", commit, "packages"], cwd=ROOT)
    subprocess.run(["tar", "x", "-C", folder], input=archive, check=True)
    sources = sorted(Path(folder).glob("packages/*/src"), key=lambda p: "core" not in str(p))
    return {"PYTHONPATH": os.pathsep.join(map(str, sources))}


def main(commit: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        then = unpack_release(commit, folder)

        def run(code: dict[str, str], id: str, step: str) -> str:
            command = [sys.executable, "-c", PROGRAM, folder, id, step]
            return subprocess.check_output(command, env=os.environ | code, text=True).strip()

        refusal = "A newer Cyclops saved this session. Upgrade to open it. True"
        for id, writer, reader, expected in (
            ("saved then", then, {}, "1"),
            ("saved now", {}, then, refusal),
        ):
            run(writer, id, "pause")
            if (result := run(reader, id, "resume")) != expected:
                sys.exit(f"{id}: expected {expected!r}, got {result!r}")
            print(f"{id}: ok")


if __name__ == "__main__":
    main(*sys.argv[1:])
