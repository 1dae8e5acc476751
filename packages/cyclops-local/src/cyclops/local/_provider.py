"""The entry point that core calls before each model call: one server for each model."""

import asyncio
import threading
from concurrent.futures import Future

from cyclops.core import Endpoint
from cyclops.local._server import Server, ServerSettings
from cyclops.local._weights import find_weights
from cyclops.toolkit._addons import PerProcess

# A forked child starts its own servers, because those of its parent end with the parent.
_servers: PerProcess[dict[str, Future[Server]]] = PerProcess(dict)
_lock = PerProcess(threading.Lock)


async def endpoint_for(model_id: str) -> Endpoint:
    """Start the model's server unless it is up. Callers on any loop share one start."""
    with _lock.get():
        servers = _servers.get()
        start = servers.get(model_id)
        if start is None or _needs_restart(start):
            start = servers[model_id] = Future()
            start.set_running_or_notify_cancel()  # One caller's abort must not fail the others.
            threading.Thread(
                target=_start, args=(model_id, start), name="cyclops-local", daemon=True
            ).start()
    server = start.result() if start.done() else await asyncio.wrap_future(start)
    return server.endpoint


def _needs_restart(start: Future[Server]) -> bool:
    return start.done() and (start.exception() is not None or not start.result().is_running())


def _start(model_id: str, start: Future[Server]) -> None:
    try:
        settings = ServerSettings.from_environment()
        start.set_result(Server(find_weights(model_id), settings))
    except BaseException as error:
        start.set_exception(error)
