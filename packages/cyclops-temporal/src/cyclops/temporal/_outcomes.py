"""A run's outcome on its way through Temporal, which limits its size and sorts its keys."""

import dataclasses
import json
from typing import Any

from cyclops.core import AgentResponse, ApprovalRequired, PendingApproval
from cyclops.memory._addons import Outcome, as_text, error_from, error_outcome, response_from
from cyclops.temporal._payloads import MAX_PAYLOAD_BYTES, SentOutcome, size_of
from cyclops.toolkit import CyclopsError, FileContent

_OMITTED_NOTE = "[Too large to send. It is in the saved conversation.]"


def fitted(outcome: Outcome) -> Outcome:
    """Replaces the largest tool calls and files by a note until the response fits a payload."""
    if size_of(outcome.pending) >= MAX_PAYLOAD_BYTES:
        return _too_large_outcome("call that needs approval")
    if (data := outcome.response) is None:
        return outcome
    excess = size_of(data) - MAX_PAYLOAD_BYTES
    if excess <= 0:
        return outcome
    for part in sorted([*data["tool_calls"], *data["files"]], key=size_of, reverse=True):
        excess -= size_of(part)
        if "arguments" in part:
            part.update(arguments={}, result=_OMITTED_NOTE)
        else:
            part.clear()
            note = FileContent(_OMITTED_NOTE.encode(), "text/plain", "omitted.txt")
            part.update(note.model_dump(mode="json"))
        excess += size_of(part)
        if excess <= 0:
            return outcome
    return _too_large_outcome("answer")


def to_sent_outcome(outcome: Outcome) -> SentOutcome:
    """The outcome with its data as JSON text, unless the added escapes make it too large."""
    plain = SentOutcome(**vars(outcome))
    ordered = dataclasses.replace(
        plain,
        response=None,
        response_json=None if outcome.response is None else as_text(outcome.response),
        pending=[call | {"arguments": as_text(call["arguments"])} for call in outcome.pending],
    )
    return ordered if size_of(ordered) <= MAX_PAYLOAD_BYTES else plain


def approval_from(call: dict[str, Any]) -> PendingApproval:
    if isinstance(call["arguments"], str):
        call = call | {"arguments": json.loads(call["arguments"])}
    return PendingApproval.model_validate(call)


def response_in(outcome: SentOutcome, response_model: Any) -> AgentResponse[Any]:
    """The outcome's response. Raises the error that a local run would have raised."""
    if outcome.pending:
        raise ApprovalRequired([approval_from(call) for call in outcome.pending])
    if outcome.error:
        raise error_from(outcome.error)
    data = outcome.response if outcome.response_json is None else json.loads(outcome.response_json)
    return response_from(data, response_model)


def _too_large_outcome(what: str) -> Outcome:
    return error_outcome(
        CyclopsError(f"The {what} is over 1.5 MB. It is in the saved conversation.")
    )
