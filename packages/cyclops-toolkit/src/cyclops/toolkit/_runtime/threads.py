"""Calling blocking code from async code."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from cyclops.toolkit._runtime.cancellation import call_soon

T = TypeVar("T")


async def run_in_thread(function: Callable[[], T]) -> T:
    """Run on a daemon thread of its own.

    A pool would let a few stuck functions starve all others, and would hold up exit for them.
    """
    loop, finished = asyncio.get_running_loop(), asyncio.Event()
    values: list[T] = []
    errors: list[BaseException] = []

    def work() -> None:
        try:
            values.append(function())
        except BaseException as error:
            errors.append(error)
        call_soon(loop, finished.set)

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(work,), name="cyclops-call", daemon=True).start()
    await finished.wait()
    if errors:
        raise errors.pop()
    return values[0]


async def maybe_await(value: Awaitable[T] | T) -> T:
    """The result of a callback that may be sync or async."""
    result: Any = value
    while inspect.isawaitable(result):
        result = await result
    return result  # type: ignore[no-any-return]


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )
