"""A server reached over streamable HTTP, or over the older SSE transport."""

import base64
import contextlib
import logging
import re
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

import httpx2
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from cyclops.mcp._client.http_client import (
    SizeLimitedStream,
    TooLarge,
    UntimedAuth,
    new_http_client,
)
from cyclops.mcp._client.peer import SHORTEST_SECRET, Peer, is_refusal
from cyclops.mcp._client.sign_in import SavedLogin
from cyclops.mcp._limits import MAX_MESSAGE_BYTES, TOO_LARGE
from cyclops.toolkit import ToolDefinitionError
from cyclops.toolkit._addons import describe_error

_URL_LOGGERS = ("httpx2", "mcp.client.streamable_http", "mcp.client.sse")
_CHECK_CREDENTIALS = "Check the credentials in its headers"
_CHECK_PATH = "Check the URL's path, often /mcp"
_REMEDIES = {401: _CHECK_CREDENTIALS, 403: _CHECK_CREDENTIALS, 404: _CHECK_PATH, 405: _CHECK_PATH}
_SIGNS_OF_SSE = (400, 404, 405)
_TOKENS_KEPT = 8
_KEY_NAME = re.compile(r"authorization|.*(api[-_]?key|token|secret)", re.IGNORECASE)
# Only long values count as keys, because a short one or a number may also occur in a result.
_KEY = re.compile(r"(?!\d+$).{16,}")


class HttpPeer(Peer):
    explains_first_failure = True

    def __init__(
        self,
        url: str,
        headers: Mapping[str, str] | None,
        auth: httpx2.Auth | None = None,
        *,
        is_sse: bool = False,
    ) -> None:
        if not isinstance(auth, httpx2.Auth | None):  # The library's own error would quote it.
            raise ToolDefinitionError("auth must be an httpx2.Auth, as in mcp.client.oauth.")
        self.auth, self._is_sse, self._status = auth, is_sse, 0
        try:
            parsed = httpx2.URL(str(url).strip())
        except httpx2.InvalidURL:
            parsed = httpx2.URL()
        if parsed.scheme not in ("http", "https") or not parsed.host:
            raise ToolDefinitionError("An MCP server's URL must be like https://example.com/mcp.")
        self.url = str(parsed)
        self._headers = {
            name: _checked_header(name, value) for name, value in (headers or {}).items()
        }
        # In "Bearer KEY" the secret is the last word. The path and the query may hold keys too.
        secrets = {name: value.rpartition(" ")[2] for name, value in self._headers.items()}
        secrets |= {**parsed.params, "password": parsed.password}
        secrets["URL path"] = parsed.path.rstrip("/")
        self.has_credentials = bool(parsed.userinfo) or "authorization" in map(
            str.lower, self._headers
        )
        self._origin = f"{parsed.scheme}://{parsed.netloc.decode()}"
        super().__init__(self._origin, secrets)
        keys = [value for name, value in secrets.items() if _KEY_NAME.fullmatch(name)]
        if parsed.userinfo:  # It is sent as a Basic header.
            keys.append(base64.b64encode(f"{parsed.username}:{parsed.password}".encode()).decode())
        self.keys = list(filter(_KEY.fullmatch, keys))

    def modes(self, prefers_modern: bool) -> tuple[str, ...]:
        return ("sse",) if self._is_sse else ("auto", "sse")

    def may_try_next_mode(self, mode: str, error: BaseException | None) -> bool:
        return is_refusal(error) and self._status in _SIGNS_OF_SSE

    @contextlib.asynccontextmanager
    async def open(self, mode: str, on_lost: Callable[[], object]) -> AsyncIterator[Any]:
        # Over SSE all answers share one stream, whose end is the end of the session.
        self.reconnects = is_sse = mode == "sse"
        self._note_status(0)

        async def on_response(response: httpx2.Response) -> None:
            """Note the status, and limit the size. The SDK limits only event streams."""
            if not response.headers.get("content-type", "").lower().startswith("text/event-stream"):
                assert isinstance(response.stream, httpx2.AsyncByteStream)
                response.stream = SizeLimitedStream(response.stream)
            is_post, status = response.request.method == "POST", response.status_code
            if is_post or is_sse:
                self._note_status(status)
            may_sign_in = self._can_sign_in and status in (401, 403)
            if is_sse and is_post and status >= 400 and not may_sign_in:
                on_lost()  # The SDK would leave the request waiting.

        http = new_http_client(
            headers=self._headers,
            auth=self.auth and UntimedAuth(self.auth, self.clock),
            timeout=None,  # The connection times each request as a whole.
            limits=httpx2.Limits(max_connections=None),  # Each running call holds one.
            event_hooks={"request": [self._note_token], "response": [on_response]},
        )
        async with self._keys_out_of_logs(), contextlib.AsyncExitStack() as stack:
            if is_sse:
                transport = sse_client(
                    self.url,
                    httpx_client_factory=lambda *_, **__: http,
                    max_sse_event_size=MAX_MESSAGE_BYTES,
                )
            else:
                transport = streamable_http_client(
                    self.url,
                    http_client=await stack.enter_async_context(http),
                    max_sse_event_size=MAX_MESSAGE_BYTES,
                    keep_open_on_network_error=True,
                )
            yield await stack.enter_async_context(transport)

    @contextlib.asynccontextmanager
    async def _keys_out_of_logs(self) -> AsyncIterator[None]:
        """Hide keys from the HTTP libraries' logs, which have each request's whole URL."""

        def hide(record: logging.LogRecord) -> bool:
            text = record.getMessage()
            if (safe := self.redacted(text.replace(self.url, self._origin))) != text:
                record.msg, record.args = safe, ()
            return True

        with contextlib.ExitStack() as stack:
            for logger in map(logging.getLogger, _URL_LOGGERS):
                logger.addFilter(hide)
                stack.callback(logger.removeFilter, hide)
            yield

    @property
    def _can_sign_in(self) -> bool:
        return self.auth is not None and (
            bool(self.tokens) or not isinstance(self.auth, SavedLogin)
        )

    async def _note_token(self, request: httpx2.Request) -> None:
        token = self.auth and request.headers.get("authorization", "").rpartition(" ")[2]
        if token and len(token) >= SHORTEST_SECRET and token not in self.tokens:
            self.tokens = [*self.tokens, token][-_TOKENS_KEPT:]

    def _note_status(self, status: int) -> None:
        self._status, self.is_refusing_credentials = status, status in (401, 403)

    @property
    def _http_error(self) -> str:
        if (status := self._status) < 400:
            return ""
        remedy = _REMEDIES.get(status, "")
        if status == 401 and isinstance(self.auth, SavedLogin):
            remedy = (
                f"Sign in with `{self.auth.command()}`, or check the credentials in its headers"
            )
        reason = f"{status} {httpx2.codes.get_reason_phrase(status)}".strip()
        return f"HTTP {reason}. {remedy}".strip()

    def describe_failure(self, error: BaseException | None) -> str:
        if isinstance(error, OAuthError):
            return self._describe_sign_in(error)
        cause = (error and error.__cause__) or error
        if isinstance(cause, TooLarge) or f"{MAX_MESSAGE_BYTES} byte limit" in str(cause):
            return f"sent {TOO_LARGE}"
        if isinstance(cause, httpx2.ConnectError):
            return f"could not be reached ({describe_error(cause)})"
        if self.reconnects and self._http_error:
            return f"refused a request: {self._http_error.rstrip('.')}"
        return f"broke off the connection ({describe_error(cause) if cause else 'no reason'})"

    def _describe_sign_in(self, error: OAuthError) -> str:
        if not isinstance(error, AuthorizationRequiredError):
            return f"could not be signed in to: {error}"
        if not isinstance(self.auth, SavedLogin):
            return f"needs a sign-in: {error}"
        lacks_scopes = error.challenge and error.challenge.insufficient_scope
        scopes = error.challenge.scopes if error.challenge and lacks_scopes else ()
        return f"needs a sign-in: {error}. Run `{self.auth.command(scopes)}`"

    def describe_refusal(self, message: str) -> str:
        if not self._http_error:
            return message
        is_generic = message in ("Server returned an error response", "Not Found")
        return self._http_error if is_generic else f"{message} ({self._http_error.rstrip('.')})"


def _checked_header(name: str, value: object) -> str:
    """Check a header here, because the HTTP library's own error would quote its value."""
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
        raise ToolDefinitionError("A header's name must be one word, without its value or a colon.")
    if not isinstance(value, str) or not re.fullmatch(r"[\t -~]*", value.strip()):
        raise ToolDefinitionError(f"The value of the header {name} must be one line of ASCII text.")
    return value.strip()
