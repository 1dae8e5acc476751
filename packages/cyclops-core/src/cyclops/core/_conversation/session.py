"""Saving a conversation as a log of versioned JSON entries."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from pydantic import BaseModel

from cyclops.core._conversation.changes import Change, HistoryReplaced, change_from_json
from cyclops.core._conversation.conversation import Conversation
from cyclops.core._conversation.migrations import mark_denials
from cyclops.core._data.errors import ConfigurationError
from cyclops.core._data.messages import AgentMessage, ToolResultMessage
from cyclops.toolkit import CyclopsError, to_plain

FORMAT_VERSION = 3
_MADE_BY_THE_USER = ("queued", "checked", "refused", "cleared", "history", "appended", "reset")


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
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise CyclopsError(f"Entry {position} of the session is damaged: {error}") from error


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
    return exported


def require_savable(message: object) -> None:
    if not isinstance(message, AgentMessage):
        raise ConfigurationError(
            f"A session cannot save a {type(message).__name__}: it holds Cyclops messages only."
        )


class SessionWriter:
    """Keeps a conversation and its log in step."""

    def __init__(self, log: SessionLog, conversation: Conversation) -> None:
        if not (hasattr(log, "id") and hasattr(log, "read") and hasattr(log, "append")):
            raise ConfigurationError("session= takes a store's .session(id), or a SessionLog.")
        self.log, self._conversation = log, conversation
        self._position: int | None = None
        self._last = ""
        self._writing: asyncio.Task[None] | None = None
        self._release: Callable[[], Awaitable[None]] | None = None
        self._initial_messages = list(conversation.messages)
        conversation.unsaved = []

    @property
    def is_loaded(self) -> bool:
        return self._position is not None

    async def acquire(self) -> None:
        """Keep other writers out until `release`, if the log is exclusive."""
        if acquire := getattr(self.log, "acquire", None):
            self._release = await acquire()

    async def release(self) -> None:
        release, self._release = self._release, None
        if release is not None:
            await release()

    async def load(self) -> None:
        """Take the saved state, and lay over it what the user has changed since the last save."""
        await self._wait_for_write()
        entries = await self.log.read()
        loaded, ours = replay(entries), self._conversation
        loaded.unsaved = []
        if self._initial_messages and not entries:
            loaded.record(HistoryReplaced(self._initial_messages))
        with ours.lock:
            for change in ours.unsaved or ():
                if change.kind in _MADE_BY_THE_USER:
                    loaded.record(change)
            for id, queued in ours.queued.items():
                if id in ours.held_back:
                    loaded.enqueue(queued, True, ours.held_back[id])
            vars(ours).update(vars(loaded), lock=ours.lock)
        self._position, self._initial_messages = len(entries), []
        self._last = entries[-1] if entries else ""

    async def save(self) -> None:
        """Append every change so far. A cancelled caller leaves the write to finish."""
        await self._wait_for_write()
        if self._conversation.unsaved:
            self._writing = asyncio.create_task(self._write())
            # If nobody is left to hear of a failure, the changes stay unsaved for the next save.
            self._writing.add_done_callback(lambda task: task.cancelled() or task.exception())
            await asyncio.shield(self._writing)

    async def _wait_for_write(self) -> None:
        while self._writing and not self._writing.done():
            await asyncio.wait([self._writing])

    async def _write(self) -> None:
        unsaved = self._conversation.unsaved
        assert unsaved is not None and self._position is not None
        changes = list(unsaved)
        entry = entry_of(changes)
        await self.log.append(self._position, entry, self._last)
        self._position, self._last = self._position + 1, entry
        del unsaved[: len(changes)]


def _to_json(value: Any) -> Any:
    if isinstance(value, ToolResultMessage):
        return value.model_dump(exclude={"details"}) | {"details": to_plain(value.details)}
    return value.model_dump() if isinstance(value, BaseModel) else to_plain(value)


_encode = json.JSONEncoder(default=_to_json, separators=(",", ":")).encode
