"""A server process's pipes as streams of MCP messages."""

import asyncio
import json
from collections import deque
from collections.abc import Callable
from typing import Self

import anyio
from mcp import types
from mcp.shared.message import SessionMessage

from cyclops.mcp._limits import EDGE_BYTES, MAX_MESSAGE_BYTES, TOO_LARGE, id_in_edges
from cyclops.toolkit._addons import clean_text

_TAIL_BYTES, _TAIL_LINES = 4000, 20
_LAST_OUTPUT_S = 0.2
_MAX_SKIPPED_BYTES = 2**30
TOO_LARGE_CODE = -1413  # Outside the range that JSON-RPC reserves. It never leaves this process.


class Pipes(asyncio.SubprocessProtocol):
    """This object is both the SDK's read stream and its write stream."""

    stdin: asyncio.WriteTransport

    def __init__(self, on_lost: Callable[[], object]) -> None:
        # The reader empties this without yielding, so a flood cannot pile up in it.
        self._inbox: deque[SessionMessage] = deque()
        self._has_news = asyncio.Event()
        self._skipped = 0  # Bytes, from the middle of a line that is too long.
        self._on_lost = on_lost
        self._line, self._tail = bytearray(), b""
        self._ended, self._is_read = False, True
        self.fault = ""
        self.exited, self.stderr_closed = asyncio.Event(), asyncio.Event()

    @property
    def tail(self) -> str:
        """The last lines of stderr, with any on stdout that were not messages."""
        lines = self._tail.decode(errors="replace").splitlines()
        if len(self._tail) == _TAIL_BYTES and len(lines) > 1:
            del lines[0]  # It was cut, perhaps in the middle of a key.
        return "\n".join([line for line in lines if line.strip()][-_TAIL_LINES:])

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._tail = (self._tail + data)[-_TAIL_BYTES:]
            return
        for index, piece in enumerate(data.split(b"\n")):
            if self._ended:
                return
            if index:
                self._receive(self._line)
                self._line, self._skipped = bytearray(), 0
            self._line += piece
            if self._skipped or len(self._line) > MAX_MESSAGE_BYTES:
                self._skipped += len(self._line) - 2 * EDGE_BYTES
                self._line = self._line[:EDGE_BYTES] + self._line[-EDGE_BYTES:]
                if self._skipped > _MAX_SKIPPED_BYTES or not self._line.startswith(b"{"):
                    self._end_for_size()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 2:
            self.stderr_closed.set()
        elif fd == 1:
            self.end()
        else:
            self._end_soon()

    def process_exited(self) -> None:
        self.exited.set()
        self._end_soon()

    def _end_soon(self) -> None:
        # An answer may still be in the pipe, but a child of the server may hold it open for ever.
        asyncio.get_running_loop().call_later(_LAST_OUTPUT_S, self.end)

    def end(self) -> None:
        if not self._ended:
            self._ended = True
            self._on_lost()
            self._has_news.set()

    def _end_for_size(self) -> None:
        self.fault = f"sent {TOO_LARGE}"
        self.end()

    def _receive(self, line: bytearray) -> None:
        message: types.JSONRPCMessage | None
        if not self._skipped:
            message = _parse(line)
        elif (
            request_id := id_in_edges(bytes(line[:EDGE_BYTES]), bytes(line[EDGE_BYTES:]))
        ) is None:
            self._end_for_size()  # The message has no id, so no single call can be failed instead.
            return
        else:
            error = types.ErrorData(code=TOO_LARGE_CODE, message=TOO_LARGE)
            message = types.JSONRPCError(jsonrpc="2.0", id=request_id, error=error)
        if message is None:
            self.pipe_data_received(2, bytes(line[-_TAIL_BYTES:]) + b"\n")
        elif self._is_read:
            self._inbox.append(SessionMessage(message))
            self._has_news.set()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage:
        while not self._inbox:
            if self._ended:
                raise StopAsyncIteration
            self._has_news.clear()
            await self._has_news.wait()
        return self._inbox.popleft()

    async def send(self, item: SessionMessage, /) -> None:
        if self._ended:
            raise anyio.BrokenResourceError
        if not self.stdin.is_closing():
            text = item.message.model_dump_json(by_alias=True, exclude_unset=True)
            self.stdin.write(f"{text}\n".encode())

    async def aclose(self) -> None:
        self._is_read = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass


def _parse(line: bytearray) -> types.JSONRPCMessage | None:
    try:
        return types.jsonrpc_message_adapter.validate_json(line, by_name=False)
    except ValueError:
        pass
    try:  # JavaScript servers send half a surrogate pair when they cut a string.
        data = json.loads(line.decode("utf-8-sig", errors="replace"))
        repaired = clean_text(json.dumps(data, ensure_ascii=False))
    except (ValueError, RecursionError):
        return None
    try:
        return types.jsonrpc_message_adapter.validate_json(repaired, by_name=False)
    except ValueError:
        match data:
            case {"jsonrpc": "2.0", "id": int(request_id)} if "method" not in data:
                error = types.ErrorData(code=types.PARSE_ERROR, message="Its answer is malformed.")
                return types.JSONRPCError(jsonrpc="2.0", id=request_id, error=error)
        return None
