"""Requests to one server, with time limits and clear failures. All of it runs on the I/O loop."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import mcp
from mcp import types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import ValidationError

from cyclops.mcp._client.peer import MCPConnectionError, Peer
from cyclops.mcp._client.session import Session
from cyclops.toolkit import ToolError
from cyclops.toolkit._errors import describe_error, describe_problems
from cyclops.toolkit._runtime.fork import process_key
from cyclops.toolkit.tool import OUTCOME_UNKNOWN

T = TypeVar("T")
OnProgress = Callable[[float, float | None, str | None], object]

_MAX_TOOLS = 10_000


class Connection:
    def __init__(self, peer: Peer, connect_timeout_ms: float, timeout_ms: float) -> None:
        self.peer, self.process = peer, process_key()
        self._connect_timeout_ms, self._timeout_ms = connect_timeout_ms, timeout_ms
        self._session: Session | None = None
        self._opening = asyncio.Lock()
        self._closed = self._was_open = self._must_reopen = False

    @property
    def is_open(self) -> bool:
        session = self._session
        return bool(session and session.client and not session.ending.is_set())

    @property
    def is_closed(self) -> bool:
        return self._closed or not (self.is_open or self._opening.locked())

    async def open(self) -> None:
        async with self._opening:
            await self._start_session()
        self._was_open = True

    async def _start_session(self) -> None:
        for mode in self.peer.modes:
            if self._closed:
                break
            session = self._session = Session(self.peer, mode)
            try:
                async with asyncio.timeout(self._connect_timeout_ms / 1000 or None):
                    await session.opened_or_failed.wait()
            except TimeoutError:
                await session.close()
                limit = f"{self._connect_timeout_ms:.10g} ms (connect_timeout_ms)"
                raise self.peer.connection_error(f"did not answer within {limit}") from None
            except asyncio.CancelledError:
                session.end()
                raise
            if session.client and not self._closed:
                return
            if not _is_refusal(session.error):
                break
        raise await self._ended_error()

    def end(self) -> None:
        self._closed = True
        if self._session:
            self._session.end()

    async def close(self) -> None:
        self.end()
        if self._session:
            await self._session.close()

    async def list_tools(self) -> list[types.Tool]:
        async def read_all_pages(client: mcp.Client) -> list[types.Tool]:
            found: dict[str, types.Tool] = {}
            cursor, seen = None, set[str]()
            while True:
                page = await client.list_tools(cursor=cursor)
                found |= {tool.name: tool for tool in page.tools}
                if not (cursor := page.next_cursor):
                    return list(found.values())
                if cursor in seen or max(len(seen), len(found)) > _MAX_TOOLS:
                    raise self.peer.connection_error(
                        f"lists tools without end, or over {_MAX_TOOLS:,}"
                    )
                seen.add(cursor)

        try:
            async with asyncio.timeout(self._timeout_ms / 1000 or None):
                return await self._request(read_all_pages)
        except TimeoutError:
            raise self._timeout_error("") from None
        except MCPError as error:
            if error.code == types.METHOD_NOT_FOUND:  # A server with no tools at all.
                return []
            raise self.peer.connection_error(
                f"did not list its tools: {self._error_text(error)}"
            ) from None

    async def call_tool(
        self, name: str, arguments: dict[str, Any], on_progress: OnProgress | None
    ) -> types.CallToolResult:
        loop, seconds, waiting = asyncio.get_running_loop(), self._timeout_ms / 1000, True

        async def on_sdk_progress(
            progress: float, total: float | None, message: str | None
        ) -> None:
            if waiting and seconds and not limit.expired():
                limit.reschedule(loop.time() + seconds)
            if waiting and on_progress:
                on_progress(progress, total, message)

        try:
            async with asyncio.timeout(seconds or None) as limit:
                return await self._request(
                    lambda client: client.call_tool(
                        name, arguments, progress_callback=on_sdk_progress
                    ),
                    f" during the call to {name}. {OUTCOME_UNKNOWN}",
                )
        except TimeoutError:
            raise self._timeout_error(
                f", so the call to {name} was cancelled. {OUTCOME_UNKNOWN}"
            ) from None
        except MCPError as error:
            raise ToolError(self.peer.redacted(self._error_text(error))) from None
        finally:
            waiting = False

    async def _request(self, send: Callable[[mcp.Client], Awaitable[T]], when: str = "") -> T:
        session = await self._open_session()
        try:
            try:
                return await send(_client_of(session))
            except SessionNotFoundError:  # The server restarted or timed us out, and ran nothing.
                session = await self._open_session(expired=session)
                return await send(_client_of(session))
        except ConnectionClosedError as error:
            if session.ending.is_set() and session is self._session:
                raise await self._ended_error(when) from None
            raise self.peer.connection_error(self.peer.describe_failure(error) + when) from None
        except ValidationError as error:
            problems = describe_problems(error)
            raise self.peer.connection_error(
                f"sent an answer that is not valid MCP ({problems})"
            ) from None
        except MCPConnectionError:
            raise
        except RuntimeError as error:  # How the SDK refuses a result that it cannot follow up.
            raise self.peer.connection_error(
                f"sent an answer that cannot be used: {error}"
            ) from None

    async def _open_session(self, expired: Session | None = None) -> Session:
        if expired or not self.is_open:
            async with self._opening:
                if not self._was_open:
                    raise self.peer.connection_error("is not connected")
                if self._session and (self._must_reopen or expired is self._session):
                    self._must_reopen = True  # Stays set on a failure, so the next call retries.
                    await self._session.close()
                    await self._start_session()
                    self._must_reopen = False
                if not self.is_open:
                    raise await self._ended_error()
        assert self._session is not None
        return self._session

    async def _ended_error(self, when: str = "") -> MCPConnectionError:
        error = None
        if self._session:
            await self._session.close()  # Its exit status and last output are known only then.
            error = self._session.error
        if self._closed:
            what = "was disconnected"
        elif isinstance(error, MCPError) and _is_refusal(error):
            what = f"refused the connection: {self._error_text(error)}"
        elif isinstance(error, ValidationError | RuntimeError):
            what = f"does not speak a known version of MCP: {describe_error(error).splitlines()[0]}"
        else:
            what = self.peer.describe_failure(error)
        return self.peer.connection_error(what + when)

    def _error_text(self, error: MCPError) -> str:
        return self.peer.describe_refusal(error.message or f"Error {error.code}")

    def _timeout_error(self, consequence: str) -> MCPConnectionError:
        return self.peer.connection_error(
            f"was silent for {self._timeout_ms:.10g} ms (timeout_ms){consequence}"
        )


def _is_refusal(error: BaseException | None) -> bool:
    return isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError)


def _client_of(session: Session) -> mcp.Client:
    assert session.client is not None
    return session.client
