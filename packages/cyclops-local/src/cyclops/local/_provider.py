"""The entry point that core calls before each model call: one server for each model."""

import asyncio
import os
import threading
from concurrent.futures import Future

from cyclops.core import Endpoint
from cyclops.local._server import Server, ServerSettings
from cyclops.local._weights import find_weights

_servers: dict[str, Future[Server]] = {}
_lock = threading.Lock()


async def endpoint_for(model_id: str) -> Endpoint:
    """Start the model's server unless it is up. Callers on any loop share one start."""
    with _lock:
        start = _servers.get(model_id)
        if start is None or _is_lost(start):
            start = _servers[model_id] = Future()
            start.set_running_or_notify_cancel()  # One caller's abort must not fail the others.
            threading.Thread(
                target=_start, args=(model_id, start), name="cyclops-local", daemon=True
            ).start()
    server = start.result() if start.done() else await asyncio.wrap_future(start)
    return server.endpoint


def _is_lost(start: Future[Server]) -> bool:
    return start.done() and (start.exception() is not None or not start.result().is_running())


def _start(model_id: str, start: Future[Server]) -> None:
    try:
        settings = ServerSettings.from_environment()
        start.set_result(Server(find_weights(model_id), settings))
    except BaseException as error:
        start.set_exception(error)


def _forget_servers() -> None:
    global _lock
    _lock = threading.Lock()
    _servers.clear()


if hasattr(os, "register_at_fork"):  # The parent's servers end with the parent.
    os.register_at_fork(after_in_child=_forget_servers)
