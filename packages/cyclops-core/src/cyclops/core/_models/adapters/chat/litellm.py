"""Every provider that LiteLLM knows, and its routers. It takes and gives Chat Completions."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from typing import Any

from cyclops.core import (
    AssistantMessage,
    ConfigurationError,
    Model,
    ModelRequest,
    ProviderError,
    ReplyWriter,
    ThinkingContent,
)
from cyclops.core._models.adapters.chat.body import ChatBodyWriter
from cyclops.core._models.adapters.chat.chunks import ChunkReader
from cyclops.core._models.adapters.chat.litellm_library import (
    EARLY_END,
    borrows_openai_key,
    from_litellm_error,
    litellm_secrets,
    load_litellm,
    reasons_called_stop,
)
from cyclops.core._models.adapters.common.failures import incomplete_reply, silent_server
from cyclops.core._models.adapters.common.prompt_cache import add_marks, cache_mark
from cyclops.core._models.adapters.common.sse import EventDecoder
from cyclops.core._models.adapters.common.thinking import claude_thinking, gemini_thinking
from cyclops.core._models.adapters.common.types import Json

_DEFAULT_FINISH_REASONS = (
    None,
    "stop",
)  # The finish reasons that LiteLLM gives where the server gave none.
_NO_PROVIDER = "LLM Provider NOT provided"  # Followed by advice on LiteLLM's own functions.
_NAME_THE_PROVIDER = (
    " Write the model as PROVIDER/NAME, such as openai/gpt-5.4-mini or ollama/qwen3."
)


class LiteLLMAdapter(ChatBodyWriter):
    async def send(self, request: ModelRequest, reply: ReplyWriter) -> None:
        model = request.model
        litellm = await load_litellm(f"The model {model}")
        arguments = dict(await self.write_body(request, reply).to_json(request))
        may_mark = _caches_when_asked(request) and "cache_control" not in self._refused
        if may_mark and (mark := cache_mark(request)):
            arguments = add_marks(arguments, mark, on_tool_messages=True)
        if arguments.get("model") == model.id:
            arguments["model"] = _litellm_name(model)
        given = {
            "api_base": model.base_url,
            "api_key": str(model.api_key or "").strip(),
            "extra_headers": model.headers,
        }
        arguments |= {name: value for name, value in given.items() if value}
        if model.router is None and borrows_openai_key(litellm, arguments):
            arguments["api_key"] = "none"
        reader = ChunkReader(reply, request)
        try:
            await reader.read(_stream(arguments, model.router, request.timeout))
        except ProviderError as error:
            error.without_secrets(*litellm_secrets(arguments, model.router))
            raise
        finally:
            if model.provider != "openrouter":  # Any other `cost` is LiteLLM's own estimate.
                reply.billing.reported_cost = None
            if model.router is not None and (name := reader.first_chunk.get("model")):
                reply.answered_by(name)

    def _fields(self, request: ModelRequest) -> Json:
        fields, model = super()._fields(request), request.model
        if "claude" in model.id:
            thinking = claude_thinking(request).get("thinking", {})
            budget = thinking.get("budget_tokens", 0)
            is_own_budget = budget and request.thinking_level in (request.thinking_budgets or ())
            if thinking and (is_own_budget or request.thinking_level == "off"):
                fields.pop("reasoning_effort", None)
                fields["thinking"] = thinking
            if budget and self._turn_began_without_thinking():
                fields.pop("reasoning_effort", None)
                fields.pop("thinking", None)
            if fields.get("max_tokens", budget + 1) <= budget:  # Thinking counts towards it.
                fields["max_tokens"] += budget
        elif "gemini" in model.id and gemini_thinking(request).get("thinkingBudget") == 0:
            fields["reasoning_effort"] = "none"
        return fields

    def _write_reply(self, message: AssistantMessage) -> Json:
        chat = super()._write_reply(message)
        if self._is_own(message):
            chat.update(message.provider_data or {})
            thoughts = [block for block in message.content if isinstance(block, ThinkingContent)]
            if signed := [_signed(block) for block in thoughts if block.thinking_signature]:
                chat["thinking_blocks"] = signed
        return chat


def _caches_when_asked(request: ModelRequest) -> bool:
    """Whether to send cache marks. Never for Gemini, whose cache is billed by the hour."""
    model = request.model
    if request.model.router is not None:
        return False
    row = model.capabilities
    may_be_asked = "claude" in model.id or model.provider == "bedrock"
    return model.provider == "anthropic" or bool(
        may_be_asked and row.get("supports_prompt_caching")
    )


def _signed(block: ThinkingContent) -> Json:
    if block.redacted:
        return {"type": "redacted_thinking", "data": block.thinking_signature}
    return {"type": "thinking", "thinking": block.thinking, "signature": block.thinking_signature}


def _litellm_name(model: Model) -> str:
    if model.router is not None:
        return model.id if model.id in model.router.registry().names() else str(model)
    if model.api == "openai-responses" and model.provider == "openai":
        return f"openai/responses/{model.id}"
    if model.api == "openai-completions" or (model.base_url and not model.provider):
        return f"openai/{model.id}"
    # LiteLLM's `ollama/` fakes tools by prompt; `ollama_chat/` sends real ones.
    return f"ollama_chat/{model.id}" if model.provider == "ollama" else str(model)


async def _stream(
    arguments: dict[str, Any], router: Any, timeout: float | None
) -> AsyncGenerator[list[Any], None]:
    """Yield Chat Completions chunks, as `http.post` does."""
    litellm = await load_litellm()
    # A router needs time to try its fallbacks, so the timeout applies to each attempt instead.
    opening_limit = None if router else timeout
    defaults = {"timeout": timeout, "max_retries": 0, "num_retries": 0}
    response, tap = None, None
    try:
        async with asyncio.timeout(opening_limit):
            response = await (router or litellm).acompletion(**defaults | arguments)
        tap = _RawResponse(response)
        while True:
            async with asyncio.timeout(timeout):
                chunk = await tap.next_chunk()
            if chunk is None:
                break
            if not tap.is_plain_json:
                yield [chunk.model_dump(exclude={"usage"}, exclude_none=True, warnings=False)]
                tap.reported_usage = getattr(chunk, "usage", None) or tap.reported_usage
    except TimeoutError:
        raise silent_server(timeout) from None
    except Exception as error:
        if response is None and _NO_PROVIDER in str(error):
            raise ConfigurationError(
                f"The provider of {arguments.get('model')!r} is not known."
            ).with_remedy("provider", _NAME_THE_PROVIDER) from None
        if not (tap and tap.saw_done and EARLY_END in str(error)):
            raise from_litellm_error(error, timeout) from None
    finally:
        if response is not None:
            with contextlib.suppress(Exception):
                await response.aclose()
    if router is None and tap.had_no_content:
        raise incomplete_reply()
    yield tap.closing_chunks()


class _RawResponse:
    """Inspects the raw OpenAI-style response, to recover what LiteLLM drops or makes up.

    It drops refusals, a lone `[DONE]` and a reply that is plain JSON, and guesses missing usage.
    On any protocol, it calls an ending that it has no word for a plain stop.
    """

    def __init__(self, response: Any) -> None:
        self.reported_usage: Any = None
        self._response = response
        self._reasons: list[str] = []
        self._has_content = False
        self._decoder: EventDecoder | None = None
        self._missed: list[Any] = []
        self._saw_usage = False
        http: Any = getattr(getattr(response, "completion_stream", None), "response", None)
        if hasattr(http, "aiter_bytes") and http.url.path.endswith("/chat/completions"):
            self._read, http.aiter_bytes = http.aiter_bytes, self._record_bytes

    async def next_chunk(self) -> Any:
        outer = reasons_called_stop.set(self._reasons)
        try:
            chunk = await anext(self._response, None)
        finally:
            reasons_called_stop.reset(outer)
        if chunk is not None and not self._has_content:
            self._has_content = any(
                choice.delta.content
                or choice.delta.tool_calls
                or choice.finish_reason not in _DEFAULT_FINISH_REASONS
                for choice in chunk.choices
            )
        return chunk

    @property
    def had_no_content(self) -> bool:
        """Whether the only chunks were those with which LiteLLM ends every stream."""
        has_ending = getattr(self._response, "received_finish_reason", True)
        return not (has_ending or self._has_content or self._reasons or self._decoder)

    async def _record_bytes(self) -> AsyncGenerator[bytes, None]:
        decoder = self._decoder = EventDecoder("Chat Completions")
        async for data in self._read():
            for chunk in filter(None, decoder.feed(data)):
                self._saw_usage |= bool(chunk.get("usage"))
                for choice in chunk.get("choices") or ():
                    if refusal := (choice.get("delta") or {}).get("refusal"):
                        self._missed.append({"choices": [{"delta": {"refusal": refusal}}]})
            yield data

    @property
    def saw_done(self) -> bool:
        return self._decoder is not None and self._decoder.done

    @property
    def is_plain_json(self) -> bool:
        return self._decoder is not None and not self._decoder.is_stream

    def closing_chunks(self) -> list[Any]:
        if self._decoder is not None and self.is_plain_json:
            return self._decoder.end()
        chunks = self._missed + ([None] if self.saw_done else [])
        if self._reasons:
            chunks.append({"choices": [{"finish_reason": self._reasons[-1]}]})
        if self.reported_usage and (self._saw_usage or self._decoder is None):
            chunks.append({"usage": self.reported_usage.model_dump(warnings=False)})
        return chunks
