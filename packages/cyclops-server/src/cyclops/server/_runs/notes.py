"""What the server records in a conversation's log, beside its messages. These keys are stored."""

import bisect
from collections.abc import Mapping, Sequence
from typing import Any

from cyclops.core import UserMessage

# By the client's id for a prompt: `refused`, or else its `digest`, its `timestamp` and `at`, which
# is how many messages the history had when it came.
PROMPT = "served.prompt:"
REGENERATED = "served.regenerated:"  # By the request's id.
FAILURE = "served.failure:"  # By a failed reply's timestamp: what a client may be told.
TOOLS = "served.tools"  # The browser's tools, which a resume from the inbox needs too.
STATE = "served.state"  # What a tool gave `set_state`: its `state`, and for which `request`.
MODEL_CALL = "served.model_call"  # The latest. The timeline reads all of them from the log.


def is_prompt(message: object) -> bool:
    return isinstance(message, UserMessage) and not message.synthetic


def prompt_note(
    id: str, digest: str, message: UserMessage, at: int, **more: bool
) -> dict[str, Any]:
    return {PROMPT + id: {"digest": digest, "timestamp": message.timestamp, "at": at, **more}}


def saved_id(position: int, message: Any) -> str:
    """The id under which clients get a saved message."""
    return f"saved-{position}-{message.timestamp}"


def prompt_positions(messages: Sequence[Any], notes: Mapping[str, Any]) -> dict[str, int]:
    """Where each prompt stands in the history, by its `saved_id` and by a client's id for it."""
    prompts = [position for position, message in enumerate(messages) if is_prompt(message)]
    positions = {saved_id(position, messages[position]): position for position in prompts}
    by_time: dict[int, list[int]] = {}
    for position in prompts:
        by_time.setdefault(messages[position].timestamp, []).append(position)
    for key, note in notes.items():
        if key.startswith(PROMPT) and "at" in note:
            same = [at for at in by_time.get(note["timestamp"], ()) if at >= note["at"]]
            # A guardrail's replacement has another timestamp. A queued message has no place yet.
            first = bisect.bisect_left(prompts, note["at"])
            if later := same or ([] if note.get("is_queued") else prompts[first : first + 1]):
                positions[key.removeprefix(PROMPT)] = later[0]
    return positions


def prompt_ids(messages: Sequence[Any], notes: Mapping[str, Any]) -> dict[int, str]:
    """By position: the id under which a client has sent each prompt, or else its `saved_id`."""
    return {position: id for id, position in prompt_positions(messages, notes).items()}
