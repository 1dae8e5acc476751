"""Reading entries of versions 1 and 2, which kept reasons and denials only as English text."""

import re
from typing import Any

from cyclops.toolkit import PendingApproval, RequireApproval
from cyclops.toolkit._addons import join_reasons

_CLOSING_REASONS = (  # The stored text ends with these, in the reverse of this order.
    RequireApproval(
        "an identical call was made before the conversation was edited or regenerated",
        "repeats_undone_call",
        covers=None,
    ),
    RequireApproval(
        "an identical call was cut off, and may already have taken effect",
        "repeats_interrupted_call",
        covers=None,
    ),
    RequireApproval("the tool requires approval", "requires_approval"),
)
_TAINT_REASON = (
    r"(?s)it is sensitive, and the model has read untrusted text from (.*?)"
    r'(; in particular, (it names no destination|"[^;]*" did not come from the user))?'
)


def with_reasons(approval: PendingApproval, taint: frozenset[str]) -> PendingApproval:
    """Parse `reason` into `reasons`. `taint` resolves a source whose name has a comma in it."""
    text, reasons = approval.reason, list[RequireApproval]()
    for known in _CLOSING_REASONS:
        if text.endswith(known.reason):
            reasons.insert(0, known)
            text = text.removesuffix(known.reason).removesuffix("; ")
    if found := re.fullmatch(_TAINT_REASON, text):
        sources = sorted(taint) if found[1] == ", ".join(sorted(taint)) else found[1].split(", ")
        reasons.insert(0, RequireApproval(text, "taint", covers=tuple(sources)))
    elif text:
        reasons.insert(0, RequireApproval(text))
    return approval.model_copy(update=join_reasons(reasons))


def mark_denials(change: dict[str, Any]) -> None:
    """Set `denied` on the results in a change that were stored as a denial."""
    if "change" in change:
        mark_denials(change["change"])
    for message in (change.get("message"), change.get("result"), *change.get("messages", ())):
        blocks = message["content"] if message and message.get("is_error") else ()
        if (
            message
            and blocks
            and re.match(r"\[Tool '.*' was not approved]", blocks[0].get("text", ""))
        ):
            message["denied"] = True
