"""Running one command, and leaving none of its processes behind."""

import asyncio
import contextlib
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from cyclops.toolkit._runtime.child_process import child_process, signal_group, wait_at_most
from cyclops.toolkit._workspace.output import Stream, summary

_DRAIN_SECONDS = 1


class _Listener(asyncio.SubprocessProtocol):
    """Unlike `Process.wait`, it learns of the exit while a child still holds the pipes."""

    def __init__(self, max_lines: int) -> None:
        self.streams = [Stream(max_lines), Stream(max_lines)]
        self.exited, self.drained = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.streams[fd - 1].feed(data)

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()


async def run_command(
    command: Sequence[str], cwd: Path, env: Mapping[str, str], seconds: float | None, max_lines: int
) -> tuple[int | None, str]:
    """The exit status, or None if time ran out, and the output."""
    start = asyncio.get_running_loop().subprocess_exec(
        lambda: _Listener(max_lines),
        *command,
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        start_new_session=True,
    )
    async with child_process(start, _stop) as (process, listener):
        await wait_at_most(listener.exited, seconds)
        status = process.get_returncode()
    return status, summary(listener.streams, max_lines)


async def _stop(process: asyncio.SubprocessTransport, listener: _Listener) -> None:
    with contextlib.closing(process):
        signal_group(process, "SIGKILL")
        await wait_at_most(listener.drained, _DRAIN_SECONDS)
