"""Strands Agents, given a client: by default it makes a new one for each request.

Only its Chat Completions and Bedrock models can be asked not to stream.
"""

from collections.abc import AsyncIterator
from typing import Any

from strands import Agent, tool
from strands.agent.conversation_manager import NullConversationManager
from strands.models import Model

from adapters import azure_client, vertex_client

wrap = tool


def connect(url: str, name: str) -> Model:
    from openai import AsyncOpenAI
    from strands.models.openai import OpenAIModel

    client = AsyncOpenAI(base_url=url, api_key="x")
    return OpenAIModel(client=client, model_id=name, stream=False)


def connect_anthropic(url: str, name: str) -> Model:
    from anthropic import AsyncAnthropic
    from strands.models.anthropic import AnthropicModel

    client = AsyncAnthropic(base_url=url, api_key="x")
    return AnthropicModel(client=client, model_id=name, max_tokens=4096)


def connect_responses(url: str, name: str) -> Model:
    from openai import AsyncOpenAI
    from strands.models.openai_responses import OpenAIResponsesModel

    client = AsyncOpenAI(base_url=url, api_key="x")
    return OpenAIResponsesModel(client=client, model_id=name)


def connect_gemini(url: str, name: str) -> Model:
    from google.genai import Client
    from strands.models.gemini import GeminiModel

    client = Client(api_key="x", http_options={"base_url": url})
    return GeminiModel(client=client, model_id=name)


def connect_bedrock(url: str, name: str) -> Model:
    from strands.models import BedrockModel

    return BedrockModel(model_id=name, streaming=False)


def connect_vertex(url: str, name: str) -> Model:
    from strands.models.gemini import GeminiModel

    return GeminiModel(client=vertex_client(url), model_id=name)


def connect_azure(url: str, name: str) -> Model:
    from strands.models.openai import OpenAIModel

    return OpenAIModel(client=azure_client(url), model_id=name, stream=False)


def build(model: Model, tools: list[Any]) -> Agent:
    keep_all = NullConversationManager()
    return Agent(model, tools=tools, callback_handler=None, conversation_manager=keep_all)


async def run(agent: Agent, prompt: str) -> str:
    return (await agent.invoke_async(prompt)).message["content"][0]["text"]


async def stream(agent: Agent, prompt: str) -> AsyncIterator[str]:
    for switch in {"stream", "streaming"}.intersection(agent.model.get_config()):
        agent.model.update_config(**{switch: True})
    async for event in agent.stream_async(prompt):
        if "data" in event:
            yield event["data"]
