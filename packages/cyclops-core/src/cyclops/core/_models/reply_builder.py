"""Growing one assistant message and making its stream events, whatever the protocol."""

import os
import re
from collections.abc import Awaitable, Callable, Sequence

from cyclops.core._data import stream_events as events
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
from cyclops.core._data.usage import Cost, Usage
from cyclops.core._models.call_arguments import parse_arguments
from cyclops.core._models.catalog import as_model, cost_of, search_price
from cyclops.core._models.history import wire_name
from cyclops.toolkit import BaseTool, TextContent
from cyclops.toolkit._addons import clean_text

OnEvent = Callable[[events.AssistantMessageEvent], Awaitable[None]]

_STRUCTURE = re.compile(r'\\.?|["{}]', re.DOTALL)
_CUT_OFF = (
    "The call was cut off by the output token limit and was not run. "
    "Send shorter arguments, or split the work over several calls."
)


class OpenCall:
    """A tool call that is still arriving. Until `finish`, a wire may add to its name and data."""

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


class ReplyBuilder:
    """The message is frozen to everyone else, and grows here in place, so no delta copies it."""

    def __init__(self, model: Model, api: str, tools: Sequence[BaseTool], on_event: OnEvent):
        self.message = AssistantMessage(
            content=[], api=model.api or api, provider=model.provider, model=model.id
        )
        self.model = model  # Whose prices apply.
        self.is_finished = self.is_paused = False
        self.origin = ""  # Where this reply comes from. See `keep_origin`.
        self._high_surrogate = ""
        self._counts: tuple[dict[str, int], int, int] | None = None
        self.searches = 0  # By the provider's own tool, which are billed by number.
        self.hour_long_cache_writes = 0
        self.reported_cost: float | None = None
        self._tools, self._on_event = tools, on_event
        self._events: list[events.AssistantMessageEvent] = []
        self._calls: list[OpenCall] = []
        self.open_block: Json = {}  # The fields of the text or thinking block being written.

    def text(self, delta: str) -> None:
        if delta:
            self.write("text", delta)

    def thinking(self, delta: str, *, signature: str | None = None, redacted: bool = False) -> None:
        """A signature ends its block. Redacted thinking is a block of its own."""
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

    def keep_origin(self) -> None:
        """The reply holds something that may go back only to the server that made it."""
        self.set(origin=self.origin)

    def taint(self, source: str) -> None:
        """The provider has shown the model an outsider's text, within this very reply."""
        self.set(taint=tuple(sorted({*self.message.taint, source})))

    def cite(self, url: str | None, title: str | None, text: str | None = None) -> None:
        citation = Citation(url=url or "", title=title or "", text=text or "")
        if url and citation not in self.message.citations:
            self.set(citations=(*self.message.citations, citation))

    def start_call(self, id: str, name: str) -> OpenCall:
        if not id or any(call.id == id for call in self._calls):
            id = os.urandom(5).hex()[:9]  # Nine letters and digits is what every provider takes.
        self.end_block()
        position = self._append(ToolCallContent(id=id, name=self._tool_name(name), arguments={}))
        self._calls.append(OpenCall(id, name, position))
        self._events.append(events.ToolCallStartEvent(position, self.message))
        return self._calls[-1]

    def call_arguments(self, call: OpenCall, delta: str) -> None:
        if delta:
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
        self._counts = tokens, reasoning, total or sum(tokens.values())

    def take_usage(self) -> Usage | None:
        """Price what the last request used, and add it to the message."""
        counts, self._counts = self._counts, None
        if counts is None or not counts[2]:
            return None
        tokens, reasoning, total = counts
        usage = Usage(**tokens, reasoning=reasoning, total_tokens=total, cost=self._cost(tokens))
        earlier = self.message.usage
        self.set(usage=earlier._plus(usage) if earlier.total_tokens else usage)
        self.searches = self.hour_long_cache_writes = 0
        return usage

    def pause(self) -> None:
        """The provider wants the turn so far sent back, and will then go on with it."""
        self.end_block()
        self.is_paused = True

    def answered_by(self, name: str) -> None:
        """Label and price the reply as this model's, where a router chose among several."""
        self.set(model=name)
        if not (self.model.cost and name == self.model.id):
            self.model = as_model(name)

    def set(self, **fields: object) -> None:
        """Set fields of the message other than its content."""
        vars(self.message).update(fields)

    def finish(self, *, cut_off: bool, response_id: str | None = None) -> None:
        """Complete the message. With `cut_off`, the token limit ended it, and no call may run."""
        self.end_block()
        for call in self._calls:
            arguments, error = ({}, _CUT_OFF) if cut_off else parse_arguments("".join(call.pieces))
            block = self.message.content[call.position] = ToolCallContent(
                id=call.id,
                name=self._tool_name(call.name) or "unnamed",
                arguments=arguments,
                error=error,
                provider_data=call.provider_data or None,
                thought_signature=call.signature,
            )
            self._events.append(events.ToolCallEndEvent(call.position, block, self.message))
        stop_reason = "length" if cut_off else "toolUse" if self._calls else "stop"
        self.set(stop_reason=stop_reason, response_id=response_id)
        self.is_finished = True

    async def flush(self) -> None:
        """Hand the new events to listeners."""
        for event in self._events:
            await self._on_event(event)
        self._events.clear()

    def _cost(self, tokens: dict[str, int]) -> Cost | None:
        fees = self.searches * search_price(self.model) if self.searches else 0
        cost = cost_of(self.model, tokens, self.hour_long_cache_writes, fees)
        if (reported := self.reported_cost) is None:
            return cost
        if not (cost and cost.total):
            return Cost(total=reported)
        shares = {kind: part * reported / cost.total for kind, part in cost}
        return Cost(**shares | {"total": reported})

    def _tool_name(self, sent: str) -> str:
        for tool in self._tools:
            if wire_name(tool.name) == sent:
                return tool.name
        return sent

    def write(self, kind: str, piece: str) -> Json:
        """Add to the open `text` or `thinking` block, or to a new one. Returns its fields."""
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
            # With its only reference in a local, CPython grows the string without a copy.
            text, block[kind] = block[kind], ""
            text += piece
            block[kind] = text
            grew = events.TextDeltaEvent if is_text else events.ThinkingDeltaEvent
            self._events.append(grew(len(self.message.content) - 1, piece, self.message))
        return block

    def _whole_characters(self, piece: str) -> str:
        """JSON spells an emoji as two escapes, and a server may send each in a delta of its own."""
        piece, self._high_surrogate = self._high_surrogate + piece, ""
        if "\ud800" <= piece[-1] <= "\udbff":
            piece, self._high_surrogate = piece[:-1], piece[-1]
        return clean_text(piece)

    def _append(self, block: ReplyContent) -> int:
        if not self.message.content:
            self._events.append(events.StartEvent(self.message))
        self.message.content.append(block)
        return len(self.message.content) - 1

    def end_block(self) -> None:
        if block := self.open_block:
            kind, self.open_block = block["type"], {}
            block[kind] = clean_text(block[kind] + self._high_surrogate)
            self._high_surrogate = ""
            end = events.TextEndEvent if kind == "text" else events.ThinkingEndEvent
            self._events.append(end(len(self.message.content) - 1, block[kind], self.message))
