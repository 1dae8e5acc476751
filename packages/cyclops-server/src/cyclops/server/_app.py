"""The ASGI app."""

from importlib.resources import files

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match, Route

from cyclops.core import ConfigurationError
from cyclops.memory import Store
from cyclops.server._http.bodies import json_response
from cyclops.server._http.guard import Guard, Identify
from cyclops.server._http.rate_limit import RateLimit
from cyclops.server._protocols.routes import protocol_routes
from cyclops.server._runs.agents import MakeAgent
from cyclops.server._runs.lifetime import Lifetime
from cyclops.server._runs.manager import DEFAULT_NAME, Runs
from cyclops.server._runs.permissions import MayDecide, Permissions, owner_decides
from cyclops.server._web_ui.conversation_routes import conversation_routes
from cyclops.server._web_ui.decision_routes import decision_routes
from cyclops.server._web_ui.inbox_routes import inbox_routes
from cyclops.toolkit._addons import require_positive

# The system's own table is not used, because on Windows it may call JavaScript text/plain.
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def create_app(
    make_agent: MakeAgent,
    store: Store,
    *,
    identify: Identify | None = None,
    may_decide: MayDecide | None = None,
    name: str = DEFAULT_NAME,
    max_runs_per_user: int = 10,
    max_requests_per_minute: int = 3_000,
) -> Starlette:
    """An ASGI app with `POST /ag-ui`, `POST /ai-sdk`, the web UI at `/` and its JSON at `/api`.

    `make_agent(session, user)` builds the agent of that user's conversation. With a third
    parameter it also gets a `Client`, with what the browser has sent. `identify(request)`
    gives the user's id, or `None` for a 401; without it, only this machine is served.
    `may_decide(user, owner, call)` says who may see and answer a pending call. It is required with
    `identify`. Give `owner_decides` if users approve their own calls. Past either limit, a user
    gets status 429. Apps with the same `name` and database continue each other's runs.
    """
    if not isinstance(store, Store):
        raise ConfigurationError("store takes what open_store(url) returns.")
    if not all(map(callable, [make_agent, *filter(None, [identify, may_decide])])):
        raise ConfigurationError("make_agent, identify and may_decide take functions.")
    if identify and not may_decide:
        raise ConfigurationError(
            "With identify, say who may approve a call, or a customer could approve their own "
            "refund. Pass may_decide=lambda user, owner, call: user in STAFF, or "
            "may_decide=owner_decides (from cyclops.server) if users approve their own calls."
        )
    require_positive(
        max_runs_per_user=max_runs_per_user, max_requests_per_minute=max_requests_per_minute
    )
    permissions = Permissions(may_decide or owner_decides)
    runs = Runs(make_agent, store, name, permissions, max_runs_per_user)
    lifetime = Lifetime(runs.runner)
    return Starlette(
        routes=[
            *protocol_routes(runs),
            *conversation_routes(runs),
            *inbox_routes(runs),
            *decision_routes(runs),
            *_static_routes(),
        ],
        middleware=[
            Middleware(Guard, identify, RateLimit(max_requests_per_minute)),
            Middleware(lifetime.middleware),
        ],
        exception_handlers={HTTPException: _no_such_route},
        lifespan=lifetime.lifespan,
    )


def _static_routes() -> list[Route]:
    def route(name: str, content: bytes) -> Route:
        async def serve(_: Request) -> Response:
            return Response(content, media_type=_TYPES[name.rpartition(".")[2]])

        return Route("/" if name == "index.html" else f"/static/{name}", serve)

    folder = files("cyclops.server") / "static"
    known = [file for file in folder.iterdir() if file.name.rpartition(".")[2] in _TYPES]
    return [route(file.name, file.read_bytes()) for file in known]


async def _no_such_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    reply = json_response({"error": f"{error.detail}."}, error.status_code)
    if error.status_code == 405:
        routes = [r for r in request.app.routes if r.matches(request.scope)[0] is not Match.NONE]
        reply.headers["allow"] = ", ".join(sorted({m for route in routes for m in route.methods}))
    return reply
