"""Microsoft's Agent Framework."""

from collections.abc import AsyncIterator
from typing import Any

from agent_framework import Agent, tool

from adapters import MAX_ROUNDS

STATELESS = True
LIMITS = {"function_invocation_configuration": {"max_iterations": MAX_ROUNDS}}
wrap = tool


def connect(url: str, name: str) -> Any:
    from agent_framework.openai import OpenAIChatCompletionClient

    return OpenAIChatCompletionClient(model=name, base_url=url, api_key="x", **LIMITS)


def connect_responses(url: str, name: str) -> Any:
    from agent_framework.openai import OpenAIChatClient

    return OpenAIChatClient(model=name, base_url=url, api_key="x", **LIMITS)


def connect_anthropic(url: str, name: str) -> Any:
    from agent_framework.anthropic import AnthropicClient

    return AnthropicClient(model=name, base_url=url, api_key="x", **LIMITS)


def connect_gemini(url: str, name: str) -> Any:
    from agent_framework.gemini import GeminiChatClient

    return GeminiChatClient(model=name, api_key="x", **LIMITS)


def build(client: Any, tools: list[Any]) -> Agent:
    # The scripted server keeps no conversations, so the whole history is sent, as by the others.
    is_responses = type(client).__name__ == "OpenAIChatClient"
    return Agent(client, tools=tools, default_options={"store": False} if is_responses else None)


async def run(agent: Agent, prompt: str) -> str:
    return (await agent.run(prompt)).text


async def stream(agent: Agent, prompt: str) -> AsyncIterator[str]:
    async for update in agent.run(prompt, stream=True):
        # On Responses, the whole text comes once more at its end.
        event = getattr(update.raw_representation, "raw_representation", None)
        if getattr(event, "type", "") != "response.output_text.done":
            yield update.text
