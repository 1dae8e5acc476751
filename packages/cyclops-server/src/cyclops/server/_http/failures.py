"""What a client is told of a failure: its cause and remedy, but none of the server's secrets."""

from cyclops.core import (
    AuthenticationError,
    BudgetExceeded,
    ContextOverflowError,
    CyclopsError,
    ProviderError,
    RateLimitError,
    SessionBusy,
    SessionConflict,
)
from cyclops.memory import StoreError
from cyclops.toolkit._addons import log

UNEXPLAINED = "Something went wrong on the server. Try again; its log has the cause."
_REMEDIES = {
    AuthenticationError: "Ask whoever runs this server to check the model's key.",
    RateLimitError: "Wait a moment, and try again.",
    ContextOverflowError: "Start a new conversation, or fork this one at an earlier message.",
    ProviderError: "Try again.",
    BudgetExceeded: "Try again to continue with a new budget.",
}


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Busy(Refusal):
    def __init__(self) -> None:
        super().__init__(
            409, "This conversation is still answering. Wait for it, steer it or stop it."
        )


def as_refusal(error: BaseException) -> Refusal:
    refusal = _refusal_for(error)
    if refusal.status >= 500 and not isinstance(error, Refusal) and not _is_logged(error):
        log.error("A request to the server failed.", exc_info=error)
    return refusal


def explanation_of(error: BaseException) -> str:
    """For a run's failure, which the runner logs."""
    return str(_refusal_for(error))


def _refusal_for(error: BaseException) -> Refusal:
    """Only Cyclops's own errors are quoted, since only they are known to have no secret."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, SessionBusy):
        return Busy()
    if isinstance(error, SessionConflict):
        return Refusal(409, "This conversation was changed or deleted elsewhere. Reload it.")
    if isinstance(error, StoreError):
        return Refusal(503, "The server's database is not answering. Try again in a moment.")
    if isinstance(error, CyclopsError) and not _is_logged(error):
        remedy = next((text for kind, text in _REMEDIES.items() if isinstance(error, kind)), "")
        return Refusal(400, f"{error} {remedy}".strip())
    return Refusal(500, UNEXPLAINED)


def _is_logged(error: BaseException) -> bool:
    """Whether it stands for an exception that the runner has logged and withheld."""
    return isinstance(error, CyclopsError) and (error.remedy or {}).get("name") == "log"
