"""One model call from request to message: its wire, its retries and its price."""

import asyncio
import random
from collections.abc import Callable

from cyclops.core._data.errors import AuthenticationError, ProviderError
from cyclops.core._data.messages import AssistantMessage
from cyclops.core._data.model import Model
from cyclops.core._data.usage import Usage
from cyclops.core._models.failures import (
    bad_ending,
    incomplete_reply,
    keys_in_env,
    secrets_in_url,
    without_secrets,
)
from cyclops.core._models.limiter import limited
from cyclops.core._models.prompted_reply import PromptedReply
from cyclops.core._models.prompted_tools import PromptedTools
from cyclops.core._models.providers import find_route, wire_class
from cyclops.core._models.reply_builder import OnEvent, ReplyBuilder
from cyclops.core._models.request import ModelOptions, ModelRequest, Route, Wire
from cyclops.toolkit._addons import log

_FIRST_BACKOFF_S, _MAX_BACKOFF_S = 0.5, 8
_MAX_PAUSES = 20

_Way = tuple[Route, Wire, PromptedTools]


class ModelClient:
    """An agent's way to its models. It keeps their wires, and with them what each has learned."""

    def __init__(self) -> None:
        self._known: dict[tuple[str | None, ...], tuple[Wire, PromptedTools]] = {}
        self._last: tuple[ModelOptions, Model, bool, _Way] | None = None

    async def call(
        self, on_usage: Callable[[Usage], None], request: ModelRequest, on_event: OnEvent
    ) -> AssistantMessage:
        """`on_usage` also hears what an attempt used before it failed."""
        model, options = request.model, request.options
        route, wire, prompted = await self._way_to(request)
        retries = pauses = heard = 0
        while True:
            if not pauses:
                sent = prompted.rewrite(request) if prompted.is_needed(request, route) else request
                builder = PromptedReply if request.tools and sent is not request else ReplyBuilder
                reply = builder(model, wire.api, request.tools, on_event)
            try:
                await limited(options.limiter, _attempt, wire, sent, route, reply, on_usage)
            except ProviderError as caught:
                error = caught
            else:
                if reply.is_finished:
                    return reply.message
                pauses, heard = pauses + 1, len(reply.message.content)
                if pauses > _MAX_PAUSES:
                    raise bad_ending("pause_turn", f"it paused over {_MAX_PAUSES} times")
                continue
            in_request = (
                route.api_key,
                *(model.headers or {}).values(),
                *secrets_in_url(route.base_url),
            )
            without_secrets(error, *in_request, *keys_in_env())
            if len(reply.message.content) > heard:  # Listeners have it, and a retry would differ.
                raise error
            if isinstance(error, AuthenticationError) and self._last:
                # The key in the environment may have been replaced since the route was found.
                refused_key, self._last = route.api_key, None
                route, wire, prompted = await self._way_to(request)
                if route.api_key != refused_key:
                    continue
            if not (prompted.adapt(error, sent) or wire.adapt(error)):
                await _wait_to_retry(error, retries, options)
                retries += 1

    async def _way_to(self, request: ModelRequest) -> _Way:
        """Found once for a run's options. A plugin is asked each time: its server may have died."""
        options, model, has_tools = request.options, request.model, bool(request.tools)
        last = self._last
        if last and last[0] is options and last[1] is model and last[2] == has_tools:
            return last[3]
        route = await find_route(request)
        key = route.wire, route.base_url, model.provider, model.id
        if key not in self._known:
            self._known[key] = wire_class(route.wire)(), PromptedTools()
        way = route, *self._known[key]
        self._last = None if route.endpoint else (options, model, has_tools, way)
        return way


async def context_window(request: ModelRequest) -> int:
    """The model's window. A local model is started, because only its server knows."""
    if request.model.provider.startswith("ollama") and request.options.router is None:
        from cyclops.core._models.ollama import window_of_ollama

        return await window_of_ollama(request, await find_route(request))
    endpoint = (await find_route(request)).endpoint if request.model.provider == "local" else None
    return (endpoint or request.model).context_window


async def _attempt(
    wire: Wire,
    request: ModelRequest,
    route: Route,
    reply: ReplyBuilder,
    on_usage: Callable[[Usage], None],
) -> None:
    reply.is_paused = False
    try:
        await wire.send(request, route, reply)
    finally:
        usage = reply.take_usage()
        if usage or reply.is_finished:
            on_usage(usage or Usage())
    if not (reply.is_finished or reply.is_paused):
        raise incomplete_reply()
    await reply.flush()


async def _wait_to_retry(error: ProviderError, retries: int, options: ModelOptions) -> None:
    if not error.retryable or retries >= options.max_retries:
        raise error
    delay, cap_ms = error.retry_after, options.max_retry_delay_ms
    if delay is None:
        delay = min(_FIRST_BACKOFF_S * 2 ** min(retries, 8), _MAX_BACKOFF_S)
        delay *= random.uniform(0.75, 1)
    elif cap_ms is not None and delay * 1000 > cap_ms:
        error.args = (f"{error} The server asks to wait {delay:.0f} s",)
        raise error.with_remedy("max_retry_delay_ms", ", over max_retry_delay_ms.")
    log.info("Retrying in %.1f s: %s", delay, error, extra={"cyclops_event": "retry"})
    await asyncio.sleep(delay)
