"""Running one command, and leaving none of its processes behind."""

import asyncio
import contextlib
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cyclops.toolkit._runtime.child_process import child_process, signal_group, wait_at_most

_DRAIN_SECONDS = 1


class Command(NamedTuple):
    words: Sequence[str]
    env: Mapping[str, str]
    pass_fds: Sequence[int] = ()


class _Listener(asyncio.SubprocessProtocol):
    """Reports the exit even while a child still has the pipes open, unlike `Process.wait`."""

    def __init__(self, readers: Sequence[Callable[[bytes], object]]) -> None:
        self._readers = readers
        self.exited, self.drained = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._readers[fd - 1](data)

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()


async def run_command(
    command: Command, cwd: Path, seconds: float | None, *readers: Callable[[bytes], object]
) -> int | None:
    """The exit status, or None if time ran out.

    Of two `readers`, one gets stdout and the other stderr. A single one gets both, in order.
    """
    start = asyncio.get_running_loop().subprocess_exec(
        lambda: _Listener(readers),
        *command.words,
        cwd=cwd,
        env=command.env,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE if len(readers) > 1 else subprocess.STDOUT,
        pass_fds=command.pass_fds,
        start_new_session=True,
    )
    async with child_process(start, _stop) as (process, listener):
        await wait_at_most(listener.exited, seconds)
        return process.get_returncode()


async def _stop(process: asyncio.SubprocessTransport, listener: _Listener) -> None:
    with contextlib.closing(process):
        signal_group(process, "SIGKILL")
        await wait_at_most(listener.drained, _DRAIN_SECONDS)
