"""Cyclops, this project."""

from collections.abc import AsyncIterator
from typing import Any

from adapters import MAX_ROUNDS
from cyclops.core import Agent, AgentConfig
from cyclops.toolkit import tool

wrap = tool


def connect(url: str, name: str) -> AgentConfig:
    return AgentConfig(model=f"openai/{name}", api_base=url, api_key="x", max_iterations=MAX_ROUNDS)


def build(config: AgentConfig, tools: list[Any]) -> Agent:
    return Agent(config, tools=tools)


async def run(agent: Agent, prompt: str) -> str:
    return await agent.arun(prompt)


def stream(agent: Agent, prompt: str) -> AsyncIterator[str]:
    return agent.astream(prompt)
