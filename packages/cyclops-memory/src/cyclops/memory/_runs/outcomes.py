"""A run's response or error, to and from the `Outcome` that is stored."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError

from cyclops import core
from cyclops.core import AgentResponse, ConfigurationError, OutputError, ProviderError, StoreError
from cyclops.toolkit import CyclopsError
from cyclops.toolkit._addons import describe_error, log

_MAX_ERROR_CHARS = 10_000
_MAX_PROBLEMS = 10
_MAX_PROBLEM_CHARS = 1_000


@dataclass
class Outcome:
    """A run's response, error or pending approvals. `joined` has the ids of messages it took."""

    response: dict[str, Any] | None = None
    error: dict[str, Any] | None = None
    pending: list[dict[str, Any]] = field(default_factory=list)
    joined: list[str] = field(default_factory=list)


def error_outcome(error: BaseException, session_id: str = "") -> Outcome:
    """Describe an error. A foreign error's text may contain a key, so it goes only to the log."""
    if not isinstance(error, CyclopsError):
        log.error("A run of %s failed", session_id, exc_info=error)
        failure = CyclopsError(f"The run failed with {type(error).__name__}.")
        error = failure.with_remedy("log", " See the worker's log.")
    kind = next(base for base in type(error).__mro__ if base.__name__ in core.__all__)
    fields = ("status_code", "code", "param", "retryable", "retry_after")
    described: dict[str, Any] = {
        "type": kind.__name__,
        "message": describe_error(error)[:_MAX_ERROR_CHARS],
        "fields": {name: getattr(error, name) for name in fields if hasattr(error, name)},
    }
    if error.remedy:
        described["remedy"] = error.remedy
    if isinstance(error, OutputError):
        described["problems"] = [
            [problem["type"], problem["loc"], problem["msg"][:_MAX_PROBLEM_CHARS]]
            for problem in error.errors()[:_MAX_PROBLEMS]
        ]
    return Outcome(error=described)


def error_from(described: dict[str, Any]) -> Exception:
    """The error that `error_outcome` described."""
    kind = getattr(core, described["type"], CyclopsError)
    if kind is OutputError:
        return _output_error_from(described)
    if kind is core.IncompleteAnswer:  # A tool or a middleware let it through from another agent.
        kind = CyclopsError
    fields = described["fields"] if issubclass(kind, ProviderError | StoreError) else {}
    error: CyclopsError = kind(described["message"], **fields)
    error.remedy = described.get("remedy")
    return error


def _output_error_from(described: dict[str, Any]) -> OutputError:
    # An outcome that an earlier release stored has only the message.
    problems = described.get("problems") or [["invalid", [], described["message"]]]
    details = [
        InitErrorDetails(type=PydanticCustomError(kind, text), loc=tuple(place), input=None)
        for kind, place, text in problems
    ]
    return OutputError.from_exception_data("the model's reply", details, hide_input=True)


def response_from(data: Any, response_model: Any) -> AgentResponse[Any]:
    response = AgentResponse[Any].model_validate(data)
    if response_model is not None:
        as_json = TypeAdapter[Any](Any).dump_json(response.output)
        try:
            response.output = TypeAdapter[Any](response_model).validate_json(as_json)
        except ValidationError as mismatch:
            if response.output is None:
                raise ConfigurationError(
                    "This run has no structured output. Give response_model to submit() too."
                ) from None
            raise OutputError._of(mismatch) from None
    return response
