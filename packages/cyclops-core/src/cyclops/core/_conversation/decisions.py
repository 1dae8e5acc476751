"""The stored form of a decision on a pending call."""

import sys
from typing import Any

from pydantic import TypeAdapter

from cyclops.toolkit import Answer, Approve, Deny, to_plain
from cyclops.toolkit._addons import Content, Decision, blocks_in, to_result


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
