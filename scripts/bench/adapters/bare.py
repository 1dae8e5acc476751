"""The least an agent loop can do: no validation, retries, hooks or accounting."""

import json
from collections.abc import AsyncIterator, Callable
from typing import Any, NamedTuple, Protocol

Json = dict[str, Any]

HEADERS = {"authorization": "Bearer x"}
STREAM = {"stream": True, "stream_options": {"include_usage": True}}
PARAMETERS = {
    "type": "object",
    "properties": {
        "a": {"type": "integer", "description": "The first."},
        "b": {"type": "integer", "description": "The second."},
    },
    "required": ["a", "b"],
}


class Model(Protocol):
    async def complete(self, body: Json) -> Json:
        """The assistant's message."""

    def deltas(self, body: Json) -> AsyncIterator[str]:
        """The assistant's text, as it arrives."""


class Agent(NamedTuple):
    model: Model
    functions: dict[str, Callable[..., Any]]
    schemas: list[Json]


def wrap(fn: Callable[..., Any]) -> tuple[Callable[..., Any], Json]:
    about = {"name": fn.__name__, "description": "Add two integers."}
    return fn, {"type": "function", "function": {**about, "parameters": PARAMETERS}}


def build(model: Model, tools: list[Any]) -> Agent:
    return Agent(model, {fn.__name__: fn for fn, _ in tools}, [s for _, s in tools])


async def run(agent: Agent, prompt: str) -> str:
    messages: list[Json] = [{"role": "user", "content": prompt}]
    while True:
        reply = await agent.model.complete({"messages": messages, "tools": agent.schemas})
        messages.append(reply)
        if not reply.get("tool_calls"):
            return reply["content"]
        for call in reply["tool_calls"]:
            fn = agent.functions[call["function"]["name"]]
            text = str(await fn(**json.loads(call["function"]["arguments"])))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": text})


def stream(agent: Agent, prompt: str) -> AsyncIterator[str]:
    return agent.model.deltas({"messages": [{"role": "user", "content": prompt}], **STREAM})


def text_of(line: str) -> str | None:
    """The text that one server-sent line carries, if any."""
    if line.startswith("data: {") and (choices := json.loads(line[6:])["choices"]):
        return choices[0]["delta"].get("content")
    return None


class HttpxModel:
    """A model over httpx or httpx2, with the OpenAI SDK's pool limits."""

    def __init__(self, httpx: Any, url: str, name: str) -> None:
        limits = httpx.Limits(max_connections=1000, max_keepalive_connections=100)
        self.client = httpx.AsyncClient(headers=HEADERS, limits=limits, timeout=600)
        self.url, self.name = httpx.URL(f"{url}/chat/completions"), name

    async def complete(self, body: Json) -> Json:
        response = await self.client.post(self.url, json={"model": self.name, **body})
        return response.json()["choices"][0]["message"]

    async def deltas(self, body: Json) -> AsyncIterator[str]:
        body = {"model": self.name, **body}
        async with self.client.stream("POST", self.url, json=body) as response:
            async for line in response.aiter_lines():
                if text := text_of(line):
                    yield text
