"""OpenAI's Chat Completions protocol, which most other servers speak too."""

from cyclops.core import AssistantMessage, Model, ModelRequest, ReplyWriter
from cyclops.core._models.adapters.chat.body import ChatBodyWriter
from cyclops.core._models.adapters.chat.chunks import ChunkReader
from cyclops.core._models.adapters.common import http
from cyclops.core._models.adapters.common.history import encode
from cyclops.core._models.adapters.common.prompt_cache import add_marks, cache_mark
from cyclops.core._models.adapters.common.sse import EventDecoder
from cyclops.core._models.adapters.common.types import Json


class ChatAdapter(ChatBodyWriter):
    async def send(self, request: ModelRequest, reply: ReplyWriter) -> None:
        body, model = self.write_body(request, reply), request.model
        is_claude = model.provider == "openrouter" and model.id.startswith("anthropic/")
        if is_claude and "cache_control" not in self._refused and (mark := cache_mark(request)):
            data = encode(add_marks(await body.to_json(request), mark))
        else:
            data = await body.to_bytes(request)
        reads = await self._post(
            request, "/chat/completions", data, EventDecoder("Chat Completions")
        )
        await ChunkReader(reply, request).read(reads)

    def _own_headers(self, model: Model) -> dict[str, str]:
        return http.openai_headers(model)

    def _write_reply(self, message: AssistantMessage) -> Json:
        chat = super()._write_reply(message)
        if self._provider == "mistral" and self._is_own(message):
            thoughts = [b.thinking for b in message.content if b.type == "thinking"]
            if thoughts:
                thinking = [{"type": "text", "text": "".join(thoughts)}]
                said = [{"type": "text", "text": message.text}] if message.text else []
                chat["content"] = [{"type": "thinking", "thinking": thinking}, *said]
        elif self._provider.startswith("ollama") and "tool_calls" in chat:
            thought = "".join(b.thinking for b in message.content if b.type == "thinking")
            if thought and self._request.send_reasoning is not False and self._is_own(message):
                chat["reasoning"] = thought  # Ollama ignores `reasoning_content`.
        return chat
