"""Pooled connections, each to the very address that the guard checked."""

import base64
import contextlib
import functools
import ssl
import threading
from collections.abc import AsyncIterator, Iterable
from itertools import zip_longest

import httpcore
import httpx

from cyclops.toolkit import PerLoop, ToolDefinitionError, ToolError, run_in_thread
from cyclops.toolkit._addons import OUTCOME_UNKNOWN, PerProcess
from cyclops.tools.web._guard import Guard, Origin

USER_AGENT = "Mozilla/5.0 (compatible; Cyclops)"
_MAX_CONNECTIONS = 32
_KEEP_ALIVE_S = 30
_NEXT_ADDRESS_AFTER_S = 3
_tls_lock = PerProcess(threading.Lock)


class Connections:
    """One pool for each event loop.

    It uses httpx's transport without a client, so there are no cookies, no automatic redirects,
    no logged URLs and no proxy variables.
    """

    def __init__(
        self, guard: Guard | None, proxy: str | None, ssl_context: ssl.SSLContext | None
    ) -> None:
        if ssl_context is not None and not isinstance(ssl_context, ssl.SSLContext):
            raise ToolDefinitionError("ssl_context must be an ssl.SSLContext.")
        self._guard, self._tls = guard, ssl_context
        self._proxy = None if proxy is None else httpx.Proxy(configured_url("proxy", proxy))
        self.proxy_headers: dict[str, str] = {}
        """What is sent to the proxy, which may echo it on an error page."""
        if self._proxy and self._proxy.raw_auth:
            login = base64.b64encode(b":".join(self._proxy.raw_auth)).decode()
            self.proxy_headers["proxy-authorization"] = f"Basic {login}"
        self._pools = PerLoop(self._new_pool, lambda pool: pool.aclose())

    @contextlib.asynccontextmanager
    async def open(self, request: httpx.Request) -> AsyncIterator[httpx.Response]:
        """Send a request, and give its response with the body still unread."""
        if self._guard and self._proxy:  # The pool dials the proxy, so it never sees the host.
            await self._guard.resolve(
                request.url.raw_host.decode(), Origin.of(request.url).port or 0
            )
        self._tls = self._tls or await run_in_thread(_shared_tls)
        pool = await self._pools.get()
        try:
            response = await pool.handle_async_request(request)
            async with contextlib.aclosing(response):
                response.request = request
                yield response
        except (httpx.TransportError, OSError) as error:
            host, cause = request.url.host, str(error) or type(error).__name__
            if isinstance(error, httpx.ConnectError | httpx.ProxyError):
                raise ToolError(f"Could not connect to {host}: {cause}") from None
            outcome = "" if request.method == "GET" else f" {OUTCOME_UNKNOWN}"
            raise ToolError(f"The exchange with {host} broke off ({cause}).{outcome}") from None

    def _new_pool(self) -> httpx.AsyncHTTPTransport:
        assert self._tls
        limits = httpx.Limits(max_connections=_MAX_CONNECTIONS, keepalive_expiry=_KEEP_ALIVE_S)
        transport = httpx.AsyncHTTPTransport(self._tls, limits=limits, proxy=self._proxy)
        if self._guard and not self._proxy:
            # httpx has no option for a network backend, so its private pool is replaced. The
            # `del` raises if httpx renames the pool, where an assignment would skip the guard.
            del transport._pool
            transport._pool = httpcore.AsyncConnectionPool(
                self._tls,
                max_connections=_MAX_CONNECTIONS,
                keepalive_expiry=_KEEP_ALIVE_S,
                network_backend=_GuardedBackend(self._guard),
            )
        return transport


class _GuardedBackend(httpcore.AsyncNetworkBackend):
    """Connects to the checked address, while pooling and TLS still use the host's name."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[httpcore.SOCKET_OPTION] | None = None,
    ) -> httpcore.AsyncNetworkStream:
        *others, last = _interleave_families(await self._guard.resolve(host, port))
        backend = httpcore.AnyIOBackend()
        for address in others:
            with contextlib.suppress(httpcore.ConnectError, httpcore.ConnectTimeout):
                return await backend.connect_tcp(address, port, _NEXT_ADDRESS_AFTER_S)
        return await backend.connect_tcp(last, port, timeout)


def _interleave_families(addresses: list[str]) -> list[str]:
    """Alternate IPv6 and IPv4, so that a dead route to one does not use up the timeout."""
    first = [address for address in addresses if (":" in address) == (":" in addresses[0])]
    other = [address for address in addresses if address not in first]
    return [address for pair in zip_longest(first, other) for address in pair if address]


def configured_url(setting: str, text: str) -> httpx.URL:
    """Parse a configured URL. An error does not quote it, since it may have a password."""
    with contextlib.suppress(httpx.InvalidURL, AttributeError):
        url = httpx.URL(text.strip())
        if url.scheme in ("http", "https") and url.raw_host:
            return url
    raise ToolDefinitionError(f"{setting} must be a URL that starts with http:// or https://.")


def _shared_tls() -> ssl.SSLContext:
    with _tls_lock.get():
        return _build_tls()


@functools.cache
def _build_tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()
