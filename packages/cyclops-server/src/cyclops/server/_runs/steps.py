"""The steps of a run, which each protocol turns into its own events."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from cyclops.core import (
    AssistantMessage,
    Citation,
    PendingApproval,
    ToolCallContent,
    ToolResultMessage,
)
from cyclops.server._http.failures import UNEXPLAINED
from cyclops.server._runs import notes

_TOOL_FAILED = "The tool failed."


class Delta(NamedTuple):
    kind: Literal["text", "thinking"]
    reply_id: str
    text: str

    def is_continued_by(self, step: "Step") -> bool:
        return isinstance(step, Delta) and (step.kind, step.reply_id) == (self.kind, self.reply_id)


class Calls(NamedTuple):
    """Ends a reply, which may have no calls."""

    reply_id: str
    calls: list[ToolCallContent]
    citations: Sequence[Citation] = ()
    files: Sequence[Any] = ()  # That the model has made.


class Result(NamedTuple):
    call_id: str
    text: str
    is_error: bool
    id: str = ""  # Of its message.
    is_denied: bool = False
    is_json: bool | None = None
    edited_arguments: dict[str, Any] | None = None


class State(NamedTuple):
    """A tool has changed AG-UI's shared state."""

    state: Any


class End(NamedTuple):
    error: str | None = None
    was_stopped: bool = False
    decidable: Sequence[PendingApproval] = ()  # The pending calls that the owner may decide.
    awaiting_others: Sequence[PendingApproval] = ()
    reached_length_limit: bool = False


Step = Delta | Calls | Result | State | End


def saved_steps(messages: Sequence[Any], start: int) -> Iterator[Step]:
    """The saved answer that begins at `start`, up to the next prompt."""
    for position in range(start, len(messages)):
        message = messages[position]
        if notes.is_prompt(message):
            return
        if isinstance(message, ToolResultMessage):
            yield result_step(position, message)
        elif isinstance(message, AssistantMessage):
            id = notes.saved_id(position, message)
            if thinking := thinking_of(message):
                yield Delta("thinking", id, thinking)
            if message.text:
                yield Delta("text", id, message.text)
            yield calls_step(id, message)


def calls_step(reply_id: str, reply: AssistantMessage) -> Calls:
    return Calls(reply_id, shown_calls(reply), reply.citations, reply.files)


def shown_calls(reply: AssistantMessage) -> list[ToolCallContent]:
    """The calls of a reply that failed never run."""
    return [] if has_failed(reply) else reply.tool_calls


def result_step(position: int, result: ToolResultMessage) -> Result:
    return Result(
        call_id=result.tool_call_id,
        text=shown_text(result),
        is_error=result.is_error,
        id=notes.saved_id(position, result),
        is_denied=result.denied,
        is_json=result.is_json,
        edited_arguments=result.edited_arguments,
    )


def shown_text(message: Any) -> str:
    """A message's text for a browser. An exception other than `ToolError` may quote anything."""
    return _TOOL_FAILED if getattr(message, "is_unexpected", False) else message.text


def thinking_of(reply: AssistantMessage) -> str:
    blocks = [b.thinking for b in reply.content if b.type == "thinking" and not b.redacted]
    return "\n\n".join(filter(None, blocks))


def has_failed(message: object) -> bool:
    return isinstance(message, AssistantMessage) and message.stop_reason in ("error", "aborted")


def reached_length_limit(message: object) -> bool:
    return isinstance(message, AssistantMessage) and message.stop_reason == "length"


def failure_of(message: object, known: Mapping[str, Any]) -> str | None:
    """A reply's own `error_message` may quote any exception, so it is never shown."""
    if not isinstance(message, AssistantMessage) or not has_failed(message):
        return None
    noted: str | None = known.get(notes.FAILURE + str(message.timestamp))
    return noted or (UNEXPLAINED if message.stop_reason == "error" else None)


def was_cut_off(messages: Sequence[Any], pending: Sequence[PendingApproval]) -> bool:
    """Whether the last run has no end. If no run has the lease, its process has died."""
    if pending or not messages:
        return False
    last = messages[-1]
    return not isinstance(last, AssistantMessage) or bool(last.tool_calls and not has_failed(last))
