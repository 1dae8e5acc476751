"""What a client is told of a failure: plain words and a way to go on. The cause goes to the log."""

from cyclops.core import (
    AuthenticationError,
    BudgetExceeded,
    ConfigurationError,
    ContextOverflowError,
    CyclopsError,
    GuardrailError,
    ProviderError,
    RateLimitError,
    RefusalError,
    SessionBusy,
    SessionConflict,
    StoreError,
)
from cyclops.toolkit._addons import log

UNEXPLAINED = "Something went wrong on our side. Try again."
# The first that fits is taken.
_PLAIN_WORDS: list[tuple[type[BaseException], int, str]] = [
    (SessionConflict, 409, "This conversation was changed or deleted elsewhere. Reload it."),
    (StoreError, 503, "Conversations cannot be read or saved just now. Try again in a moment."),
    (AuthenticationError, 502, "The assistant is not set up right. Tell whoever runs this site."),
    (RateLimitError, 502, "The assistant is busy. Wait a moment, and try again."),
    (ContextOverflowError, 400, "This conversation is too long. Start a new one."),
    (RefusalError, 400, "The assistant declined to answer. Try other words."),
    (ProviderError, 502, "The assistant could not answer. Try again."),
    (BudgetExceeded, 400, "The assistant has used up its budget for one answer. Try again."),
]


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Busy(Refusal):
    def __init__(self) -> None:
        super().__init__(
            409, "This conversation is still answering. Wait for it, steer it or stop it."
        )


def logged_refusal_for(error: BaseException) -> Refusal:
    """Like `refusal_for`, but it also logs the cause of a failure on the server's side."""
    refusal = refusal_for(error)
    is_logged = isinstance(error, CyclopsError) and (error.remedy or {}).get("name") == "log"
    if refusal.status >= 500 and not (isinstance(error, Refusal) or is_logged):
        log.error("A request to the server failed.", exc_info=error)
    return refusal


def refusal_for(error: BaseException) -> Refusal:
    """Only what is about the request itself is quoted: a guardrail's words, or bad input."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, SessionBusy):
        return Busy()
    for kind, status, words in _PLAIN_WORDS:
        if isinstance(error, kind):
            return Refusal(status, words)
    if isinstance(error, GuardrailError | ConfigurationError):
        return Refusal(400, str(error).removesuffix((error.remedy or {}).get("text", "")))
    return Refusal(500, UNEXPLAINED)


def explanation_of(failure: BaseException) -> str:
    """What to say of a run that failed. There, a `ConfigurationError` is not the user's fault."""
    return UNEXPLAINED if isinstance(failure, ConfigurationError) else str(refusal_for(failure))
