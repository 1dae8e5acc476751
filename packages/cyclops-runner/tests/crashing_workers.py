"""Forks a worker for each line that it reads, and prints its process id. Arguments: URL FOLDER"""

import asyncio
import os
import random
import signal
import sys
from pathlib import Path

from cyclops import NOT_DONE, Agent, AgentConfig, ToolContext, get_model, tool
from cyclops.core.testing import ScriptedModel, tool_call
from cyclops.memory import open_store
from cyclops.runner import Runner
from cyclops.tools.sandbox import code_tool

URL, FOLDER = sys.argv[1:]


def write(name, line):
    with Path(FOLDER, name).open("a") as file:
        file.write(f"{line}\n")


def find_payment(arguments, context):
    return "Paid." if context.idempotency_key in Path(FOLDER, "ledger").read_text() else NOT_DONE


@tool(reconcile=find_payment)
async def pay(item: str, context: ToolContext) -> str:
    await asyncio.sleep(random.uniform(0, 0.05))
    write("ledger", f"{item} {context.idempotency_key}")
    await asyncio.sleep(random.uniform(0, 0.05))
    return "Paid."


@tool(idempotent=True)
def die() -> str:
    write("deaths", "")
    os._exit(1)


def rounds_for(job):
    if job == "poison":
        return [[tool_call("die")]]
    if job.endswith("/clerk"):
        return [[tool_call("refund", item=f"{job}/refund"), tool_call("pay", item=f"{job}/pay")]]
    script = (
        f"await tools.pay({{item: '{job}/s1'}}); return await tools.refund({{item: '{job}/s2'}})"
    )
    return [
        [tool_call("pay", item=f"{job}/first"), tool_call("clerk", task=f"{job}/clerk")],
        [tool_call("run_code", code=script)],
        [tool_call("billing")],
        [tool_call("pay", item=f"{job}/last")],
    ]


async def reply(request):
    await asyncio.sleep(random.uniform(0, 0.02))
    made = sum(bool(getattr(message, "tool_calls", ())) for message in request.messages)
    return [*rounds_for(request.messages[0].text), "Done."][made]


def make_agent(session):
    config = AgentConfig(model=get_model("acme", "m", adapter=ScriptedModel(*[reply] * 100)))
    tools = [pay, pay.with_options(name="refund", requires_approval=True)]
    clerk = Agent(config, tools).as_tool("clerk", "A clerk.", can_pause=True)
    billing = Agent(config, [pay]).as_handoff("billing", "Billing.")
    return Agent(config, [pay, die, clerk, billing, code_tool(tools)], session=session)


async def work(max_attempts):
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)

    async def on_end(session_id, run_id, outcome):
        await asyncio.sleep(0.02)
        write("ended", session_id)

    options = {"max_attempts": max_attempts, "shutdown_grace": random.choice([0, 0.02, 1])}
    async with Runner({"main": make_agent}, open_store(URL), on_end=on_end, **options):
        await stop.wait()


if __name__ == "__main__":
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    open_store(URL).close()
    for line in sys.stdin:
        if not (pid := os.fork()):
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            asyncio.run(work(int(line)))
            os._exit(0)
        print(pid, flush=True)
