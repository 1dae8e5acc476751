"""The HTTP client under a connection: its proxies, its limit on size, and its signing in."""

import functools
import os
import ssl
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

import httpx2

from cyclops.mcp._client.clock import Clock
from cyclops.mcp._limits import MAX_MESSAGE_BYTES, TOO_LARGE

_NEVER_PROXIED = ("all://localhost", "all://127.0.0.1", "all://[::1]")


def new_http_client(**options: Any) -> httpx2.AsyncClient:
    tls = _tls_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
    return httpx2.AsyncClient(mounts=dict.fromkeys(_NEVER_PROXIED), verify=tls, **options)


@functools.lru_cache(maxsize=1)
def _tls_context(*variables: str | None) -> ssl.SSLContext:
    """A cached TLS context, because reading the certificates again would delay every connection."""
    return httpx2.create_ssl_context()


class TooLarge(httpx2.RequestError):
    pass


class SizeLimitedStream(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            size += len(chunk)
            if size > MAX_MESSAGE_BYTES:
                raise TooLarge(TOO_LARGE)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


class UntimedAuth(httpx2.Auth):
    """Stops the clock while `auth` works, since it may be waiting for a person in a browser."""

    def __init__(self, auth: httpx2.Auth, clock: Clock) -> None:
        self._auth, self._clock = auth, clock

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        flow, response = self._auth.async_auth_flow(request), None
        try:
            while True:
                with self._clock.stopped():
                    request = await (anext(flow) if response is None else flow.asend(response))
                response = yield request
        except StopAsyncIteration:
            pass
        finally:
            await flow.aclose()
