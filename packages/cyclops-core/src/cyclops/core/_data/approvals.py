"""Calls that wait for a person, and the decisions that answer them."""

import sys
from collections.abc import Awaitable, Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from pydantic import TypeAdapter

from cyclops.toolkit._content import Content, blocks_in, to_plain, to_result
from cyclops.toolkit._record import Record, added_in

REASON_SEPARATOR = "; "
REASON_DETAIL = "in particular, "  # Opens a part of a reason that only adds to the one before it.


class PendingApproval(Record):
    """A call that waits for an answer. `id` is single-use, and bound to these arguments.

    A call of the `kind` `"external"` takes an `Answer` in place of an approval.
    """

    id: str
    name: str
    arguments: dict[str, Any]
    reason: str
    tool_call_id: str
    kind: Literal["approval", "external"] = added_in(2, default="approval")


@dataclass(frozen=True)
class Deny:
    """A refusal of a call, with a reason that the model reads."""

    reason: str = ""

    def __bool__(self) -> bool:
        return False


@dataclass(frozen=True)
class Approve:
    """An approval. `arguments` replace the model's, and `by` is saved with the result.

    `always` stops the asking for this tool in this conversation, for the reason that was shown.
    """

    arguments: dict[str, Any] | None = None
    _: KW_ONLY
    by: str | None = None
    always: bool = False


@dataclass(frozen=True)
class Answer:
    """The result of an external call: what a tool might have returned."""

    value: Any


Decision = bool | Deny | Approve | Answer
Approver = Callable[[PendingApproval], bool | Deny | Approve | Awaitable[bool | Deny | Approve]]


def is_approval(decision: object) -> bool:
    return decision is True or isinstance(decision, Approve)


def is_denial(decision: object) -> bool:
    return decision is False or isinstance(decision, Deny)


def denial_text(tool_name: str, decision: object = False) -> str:
    reason = decision.reason if isinstance(decision, Deny) else ""
    return f"[Tool '{tool_name}' was not approved] {reason}".strip()


def causes_in(reason: str) -> list[str]:
    """The separate causes for which a call is held."""
    return [part for part in reason.split(REASON_SEPARATOR) if not part.startswith(REASON_DETAIL)]


def misfit(decision: object, id: str, kind: str | None = None) -> str | None:
    """Why this cannot answer the pending call `id`. With no `kind`, either kind is assumed."""
    if not isinstance(decision, Decision):
        return (
            f"Answer {id} with True, False or Deny(reason), not {decision!r}. "
            "Approve(...) and Answer(value) work too."
        )
    if kind == "external" and is_approval(decision):
        return f"{id} is an external call. Give it Answer(value), or deny it."
    if kind == "approval" and isinstance(decision, Answer):
        return f"{id} waits for approval, not for an Answer. Give it True, Approve(...) or deny it."
    if isinstance(decision, Approve) and not (
        isinstance(decision.arguments, dict | None)
        and isinstance(decision.by, str | None)
        and isinstance(decision.always, bool)
    ):
        return f"For {id}, Approve takes a dict of arguments, text for by, and a bool for always."
    return None


def decision_to_json(decision: Decision) -> bool | str | dict[str, Any]:
    """A `Deny` is stored as its reason."""
    if isinstance(decision, Approve):
        return {"approve": to_plain(vars(decision))}
    if not isinstance(decision, Answer):
        return str(decision.reason) if isinstance(decision, Deny) else decision
    if blocks := blocks_in(decision.value):
        return {"blocks": [each.model_dump() for each in to_result(blocks, sys.maxsize).content]}
    return {"answer": to_plain(decision.value)}


def decision_from_json(saved: bool | str | dict[str, Any]) -> Decision:
    if not isinstance(saved, dict):
        return Deny(saved) if isinstance(saved, str) else saved
    if "blocks" in saved:
        return Answer(TypeAdapter(list[Content]).validate_python(saved["blocks"]))
    return Answer(saved["answer"]) if "answer" in saved else Approve(**saved["approve"])
