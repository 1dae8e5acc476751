"""A server reached over streamable HTTP."""

import contextlib
import logging
import re
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

import httpx2
from mcp.client.streamable_http import streamable_http_client

from cyclops.mcp._client.peer import Peer
from cyclops.mcp._limits import MAX_MESSAGE_BYTES, TOO_LARGE
from cyclops.toolkit import ToolDefinitionError
from cyclops.toolkit._errors import describe_error

_NEVER_PROXIED = ("all://localhost", "all://127.0.0.1", "all://[::1]")
_URL_LOGGERS = ("httpx2", "mcp.client.streamable_http")
_CHECK_CREDENTIALS = "Check the credentials in its headers"
_CHECK_PATH = "Check the URL's path, often /mcp. The older SSE transport is not supported"
_REMEDIES = {401: _CHECK_CREDENTIALS, 403: _CHECK_CREDENTIALS, 404: _CHECK_PATH, 405: _CHECK_PATH}


class HttpPeer(Peer):
    modes = ("auto",)

    def __init__(self, url: str, headers: Mapping[str, str] | None) -> None:
        try:
            parsed = httpx2.URL(str(url).strip())
        except httpx2.InvalidURL:
            parsed = httpx2.URL()
        if parsed.scheme not in ("http", "https") or not parsed.host:
            raise ToolDefinitionError("An MCP server's URL must be like https://example.com/mcp.")
        self._url = str(parsed)
        self._headers = {
            name: _checked_header(name, value) for name, value in (headers or {}).items()
        }
        # In "Bearer KEY" the secret is the last word. The path and the query may hold keys too.
        secrets = {name: value.rpartition(" ")[2] for name, value in self._headers.items()}
        secrets |= {**parsed.params, "password": parsed.password}
        secrets["URL path"] = parsed.path.rstrip("/")
        self._origin = f"{parsed.scheme}://{parsed.netloc.decode()}"
        super().__init__(self._origin, secrets)

    @contextlib.asynccontextmanager
    async def open(self, on_lost: Callable[[], object]) -> AsyncIterator[Any]:
        self._http_error = ""
        http = httpx2.AsyncClient(
            headers=self._headers,
            timeout=None,  # The connection times each request as a whole.
            limits=httpx2.Limits(max_connections=None),  # Each running call holds one.
            mounts=dict.fromkeys(_NEVER_PROXIED),
            event_hooks={"response": [self._note_status_and_limit_size]},
        )
        async with (
            self._keys_out_of_logs(),
            http,
            streamable_http_client(
                self._url,
                http_client=http,
                max_sse_event_size=MAX_MESSAGE_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    @contextlib.asynccontextmanager
    async def _keys_out_of_logs(self) -> AsyncIterator[None]:
        """The libraries log each request's whole URL, at INFO."""

        def hide(record: logging.LogRecord) -> bool:
            text = record.getMessage()
            if (safe := self.redacted(text.replace(self._url, self._origin))) != text:
                record.msg, record.args = safe, ()
            return True

        with contextlib.ExitStack() as stack:
            for logger in map(logging.getLogger, _URL_LOGGERS):
                logger.addFilter(hide)
                stack.callback(logger.removeFilter, hide)
            yield

    async def _note_status_and_limit_size(self, response: httpx2.Response) -> None:
        """The SDK reports no status, and limits only event streams."""
        if not response.headers.get("content-type", "").lower().startswith("text/event-stream"):
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _SizeLimitedStream(response.stream)
        if response.request.method == "POST":
            status = response.status_code
            reason = f"{status} {httpx2.codes.get_reason_phrase(status)}".strip()
            self._http_error = (
                f"HTTP {reason}. {_REMEDIES.get(status, '')}" if status >= 400 else ""
            )

    def describe_failure(self, error: BaseException | None) -> str:
        cause = (error and error.__cause__) or error
        if isinstance(cause, _TooLarge):
            return f"sent {TOO_LARGE}"
        if isinstance(cause, httpx2.ConnectError):
            return f"could not be reached ({describe_error(cause)})"
        return f"broke off the connection ({describe_error(cause) if cause else 'no reason'})"

    def describe_refusal(self, message: str) -> str:
        if not self._http_error:
            return message
        is_generic = message in ("Server returned an error response", "Not Found")
        return (
            self._http_error.strip()
            if is_generic
            else f"{message} ({self._http_error.strip('. ')})"
        )


class _TooLarge(httpx2.RequestError):
    pass


class _SizeLimitedStream(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            size += len(chunk)
            if size > MAX_MESSAGE_BYTES:
                raise _TooLarge(TOO_LARGE)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


def _checked_header(name: str, value: object) -> str:
    """Checked here because the HTTP library's own error would quote the value."""
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
        raise ToolDefinitionError("A header's name must be one word, without its value or a colon.")
    if not isinstance(value, str) or not re.fullmatch(r"[\t -~]*", value.strip()):
        raise ToolDefinitionError(f"The value of the header {name} must be one line of ASCII text.")
    return value.strip()
