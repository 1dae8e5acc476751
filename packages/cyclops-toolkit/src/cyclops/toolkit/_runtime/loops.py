"""Driving async code from sync code, and keeping connections per event loop."""

import asyncio
import atexit
import contextlib
import os
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from cyclops.toolkit._cancellation import call_soon

T = TypeVar("T")

_MAX_IDLE_LOOPS = 16
_EXIT_WAIT_S = 2


class LoopThread:
    """A long-lived event loop on a daemon thread."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self.thread = threading.Thread(target=self._serve, name="cyclops-loop", daemon=True)
        _running.add(self)
        self.thread.start()

    def _serve(self) -> None:
        # Not asyncio.Runner: its clean-up starts a thread, which Python 3.12 refuses at exit.
        try:
            self.loop.run_until_complete(self._closing.wait())
        finally:
            try:
                self.loop.run_until_complete(self._wind_down())
            finally:
                self.loop.close()
                _running.discard(self)

    async def _wind_down(self) -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self.loop.shutdown_asyncgens()

    def run(self, work: Awaitable[T]) -> T:
        """Wait for `work`. Ctrl-C cancels it and lets it clean up; a second Ctrl-C gives up."""
        outcome: Future[T] = Future()
        tasks: list[asyncio.Task[None]] = []

        async def relay() -> None:
            try:
                outcome.set_result(await work)
            except BaseException as error:
                outcome.set_exception(error)

        def cancel() -> None:
            # One turn later, so that a task which has not begun still reaches its `try`.
            self.loop.call_soon(tasks[0].cancel)

        self.loop.call_soon_threadsafe(lambda: tasks.append(self.loop.create_task(relay())))
        try:
            outcome.exception()
        except BaseException:
            call_soon(self.loop, cancel)
            outcome.exception()
            raise
        return outcome.result()

    def close(self) -> None:
        call_soon(self.loop, self._closing.set)


_running: set[LoopThread] = set()
_idle: list[LoopThread] = []
_last_used = threading.local()


@contextlib.contextmanager
def _lease() -> Iterator[LoopThread]:
    """A loop for this caller alone, so that blocking in it stalls no other, and calls can nest."""
    try:
        # The same loop as last time, where the caller's tools may keep connections.
        leased: LoopThread = _last_used.loop
        _idle.remove(leased)
    except (AttributeError, ValueError):
        try:
            leased = _idle.pop()
        except IndexError:
            leased = LoopThread()
    _last_used.loop = leased
    try:
        yield leased
    finally:
        if len(_idle) < _MAX_IDLE_LOOPS:
            _idle.append(leased)
        else:
            leased.close()


def run_sync(work: Awaitable[T]) -> T:
    """Run async work to its end from sync code, even inside a running event loop."""
    with _lease() as leased:
        return leased.run(work)


def iterate_sync(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    """Iterate an async generator from sync code. Closing this closes that."""
    with _lease() as leased:
        try:
            while True:
                try:
                    item = leased.run(anext(items))
                except StopAsyncIteration:
                    return
                yield item
        finally:
            # The collector may close this at exit, or on the loop's own thread: no waiting there.
            if leased in _running and leased.thread is not threading.current_thread():
                leased.run(items.aclose())


class PerLoop(Generic[T]):
    """One resource, such as a connection pool, for each event loop, closed with that loop."""

    def __init__(self, create: Callable[[], T], close: Callable[[T], Awaitable[Any]]) -> None:
        self._create, self._close = create, close
        self._held: dict[asyncio.AbstractEventLoop, tuple[T, AsyncGenerator[T, None]]] = {}

    async def get(self) -> T:
        loop = asyncio.get_running_loop()
        if loop not in self._held:
            for dead in [other for other in list(self._held) if other.is_closed()]:
                self._held.pop(dead, None)
            holder = self._hold(loop)
            self._held[loop] = await anext(holder), holder
        return self._held[loop][0]

    async def _hold(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[T, None]:
        # asyncio has no shutdown hook, but it does close suspended async generators.
        resource = self._create()
        try:
            yield resource
        finally:
            self._held.pop(loop, None)
            await self._close(resource)


@atexit.register
def _close_all() -> None:
    loops = list(_running)
    _running.clear()
    _idle.clear()
    for each in loops:
        each.close()
    for each in loops:
        each.thread.join(_EXIT_WAIT_S)


if hasattr(os, "register_at_fork"):  # A forked child has the loops but not their threads.
    os.register_at_fork(after_in_child=_idle.clear)
    os.register_at_fork(after_in_child=_running.clear)
