"""Growing one assistant message and making its stream events, whatever the protocol."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable
from typing import Literal

from cyclops.core._data import stream_events as events
from cyclops.core._data.errors import ConfigurationError, ProviderError
from cyclops.core._data.messages import (
    AssistantMessage,
    Citation,
    Json,
    ProviderContent,
    ReplyContent,
    ThinkingContent,
    ToolCallContent,
)
from cyclops.core._data.model import Model
from cyclops.core._data.usage import Cost, Usage, no_usage
from cyclops.core._models.call_arguments import parse_arguments
from cyclops.core._models.catalog import as_model
from cyclops.core._models.pricing import Billing, cost_of
from cyclops.toolkit import FileContent, TextContent
from cyclops.toolkit._addons import clean_text

# It returns whether a listener got the event.
OnEvent = Callable[[events.AssistantMessageEvent], Awaitable[bool | None]]

TOO_LARGE = "too_large"  # The code of an error after which the reply is not worth keeping.
_MAX_REPLY_CHARS = 4 * 2**20
_MAX_FILE_BYTES = 64 * 2**20
_KEPT_CHARS = 10_000
# Each piece and block counts this much beyond its text, so that an endless stream of tiny ones also
# reaches the limit.
_PIECE_OVERHEAD, _BLOCK_OVERHEAD = 4, 1024

_STRUCTURE = re.compile(r'\\.?|["{}]', re.DOTALL)
_CUT_OFF = (
    "The call was cut off by the output token limit and was not run. "
    "Send shorter arguments, or split the work over several calls."
)


class OpenCall:
    """A tool call that is still arriving. Until `finish`, its name and data may grow."""

    def __init__(self, id: str, name: str, position: int) -> None:
        self.id, self.name, self.position = id, name, position
        self.pieces: list[str] = []
        self.provider_data: Json = {}
        self.signature: str | None = None
        self._scanned = self._depth = 0
        self._in_string = self._has_opened = False
        self._escape = ""  # A backslash that ended the last piece.

    @property
    def is_whole(self) -> bool:
        # Asked on every delta where a server repeats the name, so each piece is read only once.
        for piece in self.pieces[self._scanned :]:
            for mark in _STRUCTURE.findall(self._escape + piece):
                self._escape = mark if mark == "\\" else ""
                if mark == '"':
                    self._in_string = not self._in_string
                elif not self._in_string and mark in "{}":
                    self._depth += 1 if mark == "{" else -1
                    self._has_opened = True
        self._scanned = len(self.pieces)
        return self._has_opened and self._depth == 0


class ReplyWriter:
    """What a `ModelAdapter` writes a reply into. It makes the stream events and parses the calls.

    Most adapters need only `text`, `thinking`, `tool_call`, `flush`, `usage` and `finish`.
    """

    def __init__(self, model: Model, on_event: OnEvent | None = None) -> None:
        self.message = AssistantMessage(
            content=[], api=model.api, provider=model.provider, model=model.id
        )
        """The reply so far. It grows in place, so that no delta copies it."""
        self.origin = ""
        """The protocol and host that the reply comes from. See `keep_origin`."""
        self.billing = Billing()
        """What decides this request's price besides its tokens, such as `searches`."""
        self.open_block: Json = {}
        """The fields of the text or thinking block that is being written."""
        self.real_tool_name: Callable[[str], str] = str
        """Maps a tool's name as it was sent to its real name, for an adapter that renames tools."""
        self._model, self._on_event = model, on_event
        self.has_reached_listener = False
        """Whether a listener has some of the answer's text, so that a failure is final."""
        self._is_finished = self._is_paused = False
        self._size = self._file_bytes = 0
        self._high_surrogate = ""
        self._counts: tuple[dict[str, int], int, int] | None = None
        self._given_cost: Cost | None = None
        self._events: list[events.AssistantMessageEvent] = []
        self._calls: list[OpenCall] = []
        self._silence: asyncio.Timeout | None = None  # Each flush restarts it.
        self._silence_s = 0.0

    def text(self, delta: str) -> None:
        """Add to the answer."""
        if delta:
            self.write("text", delta)

    def thinking(self, delta: str, *, signature: str | None = None, redacted: bool = False) -> None:
        """Add to the reasoning. A signature ends its block, and a redacted one is a whole block."""
        if redacted:
            self.end_block()
        if delta or signature:
            block = self.write("thinking", delta)
            if signature:
                block.update(thinking_signature=signature, redacted=redacted or None)
                self.end_block()

    def provider_block(self, data: Json) -> Json:
        """Keep a block that only the provider understands. Returns its fields."""
        self.end_block()
        self._append(block := ProviderContent(data=data))
        self.keep_origin()
        return vars(block)

    def file(self, file: FileContent) -> None:
        """Add an image, audio or another file that the model made."""
        self._file_bytes += len(file.data) * 3 // 4
        if self._file_bytes > _MAX_FILE_BYTES:
            raise ProviderError("The files in the model's reply are over 64 MiB.", code=TOO_LARGE)
        self.end_block()
        self._append(file)

    def keep_origin(self) -> None:
        """Mark the reply as having content that may go back only to the server that made it."""
        self.set(origin=self.origin)

    def taint(self, source: str) -> None:
        """Record that the provider showed the model untrusted content, such as a web page."""
        self.set(taint=tuple(sorted({*self.message.taint, source})))

    def cite(
        self,
        url: str | None,
        title: str | None,
        text: str | None = None,
        *,
        document_id: str | None = None,
        page: int | None = None,
    ) -> None:
        """Add a source to the reply's `citations`: a web page, or a document that has no URL."""
        citation = Citation(
            url=url or "",
            title=title or "",
            text=text or "",
            document_id=document_id or "",
            page=page,
        )
        if (url or document_id) and citation not in self.message.citations:
            self._grow(len(citation.text) + _BLOCK_OVERHEAD)
            self.set(citations=(*self.message.citations, citation))

    def tool_call(self, id: str, name: str, arguments: str = "") -> None:
        """Add a call. `arguments` is JSON text, or the next piece of it for an id already given."""
        call = next((call for call in self._calls if call.id == id), None)
        if call is None or (call.is_whole and arguments.strip()):
            call = self.start_call(id, name)
        self.call_arguments(call, arguments)

    def start_call(self, id: str, name: str) -> OpenCall:
        """Open a call, for a protocol whose later pieces do not repeat the id."""
        if not id or any(call.id == id for call in self._calls):
            id = os.urandom(5).hex()[:9]  # Nine letters and digits is what every provider takes.
        self.end_block()
        position = self._append(
            ToolCallContent(id=id, name=self.real_tool_name(name), arguments={})
        )
        self._calls.append(OpenCall(id, name, position))
        self._events.append(events.ToolCallStartEvent(position, self.message))
        return self._calls[-1]

    def call_arguments(self, call: OpenCall, delta: str) -> None:
        """Add a piece of JSON text to an open call."""
        if not isinstance(delta, str):
            raise self._misuse("tool_call", "the arguments as JSON text", delta)
        if delta:
            self._grow(len(delta))
            call.pieces.append(delta)
            self._events.append(events.ToolCallDeltaEvent(call.position, delta, self.message))

    def usage(
        self,
        *,
        input: int,
        output: int,
        cache_read: int = 0,
        cache_write: int = 0,
        reasoning: int = 0,
        total: int = 0,
    ) -> None:
        """This request's totals so far. `input` leaves out cached tokens."""
        cached = {"cache_read": cache_read, "cache_write": cache_write}
        tokens = {"input": input, "output": output, **cached}
        if None in tokens.values():
            raise self._misuse("usage", "whole numbers", None)
        self._counts = tokens, reasoning, total or sum(tokens.values())

    def _take_usage(self) -> Usage | None:
        """Price what the last request used, and add it to the message."""
        counts, self._counts = self._counts, None
        billing, self.billing = self.billing, Billing()
        if counts is None or not (counts[2] or self._given_cost):
            return None
        tokens, reasoning, total = counts
        cost = self._given_cost or cost_of(self._model, tokens, billing)
        usage = Usage(**tokens, reasoning=reasoning, total_tokens=total, cost=cost)
        earlier = self.message.usage
        self.set(usage=earlier._plus(usage) if earlier.total_tokens else usage)
        return usage

    def pause(self) -> None:
        """End without `finish`: `send` is called again with this writer, to continue the reply."""
        self.end_block()
        self._is_paused = True

    def answered_by(self, name: str) -> None:
        """Label and price the reply as this model's, where a router chose among several."""
        self.set(model=name)
        if not (self._model.cost and name == self._model.id):
            self._model = as_model(name).model_copy(update={"transport": self._model.transport})

    def set(self, **fields: object) -> None:
        """Set fields of the message other than its content."""
        vars(self.message).update(fields)

    def finish(
        self, reason: Literal["stop", "length"] = "stop", *, response_id: str | None = None
    ) -> None:
        """Complete the reply. With `"length"`, the token limit ended it, and no call will run."""
        if reason not in ("stop", "length"):
            raise self._misuse("finish", '"stop" or "length", also after tool calls', reason)
        cut_off = reason == "length"
        self.end_block()
        for call in self._calls:
            arguments, error = ({}, _CUT_OFF) if cut_off else parse_arguments("".join(call.pieces))
            block = self.message.content[call.position] = ToolCallContent(
                id=call.id,
                name=self.real_tool_name(call.name) or "unnamed",
                arguments=arguments,
                error=error,
                provider_data=call.provider_data or None,
                thought_signature=call.signature,
            )
            self._events.append(events.ToolCallEndEvent(call.position, block, self.message))
        stop_reason = "length" if cut_off else "toolUse" if self._calls else "stop"
        self.set(stop_reason=stop_reason, response_id=response_id)
        self._is_finished = True

    def forward(self, event: events.AssistantMessageEvent) -> None:
        """Pass on a ready-made Cyclops event. An adapter that does so ends with `finish_with`."""
        self._events.append(event)

    def finish_with(self, message: AssistantMessage) -> None:
        """Complete the reply as this message. It is priced unless it has a cost."""
        if not isinstance(message, AssistantMessage):
            raise self._misuse("finish_with", "an AssistantMessage", message)
        self._count(message.usage)
        self.message, self._is_finished = message.model_copy(update={"usage": no_usage()}), True

    async def flush(self) -> None:
        """Hand what was written to listeners. It also shows that the server is not silent."""
        if self._silence is not None:  # Time spent in listeners does not count towards the timeout.
            self._silence.reschedule(None)
        for event in self._events if self._on_event else ():
            was_heard = await self._on_event(event) is not False  # type: ignore[misc]
            if was_heard and event.type == "text_delta":
                self.has_reached_listener = True
        self._events.clear()
        if self._silence is not None:
            self._silence.reschedule(asyncio.get_running_loop().time() + self._silence_s)

    async def _abandon(self) -> None:
        """Close an open thinking block for listeners, before another attempt starts afresh."""
        self._events.clear()
        if self.open_block.get("type") == "thinking":
            self.end_block()
            await self.flush()

    def _grow(self, chars: int) -> None:
        self._size += chars + _PIECE_OVERHEAD
        if self._size > _MAX_REPLY_CHARS:
            raise ProviderError(
                "The model's reply is over 4 million characters. Set max_tokens.", code=TOO_LARGE
            )

    def _keep_only_the_start(self) -> None:
        """Cut an oversized reply down to its start, because the failed turn is saved."""
        start = self.message.text[:_KEPT_CHARS]
        self.message.content[:] = [TextContent(text=start)] if start else []
        self.set(citations=(), provider_data=None)
        self.open_block = {}

    def _count(self, usage: Usage) -> None:
        tokens = usage.model_dump(exclude={"cost", "total_tokens"})
        self.usage(**tokens, total=usage.total_tokens)
        if usage.cost is not None and (usage.cost.total or self._model.cost is None):
            self._given_cost = usage.cost

    def _misuse(self, method: str, wanted: str, given: object) -> ConfigurationError:
        return ConfigurationError(
            f"{type(self._model.adapter).__name__}.send gave reply.{method} {given!r:.40}, "
            f"but it takes {wanted}."
        )

    def write(self, kind: str, piece: str) -> Json:
        """Add to the open `text` or `thinking` block, or to a new one. Returns its fields."""
        if not isinstance(piece, str):
            raise self._misuse(kind, "text", piece)
        is_text, block = kind == "text", self.open_block
        if block.get("type") != kind:
            self.end_block()
            opened = TextContent(text="") if is_text else ThinkingContent(thinking="")
            start = events.TextStartEvent if is_text else events.ThinkingStartEvent
            position = self._append(opened)
            self._events.append(start(position, self.message))
            block = self.open_block = vars(opened)
        if piece and (self._high_surrogate or piece[-1] >= "\ud800"):
            piece = self._whole_characters(piece)
        if piece:
            self._grow(len(piece))
            # With its only reference in a local, CPython grows the string without a copy.
            text, block[kind] = block[kind], ""
            text += piece
            block[kind] = text
            grew = events.TextDeltaEvent if is_text else events.ThinkingDeltaEvent
            self._events.append(grew(len(self.message.content) - 1, piece, self.message))
        return block

    def _whole_characters(self, piece: str) -> str:
        """Keep back half a surrogate pair, because a server may split an emoji over two deltas."""
        piece, self._high_surrogate = self._high_surrogate + piece, ""
        if "\ud800" <= piece[-1] <= "\udbff":
            piece, self._high_surrogate = piece[:-1], piece[-1]
        return clean_text(piece)

    def _append(self, block: ReplyContent) -> int:
        self._grow(_BLOCK_OVERHEAD)
        if not self.message.content:
            self._events.append(events.StartEvent(self.message))
        self.message.content.append(block)
        return len(self.message.content) - 1

    def end_block(self) -> None:
        """End the open text or thinking block, so that the next piece opens another."""
        if block := self.open_block:
            kind, self.open_block = block["type"], {}
            block[kind] = clean_text(block[kind] + self._high_surrogate)
            self._high_surrogate = ""
            end = events.TextEndEvent if kind == "text" else events.ThinkingEndEvent
            self._events.append(end(len(self.message.content) - 1, block[kind], self.message))
