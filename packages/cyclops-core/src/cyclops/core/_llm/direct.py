"""The direct transport: Chat Completions over aiohttp."""

import asyncio
import contextlib
import json
import urllib.request
from collections.abc import AsyncGenerator
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from cyclops.core._errors import ConfigurationError, ProviderError
from cyclops.core._llm.failures import incomplete_reply, provider_error, silent_server
from cyclops.toolkit._loops import PerLoop

_MAX_RESPONSE_BYTES = 256 * 2**20
_MAX_ERROR_BYTES = 2**16
_CONNECT_TIMEOUT_S = 30
_LINGER_S = 1

_sessions = PerLoop(
    lambda: aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
    ),
    aiohttp.ClientSession.close,
)


async def stream(
    base_url: str, headers: dict[str, str], body: bytes, timeout: float | None
) -> AsyncGenerator[list[Any], None]:
    """Yield the chunks of each read. `None` among them is the `[DONE]` marker."""
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise ConfigurationError(
            "The API key or a header has a line break or a non-ASCII character."
        )
    session = await _sessions.get()
    path, _, query = base_url.partition("?")
    limits = aiohttp.ClientTimeout(
        connect=min(timeout or _CONNECT_TIMEOUT_S, _CONNECT_TIMEOUT_S), sock_read=timeout
    )
    try:
        async with session.post(
            f"{path}/chat/completions{'?' if query else ''}{query}",
            data=body,
            headers=headers,
            timeout=limits,
            proxy=_proxy_for(base_url),
            allow_redirects=False,
        ) as response:
            if response.status >= 300:
                raise await _refusal(response)
            decoder = _Decoder()
            while data := await response.content.readany():
                if chunks := decoder.feed(data):
                    yield chunks
                if decoder.done:
                    await _let_response_end(response)
                    return
            yield decoder.end()
    except aiohttp.SocketTimeoutError:
        raise silent_server(timeout) from None
    except aiohttp.ClientPayloadError:
        raise incomplete_reply() from None
    except (aiohttp.ClientError, OSError) as error:
        cause = getattr(error, "os_error", None) or getattr(error, "message", None) or error
        raise ProviderError(
            f"Cannot reach {path}: {cause}. Check that the server is up and api_base is right.",
            code="connection",
            retryable=not isinstance(error, aiohttp.ClientSSLError),
        ) from None


class _Decoder:
    """Bytes to chunks, from server-sent events or from one plain JSON reply, however split."""

    def __init__(self) -> None:
        self.done = False
        self._size = 0
        self._unended: list[bytes] = []
        self._data: list[bytes] = []
        self._plain: list[bytes] = []
        self._is_stream = False

    def feed(self, data: bytes) -> list[Any]:
        self._size += len(data)
        if self._size > _MAX_RESPONSE_BYTES:
            raise ProviderError("The server's reply is over 256 MiB. Set max_tokens.")
        self._unended.append(data)
        if b"\n" not in data and b"\r" not in data:
            return []
        lines = b"".join(self._unended).splitlines()
        self._unended = [] if data.endswith((b"\n", b"\r")) else [lines.pop()]
        chunks: list[Any] = []
        for line in lines:
            if not line:
                continue
            if not self._is_stream:
                line = line.removeprefix(b"\xef\xbb\xbf")
                self._plain.append(line)
            if line.startswith(b"data:") and not self.done:
                self._is_stream = True
                self._take(line[5:].strip(), chunks)
        return chunks

    def _take(self, data: bytes, chunks: list[Any]) -> None:
        if data == b"[DONE]":
            if self._data:
                raise _not_json(b" ".join(self._data))
            self.done = True
            chunks.append(None)
        elif data:
            # An event may span several lines. It is whole once it is JSON.
            self._data.append(data)
            try:
                chunks.append(json.loads(b"\n".join(self._data).decode(errors="replace")) or {})
                self._data.clear()
            except (ValueError, RecursionError):
                if len(self._data) > 1000:
                    raise _not_json(self._data[0]) from None

    def end(self) -> list[Any]:
        chunks = self.feed(b"\n")
        if self._data:
            raise incomplete_reply()
        if self._is_stream or not self._plain:
            return chunks
        try:
            return [json.loads(b"\n".join(self._plain)), None]
        except (ValueError, RecursionError):
            raise _not_json(b" ".join(self._plain)) from None


def _not_json(data: bytes) -> ProviderError:
    text = data[:_MAX_ERROR_BYTES].decode(errors="replace")
    return provider_error(None, f"the server's reply is not Chat Completions JSON: {text}")


async def _refusal(response: aiohttp.ClientResponse) -> ProviderError:
    data = b""
    while len(data) < _MAX_ERROR_BYTES and (more := await response.content.read(_MAX_ERROR_BYTES)):
        data += more
    body: Any = data.decode(errors="replace") or response.reason
    with contextlib.suppress(ValueError, RecursionError):  # A gateway's error page stays text.
        body = json.loads(data)
    return provider_error(response.status, body, response.headers)


async def _let_response_end(response: aiohttp.ClientResponse) -> None:
    """The connection can be reused only once the body has ended, which may trail the marker."""
    if not response.content.is_eof():
        try:
            async with asyncio.timeout(_LINGER_S):
                await response.content.wait_eof()
        except (TimeoutError, aiohttp.ClientError):
            response.close()


@lru_cache(maxsize=64)
def _proxy_for(url: str) -> str | None:
    # aiohttp's own look-up costs two thread hops a request, and also reads ~/.netrc.
    parts = urlsplit(url)
    if parts.hostname in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(
        parts.netloc
    ):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
