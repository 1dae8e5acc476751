"""cyclops-ai 0.3.0, on LiteLLM. Its config has no field for the address or key."""

from collections.abc import AsyncIterator
from typing import Any

import litellm

from adapters import MAX_ROUNDS
from cyclops.core import Agent, AgentConfig
from cyclops.toolkit import tool

wrap = tool


def connect(url: str, name: str) -> AgentConfig:
    litellm.api_base, litellm.api_key = url, "x"
    return AgentConfig(model=f"openai/{name}", max_iterations=MAX_ROUNDS)


def build(config: AgentConfig, tools: list[Any]) -> Agent:
    return Agent(config, tools=tools)


async def run(agent: Agent, prompt: str) -> str:
    return await agent.arun(prompt)


def stream(agent: Agent, prompt: str) -> AsyncIterator[str]:
    return agent.astream(prompt)
