"""Baseline: a bare loop on one aiohttp.ClientSession, written out for each wire."""

import json
from collections.abc import AsyncIterator, Awaitable
from typing import ClassVar

import aiohttp

from adapters import bare
from adapters.bare import HEADERS, Agent, Json, build, text_of, wrap

__all__ = ["build", "connect", "run", "stream", "wrap"]


class Client:
    headers = HEADERS

    def __init__(self, url: str, name: str) -> None:
        pool = aiohttp.TCPConnector(limit=1000)
        self.client = aiohttp.ClientSession(headers=self.headers, connector=pool)
        self.url, self.name = url, name

    async def post(self, path: str, body: Json) -> Json:
        async with self.client.post(self.url + path, json=body) as reply:
            return await reply.json()

    async def events(self, path: str, body: Json) -> AsyncIterator[Json]:
        async with self.client.post(self.url + path, json=body) as reply:
            async for line in reply.content:
                if line.startswith(b"data: "):
                    yield json.loads(line[6:].decode())


class Chat(Client):
    run, stream = staticmethod(bare.run), staticmethod(bare.stream)

    async def complete(self, body: Json) -> Json:
        reply = await self.post("/chat/completions", {"model": self.name, **body})
        return reply["choices"][0]["message"]

    async def deltas(self, body: Json) -> AsyncIterator[str]:
        url, body = f"{self.url}/chat/completions", {"model": self.name, **body}
        async with self.client.post(url, json=body) as reply:
            async for line in reply.content:
                if text := text_of(line.decode()):
                    yield text


class Anthropic(Client):
    headers: ClassVar[dict[str, str]] = {"x-api-key": "x", "anthropic-version": "2023-06-01"}

    def begin(self, prompt: str) -> Json:
        messages = [{"role": "user", "content": prompt}]
        return {"model": self.name, "max_tokens": 4096, "messages": messages}

    async def run(self, agent: Agent, prompt: str) -> str:
        tools = [dict(schema["function"]) for schema in agent.schemas]
        for tool in tools:
            tool["input_schema"] = tool.pop("parameters")
        body = self.begin(prompt) | {"tools": tools}
        while True:
            blocks = (await self.post("/v1/messages", body))["content"]
            if not (calls := [b for b in blocks if b["type"] == "tool_use"]):
                return blocks[0]["text"]
            results = []
            for call in calls:
                text = str(await agent.functions[call["name"]](**call["input"]))
                result = {"tool_use_id": call["id"], "content": text}
                results.append({"type": "tool_result", **result})
            body["messages"].append({"role": "assistant", "content": blocks})
            body["messages"].append({"role": "user", "content": results})

    async def stream(self, _: Agent, prompt: str) -> AsyncIterator[str]:
        body = self.begin(prompt) | {"stream": True}
        async for event in self.events("/v1/messages", body):
            if event["type"] == "content_block_delta":
                yield event["delta"]["text"]


class Responses(Client):
    def begin(self, prompt: str) -> Json:
        return {"model": self.name, "input": [{"role": "user", "content": prompt}]}

    async def run(self, agent: Agent, prompt: str) -> str:
        tools = [{"type": "function", **schema["function"]} for schema in agent.schemas]
        body = self.begin(prompt) | {"tools": tools}
        while True:
            items = (await self.post("/responses", body))["output"]
            if not (calls := [i for i in items if i["type"] == "function_call"]):
                return items[0]["content"][0]["text"]
            body["input"] += items
            for call in calls:
                fn = agent.functions[call["name"]]
                text = str(await fn(**json.loads(call["arguments"])))
                result = {"call_id": call["call_id"], "output": text}
                body["input"].append({"type": "function_call_output", **result})

    async def stream(self, _: Agent, prompt: str) -> AsyncIterator[str]:
        body = self.begin(prompt) | {"stream": True}
        async for event in self.events("/responses", body):
            if event["type"] == "response.output_text.delta":
                yield event["delta"]


class Gemini(Client):
    headers: ClassVar[dict[str, str]] = {"x-goog-api-key": "x"}

    def begin(self, prompt: str) -> Json:
        return {"contents": [{"role": "user", "parts": [{"text": prompt}]}]}

    async def run(self, agent: Agent, prompt: str) -> str:
        path = f"/v1beta/models/{self.name}:generateContent"
        tools = [schema["function"] for schema in agent.schemas]
        body = self.begin(prompt) | {"tools": [{"functionDeclarations": tools}]}
        while True:
            reply = (await self.post(path, body))["candidates"][0]["content"]
            calls = [p["functionCall"] for p in reply["parts"] if "functionCall" in p]
            if not calls:
                return reply["parts"][0]["text"]
            results = []
            for call in calls:
                value = await agent.functions[call["name"]](**call["args"])
                result = {"name": call["name"], "response": {"output": value}}
                results.append({"functionResponse": {"id": call["id"], **result}})
            body["contents"] += [reply, {"role": "user", "parts": results}]

    async def stream(self, _: Agent, prompt: str) -> AsyncIterator[str]:
        path = f"/v1beta/models/{self.name}:streamGenerateContent?alt=sse"
        async for event in self.events(path, self.begin(prompt)):
            yield event["candidates"][0]["content"]["parts"][0]["text"]


connect, connect_anthropic = Chat, Anthropic
connect_responses, connect_gemini = Responses, Gemini


def run(agent: Agent, prompt: str) -> Awaitable[str]:
    return agent.model.run(agent, prompt)


def stream(agent: Agent, prompt: str) -> AsyncIterator[str]:
    return agent.model.stream(agent, prompt)
