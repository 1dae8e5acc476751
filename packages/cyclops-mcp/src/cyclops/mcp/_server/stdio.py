"""Serving on private copies of stdin and stdout.

The SDK's own redirection of stdout misses buffered prints, and its read cannot be cancelled.
"""

import asyncio
import contextlib
import functools
import os
import select
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from typing import Any, BinaryIO, cast

from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from cyclops.mcp._limits import EDGE_BYTES, MAX_MESSAGE_BYTES, TOO_LARGE, id_in_edges
from cyclops.toolkit import run_in_thread
from cyclops.toolkit._addons import call_soon


@contextlib.contextmanager
def _redirected(descriptor: int, substitute: Callable[[], int]) -> Iterator[int]:
    try:
        original = os.dup(descriptor)
    except OSError:  # A program without that stream has nothing to protect.
        yield descriptor
        return
    try:
        stand_in = substitute()
        os.dup2(stand_in, descriptor)
        os.close(stand_in)
        yield original
    finally:
        os.dup2(original, descriptor)
        os.close(original)


@contextlib.contextmanager
def private_stdout() -> Iterator[int]:
    """Yields the real stdout. Whatever else is written there, even by a child, goes to stderr."""
    with _redirected(1, lambda: os.dup(2)) as real, contextlib.redirect_stdout(sys.stderr):
        yield real


async def serve_stdio(server: Server[Any]) -> None:
    stdout = sys.stdout
    with (
        _redirected(0, lambda: os.open(os.devnull, os.O_RDONLY)) as wire_in,
        private_stdout() as out,
    ):
        stdout.flush()  # What the program printed earlier, if it is still in the buffer.
        lines = _lines(os.fdopen(os.dup(wire_in), "rb"), lambda answer: write.send(answer))
        try:
            async with (
                contextlib.aclosing(lines),
                stdio_server(cast(Any, lines), cast(Any, _Output(out))) as (read, write),
            ):
                await server.run(read, write, server.create_initialization_options())
        except* ConnectionError:
            pass  # The client has gone.
        finally:
            stdout.flush()


class _Output:
    """Writes to stdout directly, because the SDK's own file changes threads twice a message."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._poll = select.poll() if sys.platform == "linux" else None
        if self._poll:
            self._poll.register(descriptor, select.POLLOUT)

    async def write(self, text: str) -> None:
        data = text.encode()
        if self._poll and len(data) <= select.PIPE_BUF and self._poll.poll(0):
            self._write(data)  # A ready pipe takes PIPE_BUF bytes without blocking.
        else:
            await run_in_thread(lambda: self._write(data))

    async def flush(self) -> None:
        pass

    def _write(self, data: bytes) -> None:
        with open(self._descriptor, "wb", closefd=False) as wire:
            wire.write(data)


async def _lines(
    wire: BinaryIO, send: Callable[[SessionMessage], Awaitable[None]]
) -> AsyncGenerator[str, None]:
    loop, is_reading = asyncio.get_running_loop(), True
    arrived: asyncio.Queue[bytes | types.JSONRPCError] = asyncio.Queue()

    def read() -> None:
        with contextlib.suppress(OSError), wire:
            while is_reading and (line := _read_line(wire)):
                call_soon(loop, functools.partial(arrived.put_nowait, line))
        call_soon(loop, lambda: arrived.put_nowait(b""))

    threading.Thread(target=read, name="cyclops-mcp-stdin", daemon=True).start()
    try:
        while line := await arrived.get():
            if isinstance(line, types.JSONRPCError):
                await send(SessionMessage(line))
            elif line.strip():
                yield line.decode("utf-8-sig", errors="replace")
    finally:
        is_reading = False


def _read_line(wire: BinaryIO) -> bytes | types.JSONRPCError:
    """A message, or the answer to one that is too large."""
    line = rest = wire.readline(MAX_MESSAGE_BYTES + 1)
    if len(line) <= MAX_MESSAGE_BYTES:
        return line
    head, tail = line[:EDGE_BYTES], line[-EDGE_BYTES:]
    while rest and not rest.endswith(b"\n"):
        rest = wire.readline(2**20)
        tail = (tail + rest)[-EDGE_BYTES:]
    error = types.ErrorData(code=types.INVALID_REQUEST, message=f"The client sent {TOO_LARGE}.")
    return types.JSONRPCError(jsonrpc="2.0", id=id_in_edges(head, tail), error=error)
