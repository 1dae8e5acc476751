"""What the worker processes of test_fleet.py serve."""

import asyncio
import os

from cyclops import Agent, AgentConfig


async def record(effect: str, seconds: float) -> str:
    with open(os.environ["EFFECTS"], "a") as effects:  # noqa: PTH123
        effects.write(f"{effect} {os.getpid()}\n")
    await asyncio.sleep(seconds)
    return f"Recorded by {os.getpid()}."


def recorder(session):
    # The model's name marks each reply in the conversation with the worker that saved it.
    config = AgentConfig(model=f"openai/{os.getpid()}", api_base=os.environ["MODEL"], api_key="x")
    return Agent(config, [record], session=session)


agents = {"recorder": recorder}
broken = {"broken": lambda session: os.environ["A_MISSING_SETTING"]}
