"""Baseline: a bare loop on one aiohttp.ClientSession."""

from collections.abc import AsyncIterator

import aiohttp

from adapters.bare import HEADERS, Json, build, run, stream, text_of, wrap

__all__ = ["build", "connect", "run", "stream", "wrap"]


class Model:
    def __init__(self, url: str, name: str) -> None:
        pool = aiohttp.TCPConnector(limit=1000)
        self.client = aiohttp.ClientSession(headers=HEADERS, connector=pool)
        self.url, self.name = f"{url}/chat/completions", name

    async def complete(self, body: Json) -> Json:
        async with self.client.post(self.url, json={"model": self.name, **body}) as reply:
            return (await reply.json())["choices"][0]["message"]

    async def deltas(self, body: Json) -> AsyncIterator[str]:
        async with self.client.post(self.url, json={"model": self.name, **body}) as reply:
            async for line in reply.content:
                if text := text_of(line.decode()):
                    yield text


connect = Model
