"""Calls that wait for a person, and the decisions that answer them.

An agent, the MCP server and `ToolContext.call_tool` all follow the rules in this file.
"""

import uuid
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import field_serializer

from cyclops.toolkit._data.record import Record, optional_field
from cyclops.toolkit._errors import ToolError


@dataclass(frozen=True)
class RequireApproval:
    """Why a call must wait for approval: `reason` is for people, and `code` for programs.

    `Approve(always=True)` covers the tool's later calls that wait with the same `code`, or with
    the same `reason` if there is no code. `covers` narrows that to the values that were shown,
    such as a recipient: a call with any other value is asked about again. With `covers=None`,
    every call is asked about.
    """

    reason: str
    code: str | None = None
    _: KW_ONLY
    covers: tuple[str, ...] | None = ()


class PendingApproval(Record):
    """A call that waits for an answer. `id` is single-use, and bound to these arguments.

    `reasons` has each cause of the wait. `reason` joins their words, and `code` is the first code
    among them. A call of the `kind` `"external"` takes an `Answer` in place of an approval.
    """

    id: str
    name: str
    arguments: dict[str, Any]
    reason: str
    tool_call_id: str
    kind: Literal["approval", "external"] = optional_field("approval")
    code: str | None = optional_field(None)
    reasons: tuple[RequireApproval, ...] = optional_field(())
    created_at: datetime | None = optional_field(None)
    """When the call began to wait. `None` if a release before 0.3 saved it."""

    @field_serializer("created_at", when_used="unless-none")
    def _as_text(self, created_at: datetime) -> str:
        """This keeps `model_dump()` fit for `json.dumps`."""
        return created_at.isoformat().replace("+00:00", "Z")

    @property
    def can_approve_always(self) -> bool:
        """Whether `Approve(always=True)` could cover a later call. If not, do not offer it."""
        return self.kind == "approval" and all(cause.covers is not None for cause in self.reasons)


@dataclass(frozen=True)
class Deny:
    """A refusal of a call, with a reason that the model reads."""

    reason: str = ""

    def __bool__(self) -> bool:
        return False


@dataclass(frozen=True)
class Approve:
    """An approval. `arguments` replace the model's, and `by` is saved with the result.

    `always` stops the asking for this tool in this conversation, for the reasons and destinations
    that were shown. Without the call's `can_approve_always`, it approves only this call.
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


class CallDenied(ToolError):
    """A person or a check has refused the call. `decision` may give the reason."""

    def __init__(self, tool_name: str, decision: object = False) -> None:
        super().__init__(tool_name, decision.reason if isinstance(decision, Deny) else "")

    def __str__(self) -> str:
        return f"[Tool '{self.args[0]}' was not approved] {self.args[1]}".strip()


def new_approval(
    name: str, arguments: dict[str, Any], reasons: Sequence[RequireApproval], tool_call_id: str
) -> PendingApproval:
    return PendingApproval(
        id=uuid.uuid4().hex[:16],
        name=name,
        arguments=arguments,
        tool_call_id=tool_call_id,
        created_at=datetime.now(UTC),
        **join_reasons(reasons),
    )


def join_reasons(reasons: Sequence[RequireApproval]) -> dict[str, Any]:
    """The fields of a `PendingApproval` that say why it waits."""
    return {
        "reason": "; ".join(cause.reason for cause in reasons),
        "code": next((cause.code for cause in reasons if cause.code), None),
        "reasons": tuple(reasons),
    }


def is_approval(decision: object) -> bool:
    return decision is True or isinstance(decision, Approve)


def is_denial(decision: object) -> bool:
    return decision is False or isinstance(decision, Deny)


def require_approved(pending: PendingApproval, answer: object) -> Approve:
    """Turn an approver's answer into an `Approve`. Raises unless it is a valid approval."""
    if not is_approval(answer):
        raise CallDenied(pending.name, answer)
    if problem := problem_with_decision(answer, pending.id):
        raise ToolError(problem)
    return answer if isinstance(answer, Approve) else Approve()


def problem_with_decision(decision: object, id: str, kind: str | None = None) -> str | None:
    """Why the decision cannot answer the pending call `id`. With no `kind`, either kind will do."""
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
