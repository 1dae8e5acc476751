"""OpenAI's Chat Completions protocol, which most other servers speak too."""

from cyclops.core._data.messages import AssistantMessage, Json
from cyclops.core._models import http
from cyclops.core._models.chat_body import ChatBodyWriter
from cyclops.core._models.chat_chunks import ChunkReader
from cyclops.core._models.history import encode
from cyclops.core._models.prompt_cache import add_marks, cache_mark
from cyclops.core._models.providers import name_at_fireworks
from cyclops.core._models.reply_builder import ReplyBuilder
from cyclops.core._models.request import ModelRequest, Route


class ChatCompletionsWire(ChatBodyWriter):
    async def send(self, request: ModelRequest, route: Route, reply: ReplyBuilder) -> None:
        body, model, options = (
            self.write_body(request, route, reply),
            request.model,
            request.options,
        )
        if model.provider == "fireworks_ai" and body.fields["model"] == model.id:
            body.fields["model"] = name_at_fireworks(model, options)
        is_claude = model.provider == "openrouter" and model.id.startswith("anthropic/")
        if is_claude and "cache_control" not in self._refused and (mark := cache_mark(request)):
            data = encode(add_marks(await body.to_json(request), mark))
        else:
            data = await body.to_bytes(request)
        reads = http.post(route, "/chat/completions", data, options.timeout, "Chat Completions")
        await ChunkReader(reply, options.think_tags).read(reads)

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
            if (
                thought
                and self._request.options.send_reasoning is not False
                and self._is_own(message)
            ):
                chat["reasoning"] = thought  # Ollama ignores `reasoning_content`.
        return chat
