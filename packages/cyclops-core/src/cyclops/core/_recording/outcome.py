"""All that one model call gave: its stream events, its usage, and its reply or its error."""

import time
from collections.abc import Awaitable
from typing import Any, Literal, Self

from pydantic import BaseModel

from cyclops.core._data import errors, stream_events
from cyclops.core._data.messages import AssistantMessage, Json, ThinkingContent, ToolCallContent
from cyclops.core._data.usage import Usage
from cyclops.core._models.reply_writer import OnEvent
from cyclops.toolkit import TextContent

_EVENTS: dict[str, Any] = {
    f"{block.lower()}_{step.lower()}": getattr(stream_events, f"{block}{step}Event")
    for block in ("Text", "Thinking", "ToolCall")
    for step in ("Start", "Delta", "End")
}
_ErrorName = Literal[
    "ProviderError",
    "AuthenticationError",
    "RateLimitError",
    "ContextOverflowError",
    "RefusalError",
    "ConfigurationError",
]


class Failure(BaseModel, defer_build=True):
    type: _ErrorName
    message: str
    fields: Json = {}

    @classmethod
    def of(cls, error: errors.ProviderError | errors.ConfigurationError) -> Self:
        kind: Any = next(c.__name__ for c in type(error).__mro__ if c.__module__ == errors.__name__)
        names = "status_code", "code", "param", "retryable", "retry_after"
        fields = {name: getattr(error, name) for name in names if getattr(error, name, None)}
        return cls(type=kind, message=str(error), fields=fields)

    def to_error(self) -> Exception:
        error: Exception = getattr(errors, self.type)(self.message, **self.fields)
        return error


class Outcome(BaseModel, defer_build=True, extra="forbid"):
    reply: AssistantMessage  # After a failure, the part that had arrived.
    error: Failure | None = None
    aborted_after_s: float | None = None
    usage: list[Usage] | None = None  # One for each attempt, unless it is just the reply's usage.
    # Each is a type, a block's index and, for a run of deltas, their texts.
    events: list[list[Any]] = []

    def to_json(self) -> Json:
        reply = self.reply.model_dump(mode="json", exclude_defaults=True, exclude={"timestamp"})
        blocks = zip(self.reply.content, reply.get("content", ()), strict=True)
        reply["content"] = [{"type": block.type, **fields} for block, fields in blocks]
        rest = self.model_dump(mode="json", exclude={"reply"}, exclude_defaults=True)
        return {"reply": reply} | rest

    @classmethod
    def from_json(cls, saved: Json) -> Self:
        outcome = cls.model_validate(saved)
        for kind, index, *deltas in outcome.events:
            is_known = (kind == "start" or kind in _EVENTS) and index in range(100_000)
            if not (is_known and all(isinstance(delta, str) for delta in deltas)):
                raise ValueError("it has an unknown event")
        return outcome

    async def play(self, on_event: OnEvent) -> AssistantMessage:
        """Replay the events. As in a live call, one message grows in place."""
        final, blocks = self.reply, list[Any]()
        partial = AssistantMessage(api=final.api, provider=final.provider, model=final.model)
        vars(partial)["content"] = blocks
        left = sum(max(len(event) - 2, 1) for event in self.events)

        def emit(event: stream_events.AssistantMessageEvent) -> Awaitable[bool | None]:
            nonlocal left
            left -= 1
            # A live message is ahead of its events, and what a listener saw in it may have caused
            # the abort.
            if not left and self.aborted_after_s is not None:
                blocks[:] = final.content
            return on_event(event)

        for kind, index, *deltas in self.events:
            if kind == "start":
                await emit(stream_events.StartEvent(partial))
                continue
            field, _, step = kind.partition("_")
            blocks += final.content[len(blocks) : index]  # A provider's own block has no events.
            while len(blocks) <= index:
                blocks.append(self._opened(field, index))
            if step == "start":
                await emit(_EVENTS[kind](index, partial))
            elif step == "end":
                if self._has_block(field, index):
                    blocks[index] = final.content[index]
                value = blocks[index] if field == "toolcall" else getattr(blocks[index], field, "")
                await emit(_EVENTS[kind](index, value, partial))
            for delta in deltas:
                if field in (growing := vars(blocks[index])):
                    # With its only reference in a local, CPython grows the string without a copy.
                    text, growing[field] = growing[field], ""
                    text += delta
                    growing[field] = text
                await emit(_EVENTS[kind](index, delta, partial))
        vars(partial).update(vars(final), timestamp=time.time_ns() // 1_000_000)
        return partial

    def _has_block(self, field: str, index: int) -> bool:
        content = self.reply.content
        return index < len(content) and content[index].type.lower() == field

    def _opened(self, field: str, index: int) -> TextContent | ThinkingContent | ToolCallContent:
        if field != "toolcall":
            return TextContent(text="") if field == "text" else ThinkingContent(thinking="")
        call = self.reply.content[index] if self._has_block(field, index) else None
        return ToolCallContent(id=getattr(call, "id", ""), name=getattr(call, "name", ""))


def note_event(noted: list[list[Any]], event: stream_events.AssistantMessageEvent) -> None:
    head = [event.type, getattr(event, "content_index", 0)]
    if (delta := getattr(event, "delta", None)) is None:
        noted.append(head)
    elif noted and noted[-1][:2] == head:
        noted[-1].append(delta)
    else:
        noted.append([*head, delta])
