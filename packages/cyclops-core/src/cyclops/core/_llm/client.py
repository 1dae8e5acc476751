"""One model call from request to message, with the only retry layer."""

import asyncio
import contextlib
import random
from collections.abc import AsyncGenerator, Callable
from typing import Any

from cyclops.core._config import Settings
from cyclops.core._errors import ProviderError
from cyclops.core._llm import lite
from cyclops.core._llm.assembler import Assembler
from cyclops.core._llm.encoder import encode, wire_name
from cyclops.core._llm.failures import keys_in_env, without_secrets
from cyclops.core._llm.model import CHAT_API, RESPONSES_API, Model
from cyclops.core._llm.payload import Payload, PayloadBuilder
from cyclops.core._llm.request import OnEvent, Request
from cyclops.core._llm.route import Route, find_route
from cyclops.core._messages import AssistantMessage
from cyclops.core._usage import Usage
from cyclops.toolkit._log import log
from cyclops.toolkit._runtime.threads import maybe_await

_FIRST_BACKOFF_S, _MAX_BACKOFF_S = 0.5, 8


class ModelClient:
    """An agent's way to its models."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._builders: dict[tuple[str, str, str | None], PayloadBuilder] = {}

    async def context_window(self, model: Model) -> int:
        if self.settings.stream_fn is not None or model.provider != "local":
            return model.context_window
        started = (await find_route(Request(model, "", [], []), self.settings)).started
        return started.context_window if started else model.context_window

    async def complete(
        self, request: Request, on_event: OnEvent, on_usage: Callable[[Usage], None]
    ) -> AssistantMessage:
        settings, model = self.settings, request.model
        route = await find_route(request, settings)
        key = model.provider, model.id, route.base_url
        builder = self._builders.get(key) or self._builders.setdefault(
            key, PayloadBuilder(settings)
        )
        names = {wire_name(tool.name): tool.name for tool in request.tools}
        retries = 0
        while True:
            payload = builder.build(request, route)
            reply = Assembler(model, names, settings.think_tags, payload.naive)
            reply.priced_as_answered = settings.router is not None
            try:
                return await self._attempt(payload, route, model, reply, on_event, on_usage)
            except ProviderError as caught:
                error = caught
            without_secrets(error, route.api_key, *(model.headers or {}).values(), *keys_in_env())
            # Listeners cannot be asked to forget what they have heard of a reply.
            if reply.message.content:
                raise error
            if not builder.adapt(error, payload):
                await self._wait_to_retry(error, retries)
                retries += 1

    async def _attempt(
        self,
        payload: Payload,
        route: Route,
        model: Model,
        reply: Assembler,
        on_event: OnEvent,
        on_usage: Callable[[Usage], None],
    ) -> AssistantMessage:
        events, completed = reply.events, False
        try:
            async with contextlib.aclosing(await self._send(payload, route, model)) as reads:
                async for chunks in reads:
                    for chunk in chunks:
                        reply.feed(chunk)
                        for event in events:
                            await on_event(event)
                        events.clear()
            reply.end()
            completed = True
        finally:
            usage = reply.record_usage()
            if completed or usage.total_tokens:
                on_usage(usage)
        for event in events:
            await on_event(event)
        return reply.message

    async def _send(
        self, payload: Payload, route: Route, model: Model
    ) -> AsyncGenerator[list[Any], None]:
        settings, edited = self.settings, None
        if settings.on_payload is not None:
            shown = payload.as_dict()
            returned = await maybe_await(settings.on_payload(shown, model))
            edited = shown if returned is None else returned
        if route.direct:
            from cyclops.core._llm import direct

            assert route.base_url is not None
            headers = {"Content-Type": "application/json", **(model.headers or {})}
            if route.api_key:
                headers.setdefault("Authorization", f"Bearer {route.api_key.strip()}")
            body = payload.body() if edited is None else encode(edited)
            return direct.stream(route.base_url, headers, body, settings.timeout)
        arguments = dict(edited or payload.as_dict())
        if arguments.get("model") == model.id:
            arguments["model"] = _litellm_name(model, route, settings.router)
        given = {
            "api_base": route.base_url,
            "api_key": route.api_key,
            "extra_headers": model.headers,
        }
        arguments |= {name: value for name, value in given.items() if value}
        return lite.stream(arguments, settings.router, settings.timeout)

    async def _wait_to_retry(self, error: ProviderError, retries: int) -> None:
        if not error.retryable or retries >= self.settings.max_retries:
            raise error
        delay, cap_ms = error.retry_after, self.settings.max_retry_delay_ms
        if delay is None:
            delay = min(_FIRST_BACKOFF_S * 2 ** min(retries, 8), _MAX_BACKOFF_S) * random.uniform(
                0.75, 1
            )
        elif cap_ms is not None and delay * 1000 > cap_ms:
            error.args = (
                f"{error} The server asks to wait {delay:.0f} s, over max_retry_delay_ms.",
            )
            raise error
        log.info("Retrying in %.1f s: %s", delay, error)
        await asyncio.sleep(delay)


def _litellm_name(model: Model, route: Route, router: Any) -> str:
    if router is not None:
        return model.id if model.id in router.registry().names() else str(model)
    if model.api == RESPONSES_API and model.provider == "openai":
        return f"openai/responses/{model.id.removeprefix('responses/')}"
    if route.started or model.api == CHAT_API or (route.base_url and not model.provider):
        return f"openai/{model.id}"
    # LiteLLM's `ollama/` fakes tools by prompt; `ollama_chat/` sends real ones.
    return f"ollama_chat/{model.id}" if model.provider == "ollama" else str(model)
