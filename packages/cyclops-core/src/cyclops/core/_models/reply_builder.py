"""Growing one assistant message and making its stream events, whatever the protocol."""

import os
from collections.abc import Awaitable, Callable, Sequence

from cyclops.core._data import stream_events as events
from cyclops.core._data.messages import AssistantMessage, Json, ThinkingContent, ToolCallContent
from cyclops.core._data.model import Model
from cyclops.core._data.usage import Usage
from cyclops.core._models.call_arguments import parse_arguments
from cyclops.core._models.catalog import as_model
from cyclops.core._models.history import wire_name
from cyclops.toolkit import BaseTool, TextContent
from cyclops.toolkit._content import clean_text

OnEvent = Callable[[events.AssistantMessageEvent], Awaitable[None]]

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

    @property
    def is_whole(self) -> bool:
        # Asked on every delta where a server repeats the name, so most answers must be cheap.
        last = next(filter(None, map(str.rstrip, reversed(self.pieces))), "")
        return last.endswith("}") and parse_arguments("".join(self.pieces))[1] is None


class ReplyBuilder:
    """The message is frozen to everyone else, and grows here in place, so no delta copies it."""

    def __init__(self, model: Model, api: str, tools: Sequence[BaseTool], on_event: OnEvent):
        self.message = AssistantMessage(
            content=[], api=model.api or api, provider=model.provider, model=model.id
        )
        self.model = model  # Whose prices apply.
        self.tokens: dict[str, int] = {}
        self.total_tokens = 0
        self.is_finished = False
        self._tools, self._on_event = tools, on_event
        self._events: list[events.AssistantMessageEvent] = []
        self._calls: list[OpenCall] = []
        self._open: Json | None = None  # The fields of the text or thinking block being written.

    def text(self, delta: str) -> None:
        if delta:
            self._write("text", delta)

    def thinking(self, delta: str, *, signature: str | None = None, redacted: bool = False) -> None:
        """A signature ends its block. Redacted thinking is a block of its own."""
        if redacted:
            self._end_block()
        if delta or signature:
            block = self._write("thinking", delta)
            if signature:
                block.update(thinking_signature=signature, redacted=redacted or None)
                self._end_block()

    def start_call(self, id: str, name: str) -> OpenCall:
        if not id or any(call.id == id for call in self._calls):
            id = os.urandom(5).hex()[:9]  # Nine letters and digits is what every provider takes.
        self._end_block()
        position = self._append(ToolCallContent(id=id, name=self._tool_name(name)))
        self._calls.append(OpenCall(id, name, position))
        self._events.append(events.ToolCallStartEvent(position, self.message))
        return self._calls[-1]

    def call_arguments(self, call: OpenCall, delta: str) -> None:
        if delta:
            call.pieces.append(delta)
            self._events.append(events.ToolCallDeltaEvent(call.position, delta, self.message))

    def usage(
        self, *, input: int, output: int, cache_read: int = 0, cache_write: int = 0, total: int = 0
    ) -> None:
        """The totals so far. `input` leaves out cached tokens."""
        cached = {"cache_read": cache_read, "cache_write": cache_write}
        self.tokens = {"input": input, "output": output, **cached}
        self.total_tokens = total or sum(self.tokens.values())

    def answered_by(self, name: str) -> None:
        """Label and price the reply as this model's, where a router chose among several."""
        self.set(model=name)
        if not (self.model.cost and name == self.model.id):
            self.model = as_model(name)

    def set(self, **fields: Json | Usage | str | None) -> None:
        """Set fields of the message other than its content."""
        vars(self.message).update(fields)

    def finish(self, *, cut_off: bool, response_id: str | None = None) -> None:
        """Complete the message. With `cut_off`, the token limit ended it, and no call may run."""
        self._end_block()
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

    def _tool_name(self, sent: str) -> str:
        return next((tool.name for tool in self._tools if wire_name(tool.name) == sent), sent)

    def _write(self, kind: str, piece: str) -> Json:
        is_text, block = kind == "text", self._open
        if block is None or block["type"] != kind:
            self._end_block()
            opened = TextContent(text="") if is_text else ThinkingContent(thinking="")
            start = events.TextStartEvent if is_text else events.ThinkingStartEvent
            position = self._append(opened)
            self._events.append(start(position, self.message))
            block = self._open = vars(opened)
        if piece:
            # With its only reference in a local, CPython grows the string without a copy.
            text, block[kind] = block[kind], ""
            text += piece
            block[kind] = text
            grew = events.TextDeltaEvent if is_text else events.ThinkingDeltaEvent
            self._events.append(grew(len(self.message.content) - 1, piece, self.message))
        return block

    def _append(self, block: TextContent | ThinkingContent | ToolCallContent) -> int:
        if not self.message.content:
            self._events.append(events.StartEvent(self.message))
        self.message.content.append(block)
        return len(self.message.content) - 1

    def _end_block(self) -> None:
        if block := self._open:
            kind, self._open = block["type"], None
            block[kind] = clean_text(block[kind])
            end = events.TextEndEvent if kind == "text" else events.ThinkingEndEvent
            self._events.append(end(len(self.message.content) - 1, block[kind], self.message))
