"""Which later calls an `Approve(always=True)` covers."""

import json
import re
from collections.abc import Iterator
from typing import Any

from cyclops.core._data.messages import AssistantMessage, Json, ToolCallContent, ToolResultMessage
from cyclops.core._loop.run import Run
from cyclops.toolkit import BaseTool, Destinations, PendingApproval

_IBAN = r"[A-Z]{2}\d\d[A-Z\d]{10,30}"
_ASKED_BY_PREDICATE = {"requires_approval", "taint"}


def has_standing_approval(run: Run, tool: BaseTool, pending: PendingApproval) -> bool:
    """Whether the call waits only for reasons that were shown, and goes only where those did."""
    journal = run.conversation.journal
    standing = [approval for approval in journal.standing if approval.shown.name == pending.name]
    if not standing or _was_denied(run, pending):
        return False
    if journal.covers_reasons_of(pending):
        shown = set[str]().union(*(_destinations(tool, given.arguments) for given in standing))
        return _destinations(tool, pending.arguments) <= shown
    # Earlier releases offered `always` even where a predicate asked. Such a stored approval covers
    # only the exact call that was shown.
    codes = {reason.code for reason in pending.reasons}
    return any(
        given.arguments == pending.arguments
        and given.shown.can_approve_always
        and not pending.can_approve_always
        and codes <= _ASKED_BY_PREDICATE & {reason.code for reason in given.shown.reasons}
        for given in standing
    )


def _destinations(tool: BaseTool, arguments: Json) -> set[str]:
    """What `Destinations` names, and every mail address, URL and IBAN in any argument."""
    if getattr(tool, "_as_patch", None):  # An address in a file's text is no destination.
        return set()
    names = tool.sensitive.names if isinstance(tool.sensitive, Destinations) else ()
    words = (word for text in _texts(arguments) for word in re.findall(r"[^\s,;<>]+", text))
    return {
        *(text for name in names for text in _texts(arguments.get(name))),
        *(word.rstrip(".") for word in words if _is_address(word)),
    }


def _is_address(word: str) -> bool:
    is_mail_address = "." in word[1:].partition("@")[2]
    return is_mail_address or "://" in word or bool(re.fullmatch(_IBAN, word))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(item)
    elif value not in (None, ""):
        yield value if isinstance(value, str) else json.dumps(value)


def _was_denied(run: Run, pending: PendingApproval) -> bool:
    """Whether this very call was denied earlier in the conversation."""
    calls: dict[str, ToolCallContent] = {}
    denied = []
    for message in run.messages:
        if isinstance(message, AssistantMessage):
            calls |= {call.id: call for call in message.tool_calls if call.name == pending.name}
        elif isinstance(message, ToolResultMessage) and message.denied:
            denied += (
                [calls[message.tool_call_id].arguments] if message.tool_call_id in calls else []
            )
    written = calls.get(pending.tool_call_id)
    return pending.arguments in denied or (written is not None and written.arguments in denied)
