"""Calls that wait for a person, and the decisions that answer them."""

import sys
from typing import Any

from pydantic import TypeAdapter

from cyclops.toolkit import Answer, Approve, Deny, to_plain
from cyclops.toolkit._addons import Content, Decision, blocks_in, to_result

REASON_SEPARATOR = "; "
REASON_DETAIL = "in particular, "  # Opens a part of a reason that only adds to the one before it.


def denial_text(tool_name: str, decision: object = False) -> str:
    reason = decision.reason if isinstance(decision, Deny) else ""
    return f"[Tool '{tool_name}' was not approved] {reason}".strip()


def causes_in(reason: str) -> list[str]:
    """The separate causes for which a call is held."""
    return [part for part in reason.split(REASON_SEPARATOR) if not part.startswith(REASON_DETAIL)]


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
