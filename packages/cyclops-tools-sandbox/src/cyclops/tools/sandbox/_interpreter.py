"""One script in a worker process, taken forward a step at a time within its limits."""

import signal
import sys
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from cyclops.toolkit import ToolError
from cyclops.toolkit._addons import (
    DeadlinePassed,
    OutOfMemory,
    ReplyTooLarge,
    WorkerDied,
    WorkerPool,
)
from cyclops.tools.sandbox import _javascript as js

_MAX_IDLE_WORKERS = 4
# The worker's own timer counts CPU time. The wall clock only backs it up, except on Windows.
_WALL_FACTOR, _WALL_EXTRA_S = (1, 0) if sys.platform == "win32" else (20, 10)

Result = tuple[int, bool, str]  # A call's number, whether it failed, and its JSON or its error.


class Limits(NamedTuple):
    cpu_ms: float
    memory_bytes: int
    calls: int
    result_bytes: int


class Step(js.Outcome):
    calls: list[tuple[str, str]]  # Each new call's tool, and its arguments as JSON.
    awaited: list[int]
    unhandled: str | None = None
    cpu_seconds: float


class Workers:
    """A pool of workers. Each running script has its own, since its context lives there."""

    def __init__(self, make_pool: Callable[[], WorkerPool]) -> None:
        self._make_pool, self._idle = make_pool, list[WorkerPool]()
        weakref.finalize(self, _close_all, self._idle)

    def take(self) -> WorkerPool:
        try:
            return self._idle.pop()
        except IndexError:
            return self._make_pool()

    def give_back(self, pool: WorkerPool) -> None:
        if len(self._idle) < _MAX_IDLE_WORKERS:
            self._idle.append(pool)
        else:
            pool.close()


def _close_all(pools: list[WorkerPool]) -> None:
    for pool in pools:
        pool.close()


class Interpreter:
    def __init__(self, pool: WorkerPool, script: dict[str, Any], limits: Limits) -> None:
        self._pool, self._limits = pool, limits
        self._script = script | {
            "maxResult": limits.result_bytes,
            "maxCalls": limits.calls,
            "maxLogs": js.MAX_LOGS,
            "maxLogChars": js.MAX_LOG_CHARS,
        }
        self._steps: list[dict[str, Any]] = []
        self._seconds_left = limits.cpu_ms / 1000

    async def step(self, results: list[Result], time_ms: int) -> Step:
        """Run until the script waits again. The first step has no results. Raises `ToolError`."""
        self._steps.append({"results": results, "time": time_ms})
        if (step := await self._send(len(self._steps) - 1)) is None:
            # A worker ends if it is idle for long, as during a slow tool. A new one repeats the
            # steps.
            self._seconds_left = self._limits.cpu_ms / 1000
            for index in range(len(self._steps)):
                step = await self._send(index)
        if step is None:
            raise ToolError("The script's worker process was lost twice.")
        return step

    async def _send(self, index: int) -> Step | None:
        request = {"step": self._steps[index], "cpu_seconds": self._seconds_left}
        if index == 0:
            request["script"] = self._script
        if self._seconds_left <= 0:
            raise self._out_of_time()
        try:
            reply = await self._pool.call(
                request, self._seconds_left * _WALL_FACTOR + _WALL_EXTRA_S
            )
            step = None if reply is None else Step.model_validate(reply)
        except DeadlinePassed:
            raise self._out_of_time() from None
        except WorkerDied as error:
            if sys.platform != "win32" and error.status == -signal.SIGPROF:
                raise self._out_of_time() from None
            raise
        except OutOfMemory:
            raise ToolError(js.out_of_memory(self._limits.memory_bytes)) from None
        except ReplyTooLarge:
            raise ToolError("The script made calls with too much data at once.") from None
        except ValueError:
            raise ToolError("The script changed built-ins that its calls need.") from None
        self._seconds_left -= step.cpu_seconds if step else 0
        return step

    def _out_of_time(self) -> ToolError:
        return ToolError(
            f"The script was stopped at its limit of {self._limits.cpu_ms:.10g} ms of CPU time. "
            "Look for an endless loop. The clock moves only when a tool's result arrives."
        )
