"""Reads `SESSION N` lines, and for each forks a run that gets SIGKILL at its Nth function call."""

import asyncio
import itertools
import os
import signal
import sys
import threading
from pathlib import Path

from cyclops import Agent, AgentConfig
from cyclops.memory import open_store
from cyclops.tools.sandbox import code_tool


def make_agent(store, model_url, folder, mode, session):
    def write(suffix, line):
        with Path(folder, f"{session}.{suffix}").open("a") as file:
            file.write(f"{line}\n")

    def append(n: int) -> str:
        write("effects", n)
        return f"appended {n}"

    config = AgentConfig(model="openai/m", api_base=model_url, api_key="x", max_iterations=None)
    tools = [code_tool([append])] if mode == "script" else [append]
    agent = Agent(config, tools, session=store.session(session))
    agent.subscribe(
        lambda e, _: write("acks", e.message.model_dump_json()) if e.type == "message_end" else None
    )
    return agent


def run_until(point, session):
    calls = itertools.count()

    def count(frame, event, _):
        is_ours = frame.f_globals.get("__name__", "").startswith(("cyclops", "__main__"))
        if is_ours and next(calls) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    threading.setprofile(count)
    sys.setprofile(count)
    with open_store(sys.argv[1]) as store:
        asyncio.run(make_agent(store, *sys.argv[2:], session).arun("go"))
    return next(calls)


if __name__ == "__main__":
    run_until(-1, "warm-up")  # Imports everything once, so that each fork is quick.
    print(run_until(-1, "whole"), flush=True)
    for line in sys.stdin:
        session, point = line.split()
        if not (pid := os.fork()):
            run_until(int(point), session)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
