"""The socket, the token and the web server behind `cyclops serve`."""

import hashlib
import ipaddress
import logging
import secrets
import socket
from collections.abc import Callable
from functools import partial
from typing import Any

import uvicorn
from starlette.requests import Request
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from cyclops.cli._failures import UsageError
from cyclops.cli._terminal.output import note, write
from cyclops.cli._user_code import TracebacksToStderr
from cyclops.memory import Store
from cyclops.server import create_app, owner_decides

_MIN_TOKEN_CHARS = 16
_COOKIE = "cyclops_token"


def listen(host: str, port: int, token: str | None) -> socket.socket:
    if token is not None and len(token) < _MIN_TOKEN_CHARS:
        raise UsageError(f"CYCLOPS_SERVE_TOKEN needs at least {_MIN_TOKEN_CHARS} characters.")
    if token is None and not _is_loopback(host):
        raise UsageError(
            f"Others can reach {host or 'that address'}, so it needs a token. Set "
            "CYCLOPS_SERVE_TOKEN, such as to the output of 'openssl rand -hex 16'."
        )
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise UsageError(
            f"Cannot listen: {error.strerror}. Try another --port or --host."
        ) from None


async def run_server(
    make_agent: Any, store: Store, name: str, listener: socket.socket, token: str | None
) -> None:
    make_app = partial(create_app, make_agent, store, name=name)
    app: ASGIApp = make_app() if token is None else _TokenApp(make_app, token)
    # There is no access log, because a URL may contain the token. Shutdown waits only briefly,
    # because the web UI keeps its event stream open.
    config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=1)
    logging.getLogger("cyclops").addHandler(TracebacksToStderr())
    # uvicorn would log each stream that it cuts at shutdown as an error.
    logging.getLogger("uvicorn").setLevel(logging.CRITICAL)
    host, port = listener.getsockname()[:2]
    write(f"Serving on http://{f'[{host}]' if ':' in host else host}:{port}/\n")
    if token is not None:
        note("Open it once with ?token=YOUR_TOKEN. Programs send Authorization: Bearer YOUR_TOKEN.")
    await uvicorn.Server(config).serve([listener])


class _TokenApp:
    """Whoever has the token is the one user. A visit with `?token=` trades it for a cookie."""

    def __init__(self, make_app: Callable[..., ASGIApp], token: str) -> None:
        self._app = make_app(identify=self._identify, may_decide=owner_decides)
        self._digest = _digest(token)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"] == "/":
            request = Request(scope)
            if self._matches_token(_digest(request.query_params.get("token", ""))):
                reply = RedirectResponse("./", 303)
                is_https = request.url.scheme == "https"
                reply.set_cookie(_COOKIE, self._digest, 30 * 86_400, httponly=True, secure=is_https)
                return await reply(scope, receive, send)
        return await self._app(scope, receive, send)

    def _identify(self, request: Request) -> str | None:
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        bearer = credentials.strip() if scheme.lower() == "bearer" else ""
        has_token = self._matches_token(_digest(bearer)) or self._matches_token(
            request.cookies.get(_COOKIE, "")
        )
        # The user has the same name as without a token, so that setting one hides no conversation.
        return "local" if has_token else None

    def _matches_token(self, digest: str) -> bool:
        return secrets.compare_digest(digest.encode(), self._digest.encode())


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
