"""What goes through Temporal. Running workflows hold these, so a field is only ever added."""

import dataclasses
import json
from dataclasses import dataclass, field
from typing import Any

from cyclops.memory._addons import Outcome, Request

MAX_PAYLOAD_BYTES = 1_500_000  # Temporal refuses a payload of 2 MB.
# A string is a denial's reason. A dict holds an `Approve` or an `Answer`, as JSON text.
SentDecision = bool | str | dict[str, str]


@dataclass
class SentRequest(Request):
    output_schema: dict[str, Any] | None = None  # Version 0.1 sent only this, with sorted keys.
    is_parked: bool = False  # The message, the schema and the data are in the database instead.

    @property
    def schema(self) -> dict[str, Any] | None:
        return super().schema or self.output_schema


@dataclass
class Step:
    """A run up to its end or next pause."""

    conversation: str
    request: SentRequest
    joining: list[SentRequest]
    decisions: dict[str, SentDecision]


@dataclass
class SentOutcome(Outcome):
    response_json: str | None = None  # In place of `response`, since Temporal sorts a dict's keys.


@dataclass
class Backlog:
    """All that a conversation's workflow knows. The first request is the run under way."""

    conversation: str
    requests: list[SentRequest] = field(default_factory=list)
    pending: list[dict[str, Any]] = field(default_factory=list)
    decisions: dict[str, SentDecision] = field(default_factory=dict)


def next_step(backlog: Backlog) -> Step:
    """Build the next step from as many decisions and messages as fit one payload."""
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


def size_of(payload: Any) -> int:
    return len(json.dumps(payload, default=dataclasses.asdict))
