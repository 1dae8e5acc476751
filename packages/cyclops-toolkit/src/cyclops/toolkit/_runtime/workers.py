"""Warm worker processes, for work that only killing a process can stop.

Each process belongs to one thread, which starts it, talks to it and reaps it. So a pool is tied to
no event loop, and Linux, which ends a child with the thread that started it, ends it with us.
"""

import asyncio
import contextlib
import json
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from cyclops.toolkit._errors import ToolError
from cyclops.toolkit._runtime import worker_main
from cyclops.toolkit._runtime.cancellation import call_soon
from cyclops.toolkit._runtime.fork import PerProcess

_IDLE_SECONDS = 60
_MAX_WORKERS = max(2, min(8, os.cpu_count() or 1))
_NEEDED_TO_START = ("SYSTEMROOT", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


class DeadlinePassed(ToolError):
    """The worker was killed at the deadline."""


class OutOfMemory(ToolError):
    """The worker reached its memory cap."""


class WorkerDied(ToolError):
    """The worker ended in the middle of a request."""

    status: int | None = None


class ReplyTooLarge(ToolError):
    """The worker's answer was over the pool's limit."""


class WorkerPool:
    """Runs requests in the file `script`, whose `start(*arguments)` returns their handler.

    The script sees the standard library and its own folder. Requests and replies are JSON data.
    """

    def __init__(
        self, script: Path, arguments: Sequence[str], *, memory_bytes: int, max_reply_bytes: int
    ) -> None:
        command_line = [str(memory_bytes), str(script), *arguments]
        self._dispatcher = PerProcess(lambda: _Dispatcher(command_line, max_reply_bytes))

    async def call(self, request: object, seconds: float) -> Any:
        """The handler's reply. `seconds` counts from when a started worker takes the request."""
        loop, finished = asyncio.get_running_loop(), asyncio.Event()
        job = _Job(json.dumps([seconds, request]).encode(), seconds)
        job.reply.add_done_callback(lambda _: call_soon(loop, finished.set))
        self._dispatcher.get().submit(job)
        try:
            while not job.reply.done():
                if (left := job.seconds_left()) <= 0:
                    raise DeadlinePassed("The deadline passed.")
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(max(left, 0.005)):
                        await finished.wait()
        finally:
            job.abandon()
        return job.reply.result()

    def close(self) -> None:
        """End the workers once they are idle. Takes no lock, so a finaliser may call it."""
        if dispatcher := self._dispatcher.existing():
            dispatcher.close()


class _Dispatcher:
    """A queue of jobs, and the threads that take them. Each thread has one worker."""

    def __init__(self, arguments: list[str], max_reply_bytes: int) -> None:
        self._arguments, self._max_reply_bytes = arguments, max_reply_bytes
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._threads = self._unfinished = 0

    def close(self) -> None:
        self._jobs.put(None)

    def submit(self, job: "_Job") -> None:
        with self._lock:
            if self._threads <= self._unfinished and self._threads < _MAX_WORKERS:
                threading.Thread(target=self._serve, name="cyclops-worker", daemon=True).start()
                self._threads += 1
            self._unfinished += 1
        self._jobs.put(job)

    def _serve(self) -> None:
        with contextlib.closing(_Worker(self._arguments, self._max_reply_bytes)) as worker:
            while self._serve_one(worker):
                pass

    def _serve_one(self, worker: "_Worker") -> bool:
        try:
            job = self._jobs.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            with self._lock:
                spare = self._threads > self._unfinished
                self._threads -= spare
            return not spare
        if job is None:
            self.close()  # This passes the signal to close on to the next thread.
            return False
        reply, failure = None, None
        try:
            reply = worker.run(job)
        except Exception as error:
            # The traceback is dropped because it would tie the job into a reference cycle.
            failure = error.with_traceback(None)
            worker.close()
        with self._lock:
            self._unfinished -= 1
        if failure is None:
            job.reply.set_result(reply)
        else:
            job.reply.set_exception(failure)
        return True


class _Job:
    def __init__(self, request: bytes, seconds: float) -> None:
        self.request = request
        self.reply: Future[Any] = Future()
        self.abandoned = False
        self._seconds = seconds
        self._began: float | None = None
        self._kill: Callable[[], None] | None = None
        self._lock = threading.Lock()  # A late kill must not hit the worker's next job.

    def seconds_left(self) -> float:
        return self._seconds - (0 if self._began is None else time.monotonic() - self._began)

    def begin(self, kill: Callable[[], None]) -> bool:
        with self._lock:
            self._began, self._kill = time.monotonic(), kill
            return not self.abandoned

    def end(self) -> None:
        with self._lock:
            self._kill = None

    def abandon(self) -> None:
        with self._lock:
            self.abandoned = True
            if self._kill:
                self._kill()


class _Worker:
    """One process at a time, started when a job needs it."""

    def __init__(self, arguments: list[str], max_reply_bytes: int) -> None:
        self._arguments, self._max_reply_bytes = arguments, max_reply_bytes
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, job: _Job) -> Any:
        if job.abandoned:
            return None
        process = self._process
        if process is None or process.poll() is not None:
            process = self._start()
        assert process.stdin is not None
        try:
            if not job.begin(process.kill):
                return None
            worker_main.send(process.stdin, job.request)
            reply = self._receive(process)
        except (EOFError, OSError):
            if job.seconds_left() <= 0:
                raise DeadlinePassed("The deadline passed.") from None
            process.kill()
            died = WorkerDied(f"The worker process died (exit status {process.wait()}).")
            died.status = process.returncode
            raise died from None
        finally:
            job.end()
        if job.abandoned:  # It may have been killed just after it answered.
            self.close()
        return reply

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with contextlib.suppress(OSError), process:
                process.kill()

    def _start(self) -> subprocess.Popen[bytes]:
        self.close()
        # On Windows, a virtual environment's python is a launcher, and killing it is not enough.
        python = getattr(sys, "_base_executable", sys.executable)
        try:
            self._process = subprocess.Popen(
                [python, "-I", "-S", worker_main.__file__, *self._arguments],
                bufsize=0,  # With no buffer, a forked child cannot inherit a buffer's lock.
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={name: os.environ[name] for name in _NEEDED_TO_START if name in os.environ},
                start_new_session=True,  # Ctrl-C is for the program to handle.
            )
            self._receive(self._process)
        except (EOFError, OSError) as error:
            raise ToolError(f"Could not start a worker process with {python}: {error}") from None
        return self._process

    def _receive(self, process: subprocess.Popen[bytes]) -> Any:
        assert process.stdout is not None
        try:
            kind, value = json.loads(worker_main.receive(process.stdout, self._max_reply_bytes))
        except OverflowError:
            raise ReplyTooLarge("The worker's answer is too large.") from None
        if kind == "memory":
            raise OutOfMemory("The worker ran out of memory.")
        if kind != "value":
            raise ToolError(f"The worker process failed: {value}")
        return value
