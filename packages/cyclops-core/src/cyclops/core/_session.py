"""Saving a conversation as a log of versioned JSON entries. Not public: stores build on it."""

import asyncio
import json
from collections.abc import Sequence
from typing import Any, Protocol

from pydantic import BaseModel

from cyclops.core._approval import Deny, PendingApproval
from cyclops.core._chat import to_message
from cyclops.core._conversation import Conversation
from cyclops.core._errors import ConfigurationError
from cyclops.core._messages import AgentMessage, ToolResultMessage
from cyclops.core._usage import Spending
from cyclops.toolkit import CyclopsError
from cyclops.toolkit._content import to_plain

FORMAT_VERSION = 1
_MADE_BY_THE_USER = ("queued", "cleared", "history", "appended", "reset")


class SessionLog(Protocol):
    """An append-only list of entries, which a store keeps."""

    id: str

    async def read(self) -> Sequence[str]: ...

    async def append(self, position: int, entry: str, after: str) -> None:
        """Add the entry durably if `after` is the last of `position` entries, or else raise
        `SessionConflict`."""


def replay(entries: Sequence[str]) -> Conversation:
    conversation = Conversation()
    for position, entry in enumerate(entries):
        try:
            data = json.loads(entry)
            if data["version"] > FORMAT_VERSION:
                raise CyclopsError("A newer Cyclops saved this session. Upgrade to open it.")
            for change in data["changes"]:
                kind = change.pop("kind")
                conversation.apply(kind, {k: _decoded(k, v) for k, v in change.items()})
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise CyclopsError(f"Entry {position} of the session is damaged: {error}") from error
    return conversation


def export(entries: Sequence[str]) -> dict[str, Any]:
    conversation = replay(entries)
    state = {
        "version": FORMAT_VERSION,
        "messages": conversation.messages,
        "queued": [{"queue": q.queue, "message": q.message} for q in conversation.queued.values()],
        "pending_approvals": conversation.pending_approvals,
        "taint": sorted(conversation.taint),
        "usage": Spending.restored(conversation.spent).usage,
    }
    exported: dict[str, Any] = json.loads(json.dumps(state, default=_encoded))
    return exported


def require_savable(message: object) -> None:
    if not isinstance(message, AgentMessage):
        raise ConfigurationError(
            f"A session cannot save a {type(message).__name__}: it holds Cyclops messages only."
        )


class SessionWriter:
    """Keeps a conversation and its log in step."""

    def __init__(self, log: SessionLog, conversation: Conversation) -> None:
        if not (hasattr(log, "read") and hasattr(log, "append")):
            raise ConfigurationError("session= takes what a store's .session(id) returns.")
        self._log, self._conversation = log, conversation
        self._position: int | None = None
        self._last = ""
        self._writing: asyncio.Task[None] | None = None
        self._seed = list(conversation.messages)
        conversation.unsaved = []

    @property
    def is_loaded(self) -> bool:
        return self._position is not None

    async def load(self) -> None:
        """Take the saved state, and lay over it what the user has changed since the last save."""
        await self._let_write_end()
        entries = await self._log.read()
        loaded, ours = replay(entries), self._conversation
        loaded.unsaved = []
        if self._seed and not entries:
            loaded.change("history", messages=self._seed)
        with ours.lock:
            for kind, fields in ours.unsaved or ():
                if kind in _MADE_BY_THE_USER:
                    loaded.change(kind, **fields)
            vars(ours).update(vars(loaded), lock=ours.lock)
        self._position, self._seed = len(entries), []
        self._last = entries[-1] if entries else ""

    async def save(self) -> None:
        """Append every change so far. A cancelled caller leaves the write to finish."""
        await self._let_write_end()
        if self._conversation.unsaved:
            self._writing = asyncio.create_task(self._write())
            # If nobody is left to hear of a failure, the changes stay unsaved for the next save.
            self._writing.add_done_callback(lambda task: task.cancelled() or task.exception())
            await asyncio.shield(self._writing)

    async def _let_write_end(self) -> None:
        while self._writing and not self._writing.done():
            await asyncio.wait([self._writing])

    async def _write(self) -> None:
        unsaved = self._conversation.unsaved
        assert unsaved is not None and self._position is not None
        changes = [{"kind": kind, **fields} for kind, fields in list(unsaved)]
        entry = json.dumps(
            {"version": FORMAT_VERSION, "changes": changes}, default=_encoded, separators=(",", ":")
        )
        await self._log.append(self._position, entry, self._last)
        self._position, self._last = self._position + 1, entry
        del unsaved[: len(changes)]


def _encoded(value: Any) -> Any:
    if isinstance(value, Deny):
        return value.reason
    if isinstance(value, ToolResultMessage):
        return value.model_dump(exclude={"details"}) | {"details": to_plain(value.details)}
    return value.model_dump() if isinstance(value, BaseModel) else to_plain(value)


def _decoded(field: str, value: Any) -> Any:
    if field in ("message", "result"):
        return to_message(value)
    if field == "messages":
        return [to_message(each) for each in value]
    if field == "approval":
        return PendingApproval.model_validate(value)
    return Deny(value) if field == "decision" and isinstance(value, str) else value
