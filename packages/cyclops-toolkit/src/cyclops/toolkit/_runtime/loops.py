"""Driving async code from sync code, and keeping connections per event loop."""

import asyncio
import atexit
import contextlib
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from cyclops.toolkit._runtime.cancellation import call_soon
from cyclops.toolkit._runtime.fork import PerProcess

T = TypeVar("T")

_MAX_IDLE_LOOPS = 16
_EXIT_WAIT_S = 2
_THREAD_NAME = "cyclops-loop"


class LoopThread:
    """A long-lived event loop on a daemon thread."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self.thread = threading.Thread(target=self._serve, name=_THREAD_NAME, daemon=True)
        _running.get().add(self)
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
                _running.get().discard(self)

    async def _wind_down(self) -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self.loop.shutdown_asyncgens()

    def run(self, work: Awaitable[T]) -> T:
        """Wait for `work`. Ctrl-C cancels it and lets it clean up; a second Ctrl-C gives up."""
        outcome: Future[T] = Future()
        cancel = self._start_task(work, outcome.set_result, outcome.set_exception)
        try:
            outcome.exception()
        except BaseException:
            cancel()
            outcome.exception()
            raise
        return outcome.result()

    async def run_async(self, work: Awaitable[T]) -> T:
        """Await `work` on this loop, from any other. Cancelling the caller cancels `work`.

        `run_coroutine_threadsafe` takes twice as long: a tenth of a whole MCP call over stdio.
        """
        caller = asyncio.get_running_loop()
        outcome: asyncio.Future[T] = caller.create_future()

        def on_caller(setter: Callable[[Any], None]) -> Callable[[Any], None]:
            return lambda value: call_soon(
                caller, lambda: None if outcome.done() else setter(value)
            )

        cancel = self._start_task(
            work, on_caller(outcome.set_result), on_caller(outcome.set_exception)
        )
        try:
            return await outcome
        except asyncio.CancelledError:
            cancel()
            raise

    def _start_task(
        self,
        work: Awaitable[T],
        on_result: Callable[[T], None],
        on_error: Callable[[BaseException], None],
    ) -> Callable[[], None]:
        """Start `work` from any thread. Returns a function that cancels it, from any thread."""
        loop = self.loop
        tasks: list[asyncio.Task[None]] = []

        async def relay() -> None:
            try:
                on_result(await work)
            except BaseException as error:
                on_error(error)

        loop.call_soon_threadsafe(lambda: tasks.append(loop.create_task(relay())))
        # Cancel one turn of the loop later, so that a task which has not begun reaches its `try`.
        return lambda: call_soon(loop, lambda: loop.call_soon(tasks[0].cancel))

    def close(self) -> None:
        call_soon(self.loop, self._closing.set)


_running: PerProcess[set[LoopThread]] = PerProcess(set)
_idle: PerProcess[list[LoopThread]] = PerProcess(list)
_last_used = threading.local()


@contextlib.contextmanager
def _lease() -> Iterator[LoopThread]:
    """Borrow a loop that no other caller uses, so blocking stalls no one and calls can nest."""
    idle = _idle.get()
    try:
        # Prefer the same loop as last time, because the caller's tools may keep connections on it.
        leased: LoopThread = _last_used.loop
        idle.remove(leased)
    except (AttributeError, ValueError):
        try:
            leased = idle.pop()
        except IndexError:
            leased = LoopThread()
    _last_used.loop = leased
    try:
        yield leased
    finally:
        if len(idle) < _MAX_IDLE_LOOPS:
            idle.append(leased)
        else:
            leased.close()


def is_on_loop_thread() -> bool:
    """Whether the caller runs on one of these loops, as the work of a sync entry point does."""
    return threading.current_thread().name == _THREAD_NAME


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
            # The garbage collector may close this generator after the loop has ended, or on the
            # loop's own thread. Waiting for the loop would then never end.
            if leased in _running.get() and leased.thread is not threading.current_thread():
                leased.run(items.aclose())


class PerLoop(Generic[T]):
    """One resource, such as a connection pool, for each event loop, closed with that loop."""

    def __init__(self, create: Callable[[], T], close: Callable[[T], Awaitable[Any]]) -> None:
        self._create, self._close = create, close
        self._held: PerProcess[dict[asyncio.AbstractEventLoop, tuple[T, AsyncGenerator[T, None]]]]
        self._held = PerProcess(dict)

    async def get(self) -> T:
        """The resource of the running loop, which is created on first use."""
        loop, held = asyncio.get_running_loop(), self._held.get()
        if loop not in held:
            for dead in [other for other in list(held) if other.is_closed()]:
                held.pop(dead, None)
            holder = self._hold(loop)
            held[loop] = await anext(holder), holder
        return held[loop][0]

    async def _hold(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[T, None]:
        # asyncio has no shutdown hook, but it does close suspended async generators.
        resource, held = self._create(), self._held.get()
        try:
            yield resource
        finally:
            # A forked child that leaves its parent's `asyncio.run` gets here too.
            if held is self._held.existing():
                held.pop(loop, None)
                await self._close(resource)


@atexit.register
def _close_all() -> None:
    loops = list(_running.get())
    _running.get().clear()
    _idle.get().clear()
    for loop in loops:
        loop.close()
    for loop in loops:
        loop.thread.join(_EXIT_WAIT_S)
