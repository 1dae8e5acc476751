"""Serving streamable HTTP, to the callers that are meant to reach it."""

import asyncio
import contextlib
import hmac
import ipaddress
import re
import socket
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import uvicorn
from mcp.server import Server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from cyclops.mcp._limits import MAX_MESSAGE_BYTES
from cyclops.toolkit import CyclopsError, ToolDefinitionError

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
_SHORTEST_TOKEN = 16


class _ServerWithoutSignalHandlers(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Signals are the program's to handle.


async def serve_http(
    server: Server[Any],
    host: str,
    port: int,
    token: str | None,
    allowed_origins: Iterable[str],
    on_ready: Callable[[str], object] | None,
) -> None:
    if token is not None and not re.fullmatch(
        rf"[!-~]{{{_SHORTEST_TOKEN},}}", token := token.strip()
    ):
        raise ToolDefinitionError(
            f"The token must be {_SHORTEST_TOKEN} or more ASCII characters, without spaces."
        )
    with _listen(host, port, needs_loopback=token is None) as listener:
        address, port = listener.getsockname()[:2]
        own_name = f"[{address}]" if ":" in address else address
        local = [name + ports for name in _LOOPBACK for ports in ("", ":*")]
        given = [allowed_origins] if isinstance(allowed_origins, str) else allowed_origins
        origins = [origin.rstrip("/") for origin in given]
        security = TransportSecuritySettings(
            # The Host check stops DNS rebinding. A token stops that too, and lets a proxy use
            # any host name.
            validate_host=token is None,
            allowed_hosts=[*local, f"{own_name}:*", f"{host}:*"],
            allowed_origins=[*(f"http://{n}" for n in local), *origins],
        )
        app: ASGIApp = server.streamable_http_app(
            transport_security=security, max_request_body_size=MAX_MESSAGE_BYTES
        )
        if token:
            app = _with_token(app, token)
        if origins:  # Outermost, since a browser asks for permission without the token.
            app = CORSMiddleware(
                app,
                allow_origins=origins,
                allow_methods=("GET", "POST", "DELETE"),
                allow_headers=("*",),
                expose_headers=("mcp-session-id",),
            )
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            ws="none",
            timeout_graceful_shutdown=1,
        )
        web = _ServerWithoutSignalHandlers(config)
        serving = asyncio.create_task(web.serve([listener]))
        try:
            if on_ready:
                on_ready(f"http://{own_name}:{port}/mcp")
            await asyncio.shield(serving)
        finally:
            web.should_exit = True
            await asyncio.wait([serving])


def _listen(host: str, port: int, needs_loopback: bool) -> socket.socket:
    if not 0 <= port <= 65535:
        raise ToolDefinitionError(f"The port must be from 0 to 65535, not {port}.")
    try:
        found = socket.getaddrinfo(host.strip("[]") or "0.0.0.0", port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        if needs_loopback and not ipaddress.ip_address(address[0]).is_loopback:
            raise ToolDefinitionError(
                f"Other machines could reach {host!r}, so it needs a bearer token."
            ).with_remedy("mcp_token", " Pass token=.")
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise CyclopsError(f"Cannot listen on {host}, port {port}: {error}.") from None
    # Accepted sockets inherit this. Without it, small replies wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _with_token(app: ASGIApp, token: str) -> ASGIApp:
    refusal = PlainTextResponse("A bearer token is required.", 401, {"www-authenticate": "Bearer"})

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            scheme, _, given = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(
                given.strip(), token.encode()
            ):
                return await refusal(scope, receive, send)
        return await app(scope, receive, send)

    return guarded
