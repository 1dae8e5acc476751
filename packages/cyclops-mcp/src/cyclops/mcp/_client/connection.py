"""Requests to one server, with time limits and clear failures. All of it runs on the I/O loop."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

import mcp
from mcp import types
from mcp.client.oauth import OAuthError
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import ValidationError

from cyclops.mcp._client.clock import TimeLimit
from cyclops.mcp._client.peer import MCPConnectionError, Peer, is_refusal
from cyclops.mcp._client.pipes import TOO_LARGE_CODE
from cyclops.mcp._client.questions import TOO_LATE, OnElicitation, Questions
from cyclops.mcp._client.required_pages import Ask
from cyclops.mcp._client.session import Session
from cyclops.mcp._limits import TOO_LARGE
from cyclops.toolkit import ToolError
from cyclops.toolkit._addons import OUTCOME_UNKNOWN, describe_error, describe_problems, process_key

T = TypeVar("T")
OnProgress = Callable[[float, float | None, str | None], object]

# Progress keeps a call alive, so without these a server that only reports would never be stopped.
_MAX_NOTICES, _MORE_NOTICES_A_SECOND = 100_000, 100
_ALL_PROGRESS_UP_TO, _LATER_PROGRESS_EVERY_S = 1000, 0.05


class _Request:
    def __init__(self, limit: TimeLimit) -> None:
        self.limit, self.began = limit, time.monotonic()
        self.notices, self.is_flooded = 0, False

    def count_notice(self) -> None:
        self.notices += 1
        allowed = _MAX_NOTICES + _MORE_NOTICES_A_SECOND * (time.monotonic() - self.began)
        if self.notices > allowed:
            self.is_flooded = True
            self.limit.expire()


class Connection:
    def __init__(
        self,
        peer: Peer,
        connect_timeout_ms: float,
        timeout_ms: float,
        on_elicitation: OnElicitation | None,
        can_pause: bool,
    ) -> None:
        self.peer, self.process, self.can_pause = peer, process_key(), can_pause
        self.on_tools_changed: Callable[[], object] = lambda: None
        self.instructions = ""
        self._connect_timeout_ms, self._timeout_ms = connect_timeout_ms, timeout_ms
        self._questions = Questions(on_elicitation, peer) if on_elicitation else None
        self._session: Session | None = None
        self._opening = asyncio.Lock()
        self._requests: set[_Request] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._closed = self._was_open = self._must_reopen = False

    @property
    def sdk_client(self) -> mcp.Client | None:
        session = self._session
        return session.client if session and not session.ending.is_set() else None

    @property
    def is_open(self) -> bool:
        return self.sdk_client is not None

    @property
    def is_modern(self) -> bool:
        """Whether it speaks the current revision, which has no handshake."""
        return bool((client := self.sdk_client) and client.session.discover_result)

    @property
    def is_closed(self) -> bool:
        return self._closed or not (self.is_open or self._opening.locked())

    async def open(self) -> None:
        async with self._opening:
            await self._start_session()
        self._was_open = True

    def start_task(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """A task that ends with the connection."""
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    def end(self) -> None:
        self._closed = True
        for task in self._tasks:
            task.cancel()
        if self._session:
            self._session.end()

    async def close(self) -> None:
        self.end()
        if self._session:
            await self._session.close()

    async def call(
        self,
        name: str,
        send: Callable[[mcp.Client, ProgressFnT], Awaitable[T]],
        caller: asyncio.AbstractEventLoop,
        on_progress: OnProgress | None = None,
        *,
        has_effects: bool = True,
    ) -> tuple[T, str]:
        """Send a request that may report progress and ask questions. A refusal is a `ToolError`.

        With the result comes a sentence for an error's message, if an answer was too late.
        """
        request, questions = _Request(TimeLimit(self.peer.clock, self._timeout_ms)), self._questions
        reports, next_report = 0, 0.0
        abandoned = questions.abandoned if questions else 0

        async def on_sdk_progress(
            progress: float, total: float | None, message: str | None
        ) -> None:
            nonlocal reports, next_report
            request.limit.restart()
            reports, now = reports + 1, time.monotonic()
            is_due = reports <= _ALL_PROGRESS_UP_TO or now >= next_report
            if on_progress and is_due and request in self._requests:
                next_report = now + _LATER_PROGRESS_EVERY_S
                on_progress(progress, total, message and self.peer.without_tokens(message))

        def lateness() -> str:
            is_late = questions and (questions.is_asking or questions.abandoned > abandoned)
            return f" {TOO_LATE}" if is_late else ""

        outcome = f". {OUTCOME_UNKNOWN}" if has_effects else ""
        if questions:
            questions.call_began(caller)
        try:
            result = await self._timed(
                lambda client: send(client, on_sdk_progress),
                request,
                f" during the call to {name}{outcome}",
                f", so the call to {name} was cancelled{outcome}",
            )
            return result, lateness()
        except MCPError as error:
            raise ToolError(self.peer.redacted(self.error_text(error)) + lateness()) from None
        finally:
            if questions:
                questions.call_ended(caller)

    def asking_on(self, caller: asyncio.AbstractEventLoop) -> Ask | None:
        """A way to put a question to the program's callback between requests, if it has one."""
        if (questions := self._questions) is None:
            return None

        async def ask(params: types.ElicitRequestURLParams) -> types.ElicitResult:
            questions.call_began(caller)
            try:
                return await questions.ask(None, params)
            finally:
                questions.call_ended(caller)

        return ask

    async def request(self, send: Callable[[mcp.Client], Awaitable[T]]) -> T:
        """A request within the time limit. A refusal is the SDK's `MCPError`."""
        return await self._timed(send, _Request(TimeLimit(self.peer.clock, self._timeout_ms)))

    def error_text(self, error: MCPError) -> str:
        return self.peer.describe_refusal(error.message or f"Error {error.code}")

    async def _start_session(self) -> None:
        first_failure = None
        for mode in self.peer.modes(prefers_modern=self.can_pause):
            if self._closed:
                break
            session = self._session = Session(
                self.peer, mode, self._questions, self.can_pause, self._on_server_message
            )
            try:
                async with TimeLimit(self.peer.clock, self._connect_timeout_ms):
                    await session.opened_or_failed.wait()
            except TimeoutError:
                await session.close()
                limit = f"{self._connect_timeout_ms:.10g} ms (connect_timeout_ms)"
                timed_out = self.peer.connection_error(f"did not answer within {limit}")
                raise first_failure or timed_out from None
            except asyncio.CancelledError:
                session.end()
                raise
            if session.client and not self._closed:
                self.instructions = session.client.instructions or ""
                return
            if not self.peer.may_try_next_mode(mode, session.error):
                break
            if self.peer.explains_first_failure:
                first_failure = await self._ended_error()
        if first_failure and not (self._closed or self.peer.is_refusing_credentials):
            raise first_failure
        raise await self._ended_error()

    def _on_server_message(self, method: str) -> None:
        if method == "notifications/tools/list_changed":
            self.on_tools_changed()
        for request in self._requests:
            request.count_notice()

    async def _timed(
        self,
        send: Callable[[mcp.Client], Awaitable[T]],
        request: _Request,
        when: str = "",
        consequence: str = "",
    ) -> T:
        self._requests.add(request)
        try:
            async with request.limit:
                return await self._send(send, when)
        except TimeoutError:
            what = (
                f"flooded the connection with over {_MAX_NOTICES:,} messages"
                if request.is_flooded
                else f"was silent for {self._timeout_ms:.10g} ms (timeout_ms)"
            )
            raise self.peer.connection_error(what + consequence) from None
        finally:
            self._requests.discard(request)

    async def _send(self, send: Callable[[mcp.Client], Awaitable[T]], when: str) -> T:
        session, peer = await self._open_session(), self.peer
        try:
            try:
                return await send(_client_of(session))
            except SessionNotFoundError:  # The server restarted or timed us out, and ran nothing.
                session = await self._open_session(expired=session)
                return await send(_client_of(session))
        except ConnectionClosedError as error:
            if session.ending.is_set() and session is self._session:
                raise await self._ended_error(when) from None
            raise peer.connection_error(peer.describe_failure(error) + when) from None
        except OAuthError as error:
            raise peer.connection_error(peer.describe_failure(error)) from error
        except MCPError as error:
            if error.code == TOO_LARGE_CODE:
                raise peer.connection_error(f"sent {TOO_LARGE}{when}") from None
            raise
        except ValidationError as error:
            problems = describe_problems(error)
            raise peer.connection_error(
                f"sent an answer that is not valid MCP ({problems})"
            ) from None
        except MCPConnectionError:
            raise
        except RuntimeError as error:  # The SDK raises this for a result that it cannot follow up.
            raise peer.connection_error(f"sent an answer that cannot be used: {error}") from None

    async def _open_session(self, expired: Session | None = None) -> Session:
        if expired or not self.is_open:
            async with self._opening:
                if not self._was_open:
                    raise self.peer.connection_error("is not connected")
                is_lost = self.peer.reconnects and not self.is_open
                if self._session and (self._must_reopen or is_lost or expired is self._session):
                    self._must_reopen = True  # Stays set on a failure, so the next call retries.
                    await self._session.close()
                    await self._start_session()
                    self._must_reopen = False
                    self.on_tools_changed()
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
        elif isinstance(error, MCPError) and is_refusal(error):
            what = f"refused the connection: {self.error_text(error)}"
        elif isinstance(error, ValidationError | RuntimeError):
            what = f"does not speak a known version of MCP: {describe_error(error).splitlines()[0]}"
        else:
            what = self.peer.describe_failure(error)
        failure = self.peer.connection_error(what + when)
        # A service starts its own sign-in from the SDK's `AuthorizationRequiredError`.
        failure.__cause__ = error if isinstance(error, OAuthError) else None
        return failure


def _client_of(session: Session) -> mcp.Client:
    assert session.client is not None
    return session.client
