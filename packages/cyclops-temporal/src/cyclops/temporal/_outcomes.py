"""A run's response or error, to and from its `Outcome`."""

import dataclasses
import json
from typing import Any

from pydantic import TypeAdapter, ValidationError
from temporalio import activity

from cyclops import core
from cyclops.core import (
    AgentResponse,
    ApprovalRequired,
    OutputError,
    PendingApproval,
    ProviderError,
    StoreError,
)
from cyclops.temporal._payloads import MAX_PAYLOAD_BYTES, Outcome, as_text, size_of
from cyclops.toolkit import CyclopsError
from cyclops.toolkit._addons import describe_error, log

_OMITTED_RESULT = "[Too large to send. It is in the saved conversation.]"
_MAX_ERROR_CHARS = 10_000


def response_outcome(response: AgentResponse[Any]) -> Outcome:
    """Omits the largest tool calls' arguments and results until the response fits a payload."""
    data = response.model_dump(mode="json")
    excess = size_of(data) - MAX_PAYLOAD_BYTES
    for call in sorted(data["tool_calls"], key=size_of, reverse=True) if excess > 0 else ():
        if excess > 0:
            excess -= size_of(call)
            call.update(arguments={}, result=_OMITTED_RESULT)
            excess += size_of(call)
    return _too_large_outcome("answer") if excess > 0 else Outcome(response=data)


def paused_outcome(calls: list[PendingApproval]) -> Outcome:
    pending = [call.model_dump(mode="json") for call in calls]
    fits = size_of(pending) < MAX_PAYLOAD_BYTES
    return Outcome(pending=pending) if fits else _too_large_outcome("call that needs approval")


def error_outcome(error: BaseException) -> Outcome:
    """Only our own messages are known to hold no key, so any other stays in the worker's log."""
    if not isinstance(error, CyclopsError):
        log.error("A run of %s failed", activity.info().workflow_id, exc_info=error)
        error = CyclopsError(f"The run failed with {type(error).__name__}. See the worker's log.")
    kind = next(each for each in type(error).__mro__ if each.__name__ in core.__all__)
    fields = ("status_code", "code", "param", "retryable", "retry_after")
    described = {
        "type": kind.__name__,
        "message": describe_error(error)[:_MAX_ERROR_CHARS],
        "fields": {name: getattr(error, name) for name in fields if hasattr(error, name)},
    }
    if error.remedy:
        described["remedy"] = error.remedy
    return Outcome(error=described)


def with_key_order(outcome: Outcome) -> Outcome:
    """The outcome with its data as JSON text, unless the added escapes make it too large."""
    ordered = dataclasses.replace(
        outcome,
        response=None,
        response_json=None if outcome.response is None else as_text(outcome.response),
        pending=[call | {"arguments": as_text(call["arguments"])} for call in outcome.pending],
    )
    return ordered if size_of(ordered) <= MAX_PAYLOAD_BYTES else outcome


def approval_from(call: dict[str, Any]) -> PendingApproval:
    if isinstance(call["arguments"], str):
        call = call | {"arguments": json.loads(call["arguments"])}
    return PendingApproval.model_validate(call)


def error_from(described: dict[str, Any]) -> Exception:
    """The error that `error_outcome` described."""
    kind = getattr(core, described["type"], CyclopsError)
    if kind is OutputError:
        return OutputError.from_exception_data(described["message"], [])
    fields = described["fields"] if issubclass(kind, ProviderError | StoreError) else {}
    error: CyclopsError = kind(described["message"], **fields)
    error.remedy = described.get("remedy")
    return error


def response_from(outcome: Outcome, response_model: Any) -> AgentResponse[Any]:
    """Raises what a run on this machine would have raised."""
    if outcome.pending:
        raise ApprovalRequired([approval_from(call) for call in outcome.pending])
    if outcome.error:
        raise error_from(outcome.error)
    data = outcome.response if outcome.response_json is None else json.loads(outcome.response_json)
    response = AgentResponse[Any].model_validate(data)
    if response_model is not None:
        as_json = TypeAdapter[Any](Any).dump_json(response.output)
        try:
            response.output = TypeAdapter[Any](response_model).validate_json(as_json)
        except ValidationError as mismatch:
            if response.output is None:
                raise core.ConfigurationError(
                    "This run has no structured output. Give response_model to submit() too."
                ) from None
            raise OutputError._of(mismatch) from None
    return response


def _too_large_outcome(what: str) -> Outcome:
    return error_outcome(
        CyclopsError(f"The {what} is over 1.5 MB. It is in the saved conversation.")
    )
