"""What every request passes before a route sees it, and the headers of every reply."""

import html
import ipaddress
from collections.abc import Awaitable, Callable
from urllib.parse import unquote

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cyclops.server._http.bodies import json_response
from cyclops.server._http.failures import Refusal, logged_refusal_for
from cyclops.server._http.rate_limit import RateLimit
from cyclops.toolkit import maybe_await

Identify = Callable[[Request], str | Awaitable[str | None] | None]

LOCAL_USER = "local"
_ERROR_PAGE = (
    '<!doctype html><html lang="en"><meta charset="utf-8"><title>Cyclops</title>'
    '<meta name="viewport" content="width=device-width"><link rel="stylesheet" '
    'href="static/style.css"><main><p class="empty">{}</p></main></html>'
)
_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        b"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]


class Guard:
    def __init__(self, app: ASGIApp, identify: Identify | None, limit: RateLimit) -> None:
        self._app, self._identify, self._limit = app, identify, limit

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        has_started = False

        async def send_with_headers(message: Message) -> None:
            nonlocal has_started
            if message["type"] == "http.response.start":
                has_started, message["headers"] = True, [*message["headers"], *_HEADERS]
            await send(message)

        try:
            request = Request(scope)
            _require_own_origin(request)
            if scope["path"].endswith("/static/style.css"):  # The page for a 401 needs it.
                return await self._app(scope, receive, send_with_headers)
            scope["cyclops.user"] = user = await self._user_of(request)
            _require_same_user(request, user)
            _require_json(request)
            with self._limit.request_of(user):
                await self._app(scope, receive, send_with_headers)
        except Exception as error:
            refusal = logged_refusal_for(error)
            if not has_started:
                await _reply_for(Request(scope), refusal)(scope, receive, send_with_headers)

    async def _user_of(self, request: Request) -> str:
        if self._identify is None:
            _require_loopback(request)
            return LOCAL_USER
        user = await maybe_await(self._identify(request))
        if not user:
            raise Refusal(401, "You are not signed in. Sign in, and reload the page.")
        if not isinstance(user, str):
            raise TypeError(f"identify must give text or None, not a {type(user).__name__}.")
        return user


def user_of(request: Request) -> str:
    return str(request.scope["cyclops.user"])


def _reply_for(request: Request, refusal: Refusal) -> Response:
    if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
        reply: Response = HTMLResponse(
            _ERROR_PAGE.format(html.escape(str(refusal))), refusal.status
        )
    else:
        reply = json_response({"error": str(refusal)}, refusal.status)
    if refusal.status == 429:
        reply.headers["retry-after"] = "60"
    return reply


def _require_same_user(request: Request, user: str) -> None:
    """The web UI names whom it was loaded for, since the login may have changed in another tab."""
    if unquote(request.headers.get("x-cyclops-user", "")) not in ("", user):
        raise Refusal(401, "Someone else has signed in since. Reload the page.")


def _require_own_origin(request: Request) -> None:
    """X-Forwarded-Host is trusted, because a page on another site cannot set it."""
    headers = request.headers
    if (origin := headers.get("origin")) is not None:
        hosts = headers.get("host", ""), headers.get("x-forwarded-host", "").partition(",")[0]
        scheme, _, place = origin.lower().partition("://")
        forwarded = headers.get("x-forwarded-proto", "").partition(",")[0].strip().lower()
        # Anyone on the network can put a script into the plain HTTP page of the same host.
        is_downgraded = "https" in (forwarded, request.scope["scheme"]) and scheme != "https"
        if is_downgraded or place not in {host.lower() for host in hosts if host}:
            raise Refusal(403, "The request comes from another site. Serve both from one origin.")


def _require_json(request: Request) -> None:
    """A form on another site can post any other type without asking."""
    given = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if request.method == "POST" and given != "application/json":
        raise Refusal(415, "Send the body with Content-Type: application/json.")


def _require_loopback(request: Request) -> None:
    """Checking Host stops DNS rebinding, and checking the peer's address stops a forged Host."""
    host = request.headers.get("host", "").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    peer = request.client.host if request.client else ""  # A Unix socket has no address.
    if not (name == "localhost" or _is_loopback(name)) or _is_loopback(peer) is False:
        raise Refusal(
            403,
            "This server has no sign-in, so it answers only this machine, as localhost. "
            "To serve others, give create_app an identify function.",
        )


def _is_loopback(text: str) -> bool | None:
    """Returns `None` if `text` is not an IP address."""
    try:
        return ipaddress.ip_address(text.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return None
