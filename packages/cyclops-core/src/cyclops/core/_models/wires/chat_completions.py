"""OpenAI's Chat Completions protocol, which most other servers speak too."""

from cyclops.core._models import http
from cyclops.core._models.chat_body import ChatBodyWriter
from cyclops.core._models.chat_chunks import ChunkReader
from cyclops.core._models.reply_builder import ReplyBuilder
from cyclops.core._models.request import ModelRequest, Route


class ChatCompletionsWire(ChatBodyWriter):
    async def send(self, request: ModelRequest, route: Route, reply: ReplyBuilder) -> None:
        assert route.base_url is not None
        headers = {"Content-Type": "application/json", **(request.model.headers or {})}
        if route.api_key:
            headers.setdefault("Authorization", f"Bearer {route.api_key.strip()}")
        body, options = await self.write_body(request, route).to_bytes(request), request.options
        reads = http.post(route.base_url, "/chat/completions", headers, body, options.timeout)
        await ChunkReader(reply, options.think_tags).read(reads)
