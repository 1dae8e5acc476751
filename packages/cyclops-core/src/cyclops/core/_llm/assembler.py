"""Building one assistant message, and its stream events, from Chat Completions chunks."""

from typing import Any

from cyclops.core import _stream_events as events
from cyclops.core._chat import Json
from cyclops.core._errors import ProviderError, RefusalError
from cyclops.core._llm.call_parts import CallCollector
from cyclops.core._llm.failures import incomplete_reply, provider_error
from cyclops.core._llm.model import CHAT_API, Model, as_model, cost_of
from cyclops.core._llm.naive import ReplyReader
from cyclops.core._llm.think_tags import ThinkTags
from cyclops.core._messages import AssistantMessage, ThinkingContent, ToolCallContent
from cyclops.core._usage import Usage
from cyclops.toolkit import TextContent
from cyclops.toolkit._content import clean_text

_NO_USAGE: Json = {}


class Assembler:
    """`feed` each chunk, then `end`. Both leave new events in `events` for the caller to take.

    The message is frozen to everyone else, and grows here in place, so no delta copies it.
    """

    def __init__(self, model: Model, names: dict[str, str], think_tags: str, naive: bool) -> None:
        self.message = AssistantMessage(
            content=[], api=model.api or CHAT_API, provider=model.provider, model=model.id
        )
        self.events: list[events.AssistantMessageEvent] = []
        self.priced_as_answered = False
        self._model, self._names = model, names
        self._tags = None if think_tags == "off" else ThinkTags(opened=think_tags == "closing")
        self._reader = ReplyReader() if naive else None
        self._calls = CallCollector()
        self._open: Json | None = None  # The fields of the text or thinking block being written.
        self._finish_reason: str | None = None
        self._has_end_marker = False
        self._refusal = ""
        self._usage = _NO_USAGE
        self._first: Json | None = None

    def feed(self, chunk: Json | None) -> None:
        if chunk is None:
            self._has_end_marker = True
            return
        try:
            self._read(chunk)
        except (AttributeError, TypeError, KeyError, ValueError) as error:
            raise ProviderError(f"The server's reply is not Chat Completions: {error!r}.") from None

    def _read(self, chunk: Json) -> None:
        if usage := chunk.get("usage"):
            self._usage = usage
        if chunk.get("error") or chunk.get("object") == "error":
            raise provider_error(None, chunk)
        choices = chunk.get("choices")
        if not choices:
            return
        self._first = self._first or chunk
        choice = choices[0]
        if choice.get("index"):  # Further choices, asked for through `n`.
            return
        delta = choice.get("delta") or choice.get("message") or {}
        content = delta.get("content")
        if len(delta) > 1 or not content:
            self._read_reasoning(delta)
        if content:
            self._read_content(content)
        for call in delta.get("tool_calls") or ():
            self._read_call(call)
        if reason := choice.get("finish_reason"):
            self._finish_reason = reason
            if reason == "error":
                raise provider_error(None, choice.get("error") or "the reply ended in an error")

    def _read_reasoning(self, delta: Json) -> None:
        self._refusal += delta.get("refusal") or ""
        if thinking := delta.get("reasoning_content") or delta.get("reasoning"):
            self._write("thinking", thinking)
        for block in delta.get("thinking_blocks") or ():
            redacted = block.get("type") == "redacted_thinking"
            if signature := block.get("data" if redacted else "signature"):
                if redacted:
                    self._close()
                self._write("thinking", "")
                assert self._open is not None
                self._open.update(thinking_signature=signature, redacted=redacted or None)
                self._close()
        if items := delta.get("reasoning_items"):
            earlier = (self.message.provider_data or {}).get("reasoning_items", [])
            vars(self.message)["provider_data"] = {"reasoning_items": earlier + items}

    def _read_content(self, content: Any) -> None:
        if not isinstance(content, str):  # A list of parts, as Mistral sends.
            for part in content:
                for thought in part.get("thinking") or ():
                    self._write("thinking", thought["text"])
                if part.get("text"):
                    self._read_content(part["text"])
            return
        if self._tags is not None:
            thinking, content = self._tags.feed(content)
            if thinking:
                self._write("thinking", thinking)
            if self._tags.is_past:
                self._tags = None
        if self._reader is not None:
            content = self._reader.feed(content)
        if content:
            self._write("text", content)

    def _read_call(self, delta: Json) -> None:
        call, piece = self._calls.add(delta)
        if call.position < 0:
            self._close()
            name = self._names.get(call.name, call.name)
            call.position = self._append(ToolCallContent(id=call.id, name=name))
            self.events.append(events.ToolCallStartEvent(call.position, self.message))
        if piece:
            self.events.append(events.ToolCallDeltaEvent(call.position, piece, self.message))

    def _write(self, kind: str, piece: str) -> None:
        is_text, block = kind == "text", self._open
        if block is None or block["type"] != kind:
            self._close()
            opened = TextContent(text="") if is_text else ThinkingContent(thinking="")
            start = events.TextStartEvent if is_text else events.ThinkingStartEvent
            position = self._append(opened)
            self.events.append(start(position, self.message))
            block = self._open = vars(opened)
        if piece:
            # With its only reference in a local, CPython grows the string without a copy.
            text, block[kind] = block[kind], ""
            text += piece
            block[kind] = text
            grew = events.TextDeltaEvent if is_text else events.ThinkingDeltaEvent
            self.events.append(grew(len(self.message.content) - 1, piece, self.message))

    def _append(self, block: TextContent | ThinkingContent | ToolCallContent) -> int:
        if not self.message.content:
            self.events.append(events.StartEvent(self.message))
        self.message.content.append(block)
        return len(self.message.content) - 1

    def _close(self) -> None:
        if block := self._open:
            kind, self._open = block["type"], None
            block[kind] = clean_text(block[kind])
            end = events.TextEndEvent if kind == "text" else events.ThinkingEndEvent
            self.events.append(end(len(self.message.content) - 1, block[kind], self.message))

    def end(self) -> None:
        """Complete the message, or raise if the reply was not whole."""
        if not (self._finish_reason or self._has_end_marker):
            raise incomplete_reply()
        if self._first is None:
            raise ProviderError("The server's reply has no choices.", retryable=True)
        if self._refusal or self._finish_reason == "content_filter":
            reason = self._refusal or "the provider's content filter ended the reply."
            raise RefusalError(f"The model refused: {reason}", code="refusal")
        self._flush_held_text()
        self._close()
        cut_off = self._finish_reason == "length"
        for parts in self._calls.calls:
            call = self.message.content[parts.position] = parts.finished(self._names, cut_off)
            self.events.append(events.ToolCallEndEvent(parts.position, call, self.message))
        stop_reason = "length" if cut_off else "toolUse" if self._calls.calls else "stop"
        vars(self.message).update(stop_reason=stop_reason, response_id=self._first.get("id"))

    def _flush_held_text(self) -> None:
        if self._tags is not None:
            (thinking, text), self._tags = self._tags.end(), None
            if thinking:
                self._write("thinking", thinking)
            self._read_content(text)
        if self._reader is not None:
            text, call = self._reader.end()
            if text:
                self._write("text", text)
            if call:
                self._read_call({"function": call})

    def record_usage(self) -> Usage:
        """Put the usage seen so far on the message. A reply that failed may have some too."""
        model = self._model
        if self.priced_as_answered and self._first and (answered := self._first.get("model")):
            vars(self.message)["model"] = answered
            model = model if model.cost and answered == model.id else as_model(answered)
        usage = self._usage
        prompt, output = usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0
        if prompt or output:
            details = usage.get("prompt_tokens_details") or {}
            read = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0
            written = (
                usage.get("cache_creation_input_tokens") or details.get("cache_write_tokens") or 0
            )
            total = max(usage.get("total_tokens") or 0, prompt + output)
            tokens = {
                "input": max(0, prompt - read - written),
                "output": total - prompt,  # Some servers count reasoning in the total only.
                "cache_read": read,
                "cache_write": written,
            }
            counted = Usage(**tokens, total_tokens=total, cost=cost_of(model, tokens))
            vars(self.message)["usage"] = counted
        return self.message.usage
