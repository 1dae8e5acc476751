"""Saving what a user changes from outside a run, such as a queued message or a reset."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future

from cyclops.core._conversation.writer import SessionWriter, await_elsewhere, wait_for
from cyclops.core._loop.current_run import current_run
from cyclops.core._loop.inputs import check_queued
from cyclops.core._loop.run import Run, Status
from cyclops.toolkit._addons import log


class Saver:
    """While the agent runs, the run does the saving. While it is idle, the caller waits for it."""

    def __init__(self, session: SessionWriter, status: Status) -> None:
        self.session, self._status = session, status

    def load(self) -> None:
        if not (self.session.is_loaded or self._status.run):
            wait_for(self.session.load_once())

    async def aload(self) -> None:
        if not (self.session.is_loaded or self._status.run):
            await await_elsewhere(self.session.load_once())

    def save(self) -> None:
        """Save, and wait for it if the agent is idle. During a run, only start the save."""
        if saving := self._ask_run(raises=False):
            saving.add_done_callback(_log_failure)
        else:
            wait_for(self._save_while_idle(lambda: None))

    async def asave(self) -> None:
        run = self._status.run
        if saving := self._ask_run(raises=True):
            # A callback that runs before the run's first save must not wait, because that save is
            # waiting for the callback.
            if not (run and current_run() is run and not run.has_started):
                await asyncio.shield(asyncio.wrap_future(saving))
        else:
            await await_elsewhere(self._save_while_idle(lambda: None))

    async def change_latest(self, change: Callable[[], None]) -> None:
        """Make a change that depends on what other agents may have saved meanwhile."""
        await await_elsewhere(self._save_while_idle(change, catches_up=True))

    async def _save_while_idle(self, change: Callable[[], None], catches_up: bool = False) -> None:
        async with self.session.idle_work:
            if catches_up or not self.session.is_loaded:
                await self.session.catch_up()
            change()
            await self.session.save_or_undo()

    def _ask_run(self, raises: bool) -> "Future[None] | None":
        with self._status.lock:
            if (run := self._status.run) is None:
                return None
            saving = asyncio.run_coroutine_threadsafe(self._save_in(run, raises), run.loop)
            run.outside_saves.append(saving)
            return saving

    async def _save_in(self, run: Run, raises: bool) -> None:
        await run.first_save_is_over.wait()
        if not self.session.is_loaded:
            await self.session.load()
        if run.has_started:
            await check_queued(run, raises)
        await self.session.save()


def _log_failure(saving: "Future[None]") -> None:
    if not saving.cancelled() and (error := saving.exception()):
        log.warning("A change made during the run is not saved yet: %s", error)
