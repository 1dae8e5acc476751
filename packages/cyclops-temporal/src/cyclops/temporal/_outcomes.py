"""A run's outcome on its way through Temporal, which limits its size and sorts its keys."""

import dataclasses
import json
from typing import Any

from cyclops.core import AgentResponse, ApprovalRequired, PendingApproval
from cyclops.memory._addons import Outcome, as_text, error_from, error_outcome, response_from
from cyclops.temporal._payloads import MAX_PAYLOAD_BYTES, SentOutcome, size_of
from cyclops.toolkit import CyclopsError

_OMITTED_RESULT = "[Too large to send. It is in the saved conversation.]"


def fitted(outcome: Outcome) -> Outcome:
    """Omits the largest tool calls' arguments and results until the response fits a payload."""
    if size_of(outcome.pending) >= MAX_PAYLOAD_BYTES:
        return _too_large_outcome("call that needs approval")
    if (data := outcome.response) is None:
        return outcome
    excess = size_of(data) - MAX_PAYLOAD_BYTES
    for call in sorted(data["tool_calls"], key=size_of, reverse=True) if excess > 0 else ():
        if excess > 0:
            excess -= size_of(call)
            call.update(arguments={}, result=_OMITTED_RESULT)
            excess += size_of(call)
    return _too_large_outcome("answer") if excess > 0 else outcome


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
    """Raises what a run on this machine would have raised."""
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
