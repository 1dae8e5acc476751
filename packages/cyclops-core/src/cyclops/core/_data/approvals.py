"""Asking a person before a tool runs."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from cyclops.toolkit._record import Record


class PendingApproval(Record):
    """A call that waits for an answer. `id` is single-use, and bound to these arguments."""

    id: str
    name: str
    arguments: dict[str, Any]
    reason: str
    tool_call_id: str


@dataclass(frozen=True)
class Deny:
    """A refusal of a call, with a reason that the model reads."""

    reason: str = ""

    def __bool__(self) -> bool:
        return False


Decision = bool | Deny
Approver = Callable[[PendingApproval], Decision | Awaitable[Decision]]


def denial_text(tool_name: str, decision: object = False) -> str:
    reason = decision.reason if isinstance(decision, Deny) else ""
    return f"[Tool '{tool_name}' was not approved] {reason}".strip()
