"""Serving on private copies of stdin and stdout.

The SDK's own diversion misses buffered prints, and its read cannot be cancelled.
"""

import contextlib
import json
import os
import re
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from typing import Any, BinaryIO, cast

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from cyclops.mcp._limits import MAX_MESSAGE_BYTES, TOO_LARGE
from cyclops.toolkit._threads import run_in_thread

# Without its id, a client would wait on. Python's SDK puts it before `params`, TypeScript's after.
_ID = rb'"id"\s*:\s*(0|[1-9]\d*|"[\w-]*")\s*'
_ID_FIRST = re.compile(rb"[^{]*\{[^{]*?" + _ID + rb",")
_ID_LAST = re.compile(_ID + rb"(?:,[^}]*)?\}\s*$")
_EDGE_BYTES = 1000


@contextlib.contextmanager
def _diverted(descriptor: int, substitute: Callable[[], int]) -> Iterator[int]:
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
    with _diverted(1, lambda: os.dup(2)) as real, contextlib.redirect_stdout(sys.stderr):
        yield real


async def serve_stdio(server: Server[Any]) -> None:
    stdout = sys.stdout
    with _diverted(0, lambda: os.open(os.devnull, os.O_RDONLY)) as wire_in, private_stdout() as out:
        stdout.flush()  # What the program printed earlier, if it is still in the buffer.
        lines = _lines(os.fdopen(os.dup(wire_in), "rb"), lambda answer: write.send(answer))
        try:
            with open(out, "w", encoding="utf-8", newline="\n", closefd=False) as wire_out:
                async with (
                    contextlib.aclosing(lines),
                    stdio_server(cast(Any, lines), anyio.wrap_file(wire_out)) as (read, write),
                ):
                    await server.run(read, write, server.create_initialization_options())
        except* BrokenPipeError:
            pass  # The client has gone.
        finally:
            stdout.flush()


async def _lines(
    wire: BinaryIO, send: Callable[[SessionMessage], Awaitable[None]]
) -> AsyncGenerator[str, None]:
    # A cancelled read goes on in its thread, so the file is closed only once it has ended.
    while line := await run_in_thread(lambda: _read_line(wire)):
        if isinstance(line, types.JSONRPCError):
            await send(SessionMessage(line))
        elif line.strip():
            yield line.decode("utf-8-sig", errors="replace")
    wire.close()


def _read_line(wire: BinaryIO) -> bytes | types.JSONRPCError:
    """A message, or the answer to one that is too large."""
    line = rest = wire.readline(MAX_MESSAGE_BYTES + 1)
    if len(line) <= MAX_MESSAGE_BYTES:
        return line
    head, tail = line[:_EDGE_BYTES], line[-_EDGE_BYTES:]
    while rest and not rest.endswith(b"\n"):
        rest = wire.readline(2**20)
        tail = (tail + rest)[-_EDGE_BYTES:]
    found = _ID_FIRST.match(head) or _ID_LAST.search(tail)
    error = types.ErrorData(code=types.INVALID_REQUEST, message=f"The client sent {TOO_LARGE}.")
    return types.JSONRPCError(
        jsonrpc="2.0", id=json.loads(found[1]) if found else None, error=error
    )
