"""Strands Agents, given a client: by default it makes a new one for each request."""

from collections.abc import AsyncIterator
from typing import Any

from openai import AsyncOpenAI
from strands import Agent, tool
from strands.agent.conversation_manager import NullConversationManager
from strands.models.openai import OpenAIModel

wrap = tool


def connect(url: str, name: str) -> OpenAIModel:
    client = AsyncOpenAI(base_url=url, api_key="x")
    return OpenAIModel(client=client, model_id=name, stream=False)


def build(model: OpenAIModel, tools: list[Any]) -> Agent:
    keep_all = NullConversationManager()
    return Agent(model, tools=tools, callback_handler=None, conversation_manager=keep_all)


async def run(agent: Agent, prompt: str) -> str:
    return (await agent.invoke_async(prompt)).message["content"][0]["text"]


async def stream(agent: Agent, prompt: str) -> AsyncIterator[str]:
    agent.model.update_config(stream=True)
    async for event in agent.stream_async(prompt):
        if "data" in event:
            yield event["data"]
