"""What the worker processes of test_fleet.py serve."""

import asyncio
import itertools
import os
from pathlib import Path

from cyclops import Agent, AgentConfig

numbers = itertools.count()


async def record(effect: str, seconds: float) -> str:
    """The process's first STALLED_CALLS calls last until the file RELEASE exists."""
    is_stalled = next(numbers) < int(os.environ.get("STALLED_CALLS", "0"))
    with open(os.environ["EFFECTS"], "a") as effects:  # noqa: PTH123
        effects.write(f"{effect} {os.getpid()}\n")
    while is_stalled and not Path(os.environ["RELEASE"]).exists():
        await asyncio.sleep(0.05)
    await asyncio.sleep(0 if is_stalled else seconds)
    return f"Recorded by {os.getpid()}."


def recorder(session):
    # The model's name marks each reply in the conversation with the worker that saved it.
    config = AgentConfig(model=f"openai/{os.getpid()}", api_base=os.environ["MODEL"], api_key="x")
    return Agent(config, [record], session=session)


agents = {"recorder": recorder}
broken = {"broken": lambda session: os.environ["A_MISSING_SETTING"]}
