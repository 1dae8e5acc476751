"""What goes through Temporal. Running workflows hold these, so a field is only ever added."""

import dataclasses
import json
from dataclasses import dataclass, field
from typing import Any, Literal

MAX_PAYLOAD_BYTES = 1_500_000  # Temporal refuses a payload of 2 MB.
# A string is a denial's reason. A dict holds an `Approve` or an `Answer`, as JSON text.
SentDecision = bool | str | dict[str, str]


@dataclass
class Request:
    """A prompt, or a message that joins the run under way and else is a prompt itself."""

    id: str
    kind: Literal["prompt", "steering", "follow_up"]
    message: dict[str, Any]
    agent: str | None = None
    output_schema: dict[str, Any] | None = None
    aborted: bool = False
    output_schema_json: str | None = None  # The same as text, since Temporal sorts a dict's keys.
    is_parked: bool = False  # The message and the schema are in the database instead.


@dataclass
class Step:
    """A run up to its end or next pause."""

    conversation: str
    request: Request
    joining: list[Request]
    decisions: dict[str, SentDecision]


@dataclass
class Outcome:
    """A run's response, its error, or the approvals it waits on. `joined` are messages it took."""

    response: dict[str, Any] | None = None
    error: dict[str, Any] | None = None
    pending: list[dict[str, Any]] = field(default_factory=list)
    joined: list[str] = field(default_factory=list)
    response_json: str | None = None  # In place of `response`, since Temporal sorts a dict's keys.


@dataclass
class Backlog:
    """All that a conversation's workflow knows. The first request is the run under way."""

    conversation: str
    requests: list[Request] = field(default_factory=list)
    pending: list[dict[str, Any]] = field(default_factory=list)
    decisions: dict[str, SentDecision] = field(default_factory=dict)


def next_step(backlog: Backlog) -> Step:
    """As much as fits one payload. The decisions and messages that do not fit go in a later one."""
    request, *later_requests = backlog.requests
    step = Step(backlog.conversation, request, [], dict(backlog.decisions))
    if step.decisions and size_of(step) > MAX_PAYLOAD_BYTES:
        step.request = dataclasses.replace(request, message={})  # The paused run has saved it.
        while len(step.decisions) > 1 and size_of(step) > MAX_PAYLOAD_BYTES:
            step.decisions.popitem()
    room = MAX_PAYLOAD_BYTES - size_of(step)
    for later in later_requests:
        if later.kind != "prompt" and (room := room - size_of(later)) > 0:
            step.joining.append(later)
    return step


def as_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def size_of(payload: Any) -> int:
    return len(json.dumps(payload, default=dataclasses.asdict))
