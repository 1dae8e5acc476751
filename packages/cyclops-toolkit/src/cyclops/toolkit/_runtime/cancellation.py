"""Cancellation that can be asked for from any thread."""

import asyncio
import contextlib
from collections.abc import Callable
from types import TracebackType

from cyclops.toolkit._errors import RunAborted


class CancellationToken:
    """A flag that is set once, from any thread, and can be awaited on any event loop."""

    # There is no lock, because a finaliser may cancel in the middle of any statement. Dict
    # operations are atomic.
    def __init__(self) -> None:
        self._cancelled = False
        self._callbacks: dict[object, Callable[[], object]] = {}

    @property
    def is_cancelled(self) -> bool:
        """Whether `cancel()` was called."""
        return self._cancelled

    def cancel(self) -> None:
        """Set the flag and wake everything that waits for it."""
        self._cancelled = True
        with contextlib.suppress(KeyError):
            while True:
                self._callbacks.popitem()[1]()

    async def wait(self) -> None:
        """Return once the token is cancelled."""
        loop, woken = asyncio.get_running_loop(), asyncio.Event()
        unsubscribe = self._on_cancel(lambda: call_soon(loop, woken.set))
        try:
            await woken.wait()
        finally:
            unsubscribe()

    def _on_cancel(self, callback: Callable[[], object]) -> Callable[[], object]:
        """Call back once, newest first, on the cancelling thread. Returns `unsubscribe`."""
        key = object()
        self._callbacks[key] = callback
        if self._cancelled and self._callbacks.pop(key, None) is not None:
            callback()
        return lambda: self._callbacks.pop(key, None)


class ThreadSafeEvent:
    """Like `asyncio.Event`, but it can be set from any thread and awaited on any event loop."""

    def __init__(self) -> None:
        self._flag = CancellationToken()

    def set(self) -> None:
        self._flag.cancel()

    async def wait(self) -> None:
        await self._flag.wait()


class ThreadSafeLock:
    """Like `asyncio.Lock`, but tasks on any event loop can share it."""

    def __init__(self) -> None:
        # `setdefault` acquires the lock in one atomic step.
        self._holder: dict[str, ThreadSafeEvent] = {}

    @property
    def is_locked(self) -> bool:
        return bool(self._holder)

    def try_acquire(self) -> bool:
        released = ThreadSafeEvent()
        return self._holder.setdefault("released", released) is released

    def release(self) -> None:
        self._holder.pop("released").set()

    async def wait_for_release(self) -> None:
        if released := self._holder.get("released"):
            await released.wait()

    async def __aenter__(self) -> None:
        while not self.try_acquire():
            await self.wait_for_release()

    async def __aexit__(self, *error: object) -> None:
        self.release()


class Interruptible:
    """A `with` block whose awaits end in `RunAborted` once the token is cancelled."""

    def __init__(self, token: CancellationToken) -> None:
        self._token = token
        self._inside = self._has_cancelled = False

    def __enter__(self) -> None:
        if self._token.is_cancelled:
            raise RunAborted("The run was aborted.")
        task = asyncio.current_task()
        assert task is not None
        self._task, self._cancels_before, self._inside = task, task.cancelling(), True
        loop = task.get_loop()
        # Cancel one loop iteration later, so that code which awaits the token can end by itself.
        self._unsubscribe = self._token._on_cancel(
            lambda: call_soon(loop, lambda: loop.call_soon(self._cancel_task))
        )

    def _cancel_task(self) -> None:
        if self._inside:
            self._has_cancelled = True
            self._task.cancel()

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self._inside = False
        self._unsubscribe()
        no_other_cancel = self._has_cancelled and self._task.uncancel() <= self._cancels_before
        if no_other_cancel and kind is asyncio.CancelledError:
            raise RunAborted("The run was aborted.") from None


def call_soon(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    """Schedule from any thread. If the loop is closed, the callback is dropped."""
    with contextlib.suppress(RuntimeError):
        loop.call_soon_threadsafe(callback)
