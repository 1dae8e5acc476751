"""What the server records in a conversation's log, beside its messages. These keys are stored."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from cyclops.core import UserMessage

PROMPT = "served.prompt:"  # By the client's id: its `digest`, `timestamp` and `at`, or `refused`.
REGENERATED = "served.regenerated:"  # By the request's id.
FAILURE = "served.failure:"  # By a failed reply's timestamp: what a client may be told.
TOOLS = "served.tools"  # The browser's tools, which a resume from the inbox needs too.
# `at` is how many messages the history had then.


def is_prompt(message: object) -> bool:
    return isinstance(message, UserMessage) and not message.synthetic


def prompt_note(id: str, digest: str, message: UserMessage, at: int) -> dict[str, Any]:
    return {PROMPT + id: {"digest": digest, "timestamp": message.timestamp, "at": at}}


def saved_id(position: int, message: Any) -> str:
    """The id under which clients get a saved message."""
    return f"saved-{position}-{message.timestamp}"


def position_of(id: str, messages: Sequence[Any], notes: Mapping[str, Any]) -> int | None:
    """Where the prompt with a client's id, or a `saved_id`, stands in the history."""
    if (note := notes.get(PROMPT + id)) and "at" in note:
        later = [n for n in range(note["at"], len(messages)) if is_prompt(messages[n])]
        same = [n for n in later if messages[n].timestamp == note["timestamp"]]
        return next(iter(same or later), None)  # A guardrail's replacement has another timestamp.
    if (saved := re.fullmatch(r"saved-(\d{1,9})-\d+", id)) and (n := int(saved[1])) < len(messages):
        return n if is_prompt(messages[n]) and saved_id(n, messages[n]) == id else None
    return None
