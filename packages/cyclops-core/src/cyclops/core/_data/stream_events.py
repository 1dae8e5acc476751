"""The events of a model's reply as it streams.

`partial` is the one live message, which grows in place: copy it to keep a moment of it.
"""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, fields
from typing import Any, Literal

from cyclops.core._data.errors import ProviderError
from cyclops.core._data.messages import AssistantMessage, StopReason, ToolCallContent
from cyclops.toolkit import to_plain


@dataclass(slots=True)
class Event:
    def to_dict(self) -> dict[str, Any]:
        """The event as JSON data. The growing message is left out: deltas carry what is new."""
        skipped = "message" if hasattr(self, "assistant_message_event") else "partial"
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {
            name: value.to_dict() if isinstance(value, Event) else to_plain(value)
            for name, value in values.items()
            if name != skipped
        }


@dataclass(slots=True)
class StartEvent(Event):
    """The reply begins."""

    partial: AssistantMessage
    type: Literal["start"] = "start"


@dataclass(slots=True)
class TextStartEvent(Event):
    """A block of text begins."""

    content_index: int
    partial: AssistantMessage
    type: Literal["text_start"] = "text_start"


@dataclass(slots=True)
class TextDeltaEvent(Event):
    """A block of text grows by `delta`."""

    content_index: int
    delta: str
    partial: AssistantMessage
    type: Literal["text_delta"] = "text_delta"


@dataclass(slots=True)
class TextEndEvent(Event):
    """A block of text is complete."""

    content_index: int
    content: str
    partial: AssistantMessage
    type: Literal["text_end"] = "text_end"


@dataclass(slots=True)
class ThinkingStartEvent(Event):
    """A block of reasoning begins."""

    content_index: int
    partial: AssistantMessage
    type: Literal["thinking_start"] = "thinking_start"


@dataclass(slots=True)
class ThinkingDeltaEvent(Event):
    """A block of reasoning grows by `delta`."""

    content_index: int
    delta: str
    partial: AssistantMessage
    type: Literal["thinking_delta"] = "thinking_delta"


@dataclass(slots=True)
class ThinkingEndEvent(Event):
    """A block of reasoning is complete."""

    content_index: int
    content: str
    partial: AssistantMessage
    type: Literal["thinking_end"] = "thinking_end"


@dataclass(slots=True)
class ToolCallStartEvent(Event):
    """A tool call begins."""

    content_index: int
    partial: AssistantMessage
    type: Literal["toolcall_start"] = "toolcall_start"


@dataclass(slots=True)
class ToolCallDeltaEvent(Event):
    """A tool call grows by `delta`."""

    content_index: int
    delta: str
    partial: AssistantMessage
    type: Literal["toolcall_delta"] = "toolcall_delta"


@dataclass(slots=True)
class ToolCallEndEvent(Event):
    """A tool call is complete."""

    content_index: int
    tool_call: ToolCallContent
    partial: AssistantMessage
    type: Literal["toolcall_end"] = "toolcall_end"


@dataclass(slots=True)
class DoneEvent(Event):
    """The reply is complete."""

    reason: StopReason
    message: AssistantMessage
    type: Literal["done"] = "done"


@dataclass(slots=True)
class ErrorEvent(Event):
    """The reply failed or was aborted."""

    reason: StopReason
    error: AssistantMessage
    type: Literal["error"] = "error"


AssistantMessageEvent = (
    StartEvent
    | TextStartEvent
    | TextDeltaEvent
    | TextEndEvent
    | ThinkingStartEvent
    | ThinkingDeltaEvent
    | ThinkingEndEvent
    | ToolCallStartEvent
    | ToolCallDeltaEvent
    | ToolCallEndEvent
    | DoneEvent
    | ErrorEvent
)


def events_of(reply: AssistantMessage) -> Iterator[AssistantMessageEvent]:
    """The events that a finished reply would have streamed, with one delta for each block."""
    yield StartEvent(reply.model_copy(update={"content": []}))
    for index, block in enumerate(reply.content):
        partial = reply.model_copy(update={"content": reply.content[: index + 1]})
        if block.type == "text":
            yield TextStartEvent(index, partial)
            yield TextDeltaEvent(index, block.text, partial)
            yield TextEndEvent(index, block.text, partial)
        elif block.type == "thinking":
            yield ThinkingStartEvent(index, partial)
            yield ThinkingDeltaEvent(index, block.thinking, partial)
            yield ThinkingEndEvent(index, block.thinking, partial)
        elif block.type == "toolCall":
            yield ToolCallStartEvent(index, partial)
            yield ToolCallDeltaEvent(index, json.dumps(to_plain(block.arguments)), partial)
            yield ToolCallEndEvent(index, block, partial)


class AssistantMessageEventStream:
    """What a `stream_fn` may return: `push` events into it, ending with done or error."""

    def __init__(self) -> None:
        self._events: asyncio.Queue[AssistantMessageEvent | None] = asyncio.Queue()
        self._ended = asyncio.Event()
        self._result: AssistantMessage | None = None
        self._error: BaseException | None = None
        self._producers: set[asyncio.Task[Any]] = set()

    def push(self, event: AssistantMessageEvent) -> None:
        """Add an event. A `DoneEvent` or an `ErrorEvent` ends the stream."""
        if self._ended.is_set():
            return
        with contextlib.suppress(RuntimeError):  # No event loop is running.
            self._watch(asyncio.current_task())
        self._events.put_nowait(event)
        if isinstance(event, DoneEvent | ErrorEvent):
            self.end(event.message if isinstance(event, DoneEvent) else event.error)

    def end(self, result: AssistantMessage | None = None) -> None:
        """End the stream, if no event has."""
        if not self._ended.is_set():
            self._result = result
            self._ended.set()
            self._events.put_nowait(None)
            for producer in self._producers:
                producer.remove_done_callback(self._end_if_failed)

    def _watch(self, producer: "asyncio.Task[Any] | None") -> None:
        """End the stream if this task fails, so that its reader does not wait for ever."""
        if producer is not None and producer not in self._producers:
            self._producers.add(producer)
            producer.add_done_callback(self._end_if_failed)

    def _end_if_failed(self, producer: "asyncio.Task[Any]") -> None:
        if not (self.has_ended or producer.cancelled()) and (error := producer.exception()):
            self._error = error
            self.end()

    @property
    def has_ended(self) -> bool:
        """Whether the last event has been pushed."""
        return self._ended.is_set()

    async def result(self) -> AssistantMessage:
        """The final message, once the stream has ended."""
        await self._ended.wait()
        if self._error is not None:
            raise self._error
        if self._result is None:
            raise ProviderError("The stream ended with neither a DoneEvent nor an ErrorEvent.")
        return self._result

    async def __aiter__(self) -> AsyncIterator[AssistantMessageEvent]:
        while (event := await self._events.get()) is not None:
            yield event
        self._events.put_nowait(None)
