"""Cyclops, this project."""

from collections.abc import AsyncIterator
from typing import Any

from adapters import MAX_ROUNDS
from cyclops.core import Agent, AgentConfig, Model, get_model
from cyclops.toolkit import tool

wrap = tool


def configure(url: str, model: str | Model) -> AgentConfig:
    return AgentConfig(model=model, api_base=url, api_key="x", max_iterations=MAX_ROUNDS)


def connect(url: str, name: str) -> AgentConfig:
    return configure(url, f"openai/{name}")


def connect_anthropic(url: str, name: str) -> AgentConfig:
    return configure(url, f"anthropic/{name}")


def connect_responses(url: str, name: str) -> AgentConfig:
    return configure(url, get_model("openai", name, api="openai-responses"))


def connect_gemini(url: str, name: str) -> AgentConfig:
    return configure(f"{url}/v1beta", f"gemini/{name}")


def connect_bedrock(url: str, name: str) -> AgentConfig:
    return AgentConfig(model=f"bedrock/{name}", max_iterations=MAX_ROUNDS)


def connect_vertex(url: str, name: str) -> AgentConfig:
    model = get_model("vertex_ai", name, api="google-generative-ai")
    return AgentConfig(model=model, max_iterations=MAX_ROUNDS)


def connect_azure(url: str, name: str) -> AgentConfig:
    return AgentConfig(model=f"azure/{name}", max_iterations=MAX_ROUNDS)


def build(config: AgentConfig, tools: list[Any]) -> Agent:
    return Agent(config, tools=tools)


async def run(agent: Agent, prompt: str) -> str:
    return await agent.arun(prompt)


def stream(agent: Agent, prompt: str) -> AsyncIterator[str]:
    return agent.astream(prompt)
