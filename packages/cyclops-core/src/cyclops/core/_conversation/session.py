"""Saving a conversation as a log of versioned JSON entries."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from pydantic import BaseModel

from cyclops.core._conversation.changes import Change, change_from_json
from cyclops.core._conversation.conversation import Conversation
from cyclops.core._conversation.migrations import mark_denials
from cyclops.core._data.errors import ConfigurationError, StoreError
from cyclops.core._data.messages import AgentMessage, ToolResultMessage
from cyclops.toolkit import CyclopsError, to_plain

FORMAT_VERSION = 3


class SessionLog(Protocol):
    """Where one conversation is saved: an append-only list of text entries. Pass it as `session=`.

    Its methods must work from any event loop, because sync calls run on loops of their own. It may
    also have `async acquire()`, a lease that keeps other runs out. That is called before each run,
    and returns an async function that releases the lease, or raises `SessionBusy`.
    """

    id: str

    async def read(self) -> Sequence[str]:
        """All entries, oldest first. A new session has none."""

    async def append(self, position: int, entry: str, after: str) -> None:
        """Store the entry durably as number `position`, counted from 0.

        Raise `SessionConflict` unless the log has exactly `position` entries, of which `after` is
        the last. That stops a writer which has missed another's entry.
        """


def entry_of(changes: Sequence[Change]) -> str:
    data = {
        "version": FORMAT_VERSION,
        "changes": [change.to_json() for change in changes],
    }
    return _encode(data)


def replay(entries: Sequence[str], into: Conversation | None = None) -> Conversation:
    conversation = into or Conversation()
    for position, entry in enumerate(entries):
        with _reading_entry(position):
            for change in _changes_of(entry):
                conversation.record(change)
    return conversation


def changes_in(entries: Sequence[str]) -> Iterator[Change]:
    for position, entry in enumerate(entries):
        with _reading_entry(position):
            changes = _changes_of(entry)
        yield from changes


def _changes_of(entry: str) -> list[Change]:
    data = json.loads(entry)
    if data["version"] > FORMAT_VERSION:
        raise CyclopsError("A newer Cyclops saved this session. Upgrade to open it.")
    for change in data["changes"] if data["version"] < 3 else ():
        mark_denials(change)
    return list(map(change_from_json, data["changes"]))


@contextmanager
def _reading_entry(position: int) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        problem = f"The session is damaged at entry {position}: {error}"
        raise StoreError(problem, retryable=False) from error


def notes_in(entries: Sequence[str]) -> dict[str, Any]:
    return replay(entries).notes


def export_session(entries: Sequence[str]) -> dict[str, Any]:
    conversation = replay(entries)
    state = {
        "version": max((json.loads(entry)["version"] for entry in entries), default=1),
        "messages": conversation.messages,
        "queued": [{"queue": q.queue, "message": q.message} for q in conversation.queued.values()],
        "pending_approvals": conversation.pending_approvals,
        "taint": sorted(conversation.taint),
        "usage": conversation.spent.usage,
    }
    if conversation.states:
        state["middleware_state"] = [
            {"agent": agent, "middleware": name, "state": values}
            for (agent, name), values in conversation.states.items()
        ]
    exported: dict[str, Any] = json.loads(json.dumps(state, default=_to_json))
    # The log also has what is not in the history, such as sub-agents' work and what was reset.
    return exported | {"entries": list(map(json.loads, entries))}


def require_savable(message: object) -> None:
    if not isinstance(message, AgentMessage):
        raise ConfigurationError(
            f"A session cannot save a {type(message).__name__}: it saves only Cyclops's messages."
        )


def _to_json(value: Any) -> Any:
    if isinstance(value, ToolResultMessage):
        return value.model_dump(exclude={"details"}) | {"details": to_plain(value.details)}
    return value.model_dump() if isinstance(value, BaseModel) else to_plain(value)


_encode = json.JSONEncoder(default=_to_json, separators=(",", ":")).encode
