"""The errors of a run. They are the same on every transport."""

import re
from collections.abc import Sequence
from typing import Self

from pydantic import ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError

from cyclops.toolkit import CyclopsError, PendingApproval, redact
from cyclops.toolkit._addons import describe_problems


class ConfigurationError(CyclopsError, ValueError):
    """A setting or an argument cannot work. The message says how to change it."""


class AgentStateError(CyclopsError, RuntimeError):
    """The agent cannot do this now: it is busy, paused, or has nothing to continue."""


class ProviderError(CyclopsError):
    """A model call failed. `retryable` says whether the same call may work later."""

    was_streamed = False
    """Whether listeners already have some of the reply's text, so that it cannot be retried."""

    def __init__(
        self,
        message: str,
        *,
        status_code: int | None = None,
        code: str | None = None,
        param: str | None = None,
        retryable: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status_code, self.code, self.param = status_code, code, param
        self.retryable, self.retry_after = retryable, retry_after

    def without_secrets(self, *secrets: str | None) -> Self:
        """Mask these values, and any password in a URL, in case the server has echoed them."""
        # Values under six characters are placeholders, and would match ordinary words.
        values = [secret for secret in secrets if secret and len(secret.strip()) >= 6]
        # A header's value may be "Bearer KEY", of which a server echoes only the key.
        after_scheme = [value.split()[-1] for value in values]
        marks = {value: "[key]" for value in (*values, *after_scheme) if len(value) >= 6}
        self.code = self.code and redact(self.code, marks)
        self.param = self.param and redact(self.param, marks)
        self.args = (re.sub(r"//[^/\s@]+@", "//", redact(str(self), marks)),)
        self.__context__ = self.__cause__ = None
        return self


class AuthenticationError(ProviderError):
    """The key is missing or was refused."""


class RateLimitError(ProviderError):
    """A rate limit or quota was reached. `retry_after` is the wait in seconds, if one was given."""


class ContextOverflowError(ProviderError):
    """The conversation does not fit the model's context window."""


class RefusalError(ProviderError):
    """The model declined to answer, or the provider's content filter ended its answer."""


class OutputError(CyclopsError, ValidationError):
    """No reply matched `response_model`. It is also pydantic's error for the last reply."""

    @staticmethod
    def correction_for(error: ValidationError) -> str:
        """What to tell the model about a reply that gave this error."""
        problem = f"That reply does not match the schema: {describe_problems(error)}."
        return f"{problem} Answer again, with only the JSON."

    @classmethod
    def without_input(cls, error: ValidationError) -> "OutputError":
        """Make an error that lists the same problems, but quotes nothing of the reply."""
        return cls._of(error, quotes=False)

    @classmethod
    def _of(cls, error: ValidationError, quotes: bool = True) -> "OutputError":
        details = [
            InitErrorDetails(
                type=PydanticCustomError(problem["type"], problem["msg"]),
                loc=problem["loc"],
                input=problem["input"] if quotes else "[withheld]",
            )
            for problem in error.errors()
        ]
        return cls.from_exception_data(f"the model's reply as {error.title}", details)


class GuardrailError(CyclopsError):
    """Raise it in a guardrail, a hook or a middleware to end the run. The caller gets it."""


class ModelRetry(CyclopsError):
    """Raise it in an output guardrail to send the answer back. The model reads its text."""


class BudgetExceeded(CyclopsError):
    """The run used up its `Budget`. `agent.state.usage` has what it spent."""


class ReplayMismatch(CyclopsError):
    """A request is not among those of the `Recording`. No model was called."""


class StoreError(CyclopsError):
    """The database cannot be opened, read or written. `retryable` is false if it is damaged."""

    def __init__(self, message: str, *, retryable: bool = True) -> None:
        super().__init__(message)
        self.retryable = retryable


class SessionConflict(CyclopsError):
    """Another agent has written to this session since this one read it."""


class SessionBusy(SessionConflict):
    """A live run has the lease on this session. Nothing was saved: try again when it has ended."""


class ApprovalRequired(CyclopsError):
    """The run is paused until `calls` are answered through `Agent.resume`."""

    def __init__(self, calls: Sequence[PendingApproval]) -> None:
        super().__init__(calls)
        self.calls = list(calls)

    def __str__(self) -> str:
        waiting = ", ".join(f"{call.name} (id {call.id})" for call in self.calls)
        if any(call.kind == "external" for call in self.calls):
            return f"Waiting for {waiting}. Answer with agent.resume({{id: Answer(value)}})."
        text = f"Waiting for approval of {waiting}. Answer with agent.resume({{id: True}})."
        if any(reason.code == "taint" for call in self.calls for reason in call.reasons):
            text += (
                " The model has read untrusted content, which may have told it to make a sensitive"
                " call. To decide such calls as they come, set approver=. To let calls to trusted"
                ' recipients through, give the tool sensitive=Destinations("to"). To turn this'
                ' guard off, set taint_policy="track".'
            )
        return text
