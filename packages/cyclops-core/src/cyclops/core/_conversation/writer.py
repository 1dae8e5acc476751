"""Keeping a conversation and its session log in step."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from typing import Any

from cyclops.core._conversation.changes import HistoryReplaced
from cyclops.core._conversation.conversation import Conversation
from cyclops.core._conversation.session import SessionLog, entry_of, replay
from cyclops.core._data.errors import ConfigurationError, SessionBusy, SessionConflict
from cyclops.toolkit import CancellationToken, maybe_await, run_in_thread
from cyclops.toolkit._addons import LoopThread, PerProcess, ThreadSafeLock

_MADE_BY_THE_USER = ("queued", "checked", "refused", "cleared", "history", "appended", "reset")
_LAST_WRITE_WAIT_S = 3  # A store that is down must not hold up a shutdown.
_REPLAYED_ON_A_THREAD_FROM = 50_000  # Characters. A longer replay would stall other runs.

# An idle agent reads and writes on this loop, because a sync call that used the caller's loop could
# block the work that it waits for.
idle_loop = PerProcess(LoopThread)


class SessionWriter:
    def __init__(self, log: SessionLog, conversation: Conversation) -> None:
        if not (hasattr(log, "id") and hasattr(log, "read") and hasattr(log, "append")):
            raise ConfigurationError("session= takes a store's .session(id), or a SessionLog.")
        self.log: Any = log  # Its methods may be sync.
        self._conversation = conversation
        self.idle_work = ThreadSafeLock()  # A run that starts waits for it.
        self._position: int | None = None
        self._last = ""
        self._io = ThreadSafeLock()
        self._changes_written = 0
        self._lease: Any = None
        self._release: Callable[[], Any] | None = None
        self._initial_messages = list(conversation.messages)
        conversation.unsaved = []

    @property
    def is_loaded(self) -> bool:
        return self._position is not None

    async def begin_run(self, token: CancellationToken) -> None:
        """Keep other writers out until `end_run`, if the log has leases."""
        async with self.idle_work:
            # The built-in stores take a lease with the run's first entry, which saves two writes.
            if lease_for_run := getattr(self.log, "_lease_for_run", None):
                self._lease = lease_for_run(token)
                self._release = self._lease and self._lease.release
            elif acquire := getattr(self.log, "acquire", None):
                self._release = await maybe_await(acquire())

    def expect_last_entry(self) -> None:
        if self._lease is not None:
            self._lease.is_ending = True

    async def end_run(self) -> None:
        try:
            # A cancelled run may have left a write, which would make the next agent's read stale.
            if self._io.is_locked:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._io.wait_for_release(), _LAST_WRITE_WAIT_S)
        finally:
            release, self._release, self._lease = self._release, None, None
            if release is not None:
                await maybe_await(release())

    async def load(self) -> None:
        """Read the saved state, and then apply the user's unsaved changes to it."""
        async with self._io:
            entries, ours = await maybe_await(self.log.read()), self._conversation
            if entries is None:
                problem = "returned None. For a new session, return an empty list."
                raise ConfigurationError(f"{type(self.log).__name__}.read {problem}")
            is_long = sum(map(len, entries)) >= _REPLAYED_ON_A_THREAD_FROM
            loaded = await run_in_thread(lambda: replay(entries)) if is_long else replay(entries)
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

    async def load_once(self) -> None:
        if not self.is_loaded:
            async with self.idle_work:
                if not self.is_loaded:
                    await self.load()

    async def save(self) -> None:
        """Append every change so far. A cancelled caller leaves the write to finish."""
        needed = self._changes_written + len(self._conversation.unsaved or ())
        while self._changes_written < needed and self._conversation.unsaved:
            if not self._io.try_acquire():
                await self._io.wait_for_release()  # That write may hold these changes too.
                continue
            writing = asyncio.create_task(self._write())
            writing.add_done_callback(self._end_write)
            await asyncio.shield(writing)

    async def save_or_undo(self) -> None:
        """Save what the user has changed while idle. If this raises, none of it stays."""
        conversation = self._conversation
        try:
            try:
                await self.save()
            except SessionConflict as conflict:
                # An assigned history was based on an outdated read, so saving it again would lose
                # the other agent's messages.
                is_blind = any(change.kind == "history" for change in conversation.unsaved or ())
                if is_blind or isinstance(conflict, SessionBusy):
                    raise
                await self.load()
                await self.save()
        except Exception:
            with conversation.lock:
                conversation.unsaved, self._position = [], None
            raise

    async def catch_up(self) -> None:
        """Read what others have saved, after saving what a failed run may have left."""
        if self.is_loaded:
            with contextlib.suppress(SessionConflict):
                await self.save()
        await self.load()

    async def _write(self) -> None:
        unsaved = self._conversation.unsaved
        assert unsaved is not None and self._position is not None
        changes = list(unsaved)
        entry, append = entry_of(changes), self.log.append
        lease = {} if self._lease is None else {"lease": self._lease}
        await maybe_await(append(self._position, entry, self._last, **lease))
        self._position, self._last = self._position + 1, entry
        self._changes_written += len(changes)
        del unsaved[: len(changes)]

    def _end_write(self, writing: "asyncio.Task[None]") -> None:
        self._io.release()
        if not writing.cancelled():
            # Reading it stops asyncio from logging it. The changes stay unsaved.
            writing.exception()


def wait_for(work: Coroutine[Any, Any, None]) -> None:
    idle_loop.get().run(work)


async def await_elsewhere(work: Coroutine[Any, Any, None]) -> None:
    await idle_loop.get().run_async(work)
