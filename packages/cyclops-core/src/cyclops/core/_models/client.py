"""One model call from request to reply: its adapter, its retries and its price."""

import asyncio
import contextlib
import inspect
import random
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import NamedTuple, Protocol
from weakref import WeakMethod

from cyclops.core._data.errors import (
    AuthenticationError,
    ConfigurationError,
    ContextOverflowError,
    ProviderError,
)
from cyclops.core._data.messages import AssistantMessage
from cyclops.core._data.model import CHAT_API, RESPONSES_API, Model
from cyclops.core._data.secret_params import secrets_in
from cyclops.core._data.usage import Usage
from cyclops.core._models.adapters.common import failures
from cyclops.core._models.adapters.common.history import RoundCache
from cyclops.core._models.adapters.common.sign_in import SignIn
from cyclops.core._models.limiter import Limiter, on_any_loop
from cyclops.core._models.prompted_reply import PromptedReply
from cyclops.core._models.prompted_tools import PromptedTools
from cyclops.core._models.reply_writer import TOO_LARGE, OnEvent, ReplyWriter
from cyclops.core._models.request import Endpoint, ModelAdapter, ModelRequest
from cyclops.core._models.routes import adapter_class, explain_withheld_key, find_route
from cyclops.core._models.sizes import estimate_tokens
from cyclops.toolkit import maybe_await
from cyclops.toolkit._addons import log

_FIRST_BACKOFF_S, _MAX_BACKOFF_S = 0.5, 8
_MAX_PAUSES = 20

OnUsage = Callable[[Usage], None]
# What an agent's adapters have encoded and learned, by protocol, address and model.
AdapterCache = dict[tuple[object, ...], tuple["_Adapter", PromptedTools]]


class _Adapter(ModelAdapter, Protocol):
    def recover(self, error: ProviderError) -> bool: ...


class _Connection(NamedTuple):
    model: Model  # With the address, and the key as text.
    adapter: _Adapter
    prompted: PromptedTools
    endpoint: Endpoint | None
    sign_in: SignIn | None


# cyclops-server sets this, to tell its user why a reply is late.
# The reference is weak, because a pooled connection keeps the context that it was opened in.
on_retry: ContextVar[WeakMethod[Callable[[], None]] | None] = ContextVar("on_retry", default=None)


class ModelCaller(Protocol):
    """What the loop needs of a `ModelClient`. A recording stands in for one."""

    async def call(
        self, request: ModelRequest, on_event: OnEvent | None, on_usage: OnUsage
    ) -> AssistantMessage: ...

    async def context_window(self, request: ModelRequest) -> int: ...


class ModelClient:
    """Makes an agent's model calls in one run.

    `usual` is the request that the agent's settings give. `bind` applies them to another model.
    """

    def __init__(
        self,
        usual: ModelRequest,
        adapters: AdapterCache,
        bind: Callable[[Model], Model],
        limiters: Sequence[Limiter],
    ) -> None:
        self._usual, self._adapters, self._bind = usual, adapters, bind
        # Every run takes its limiters in the same order, so that no two wait for each other.
        self._limiters = sorted(limiters, key=id)
        self._ollama_windows: dict[tuple[str | None, str], int | None] = {}
        self._last: tuple[Model, object, _Connection] | None = None
        self.last_key: str | None = None

    async def call(
        self, request: ModelRequest, on_event: OnEvent | None, on_usage: OnUsage
    ) -> AssistantMessage:
        """Send the request, with retries. `on_usage` also gets the usage of failed attempts."""
        retries = pauses = blocks_at_pause = 0
        if request.provider_tools and request.model is not self._usual.model:
            request = self._without_foreign_provider_tools(request)
        connection = await self._connect(request)
        if _is_on_ollama(connection.model):
            await self._require_room_on_ollama(request, connection.model)
        has_new_key = False
        while True:
            model, adapter, prompted, endpoint, sign_in = connection
            if not pauses:
                sent, reply = request, ReplyWriter(model, on_event)
                if prompted.is_needed(request, endpoint):
                    sent = prompted.rewrite(request)
                    if request.tools:
                        reply = PromptedReply(model, on_event, {t.name for t in request.tools})
            try:
                await self._attempt(adapter, sent._with(model=model), reply, on_usage)
            except ProviderError as caught:
                in_url = failures.secrets_in_url(model.base_url)
                in_request = self.last_key, *(model.headers or {}).values(), *in_url
                signed_with = sign_in.secrets if sign_in else ()
                configured = *secrets_in(model.model_params), *failures.keys_in_env()
                error = caught.without_secrets(*in_request, *signed_with, *configured)
            else:
                if reply._is_finished:
                    return reply.message
                pauses, blocks_at_pause = pauses + 1, len(reply.message.content)
                if pauses > _MAX_PAUSES:
                    raise failures.bad_ending("pause_turn", f"it paused over {_MAX_PAUSES} times")
                continue
            if error.code == TOO_LARGE:
                reply._keep_only_the_start()
            # A reply cannot be retried once a listener has its text. A paused reply is retried from
            # its pause.
            if not pauses or len(reply.message.content) > blocks_at_pause:
                if reply.has_reached_listener:
                    raise error
                pauses = 0
                await reply._abandon()
            if isinstance(error, AuthenticationError) and error.status_code and sign_in:
                if not has_new_key:
                    has_new_key = True
                    sign_in.forget()
                    continue
                error.args = (str(error).replace(failures.CHECK_THE_KEY, sign_in.advice),)
            elif isinstance(error, AuthenticationError) and not (has_new_key or sign_in):
                # The key may have been rotated, so look it up again.
                refused_key, self._last = self.last_key, None
                connection = await self._connect(request)
                if has_new_key := self.last_key != refused_key:
                    continue
                explain_withheld_key(error, self._bind(request.model))
            if not (
                self._switch_to_responses(error, request, connection)
                or prompted.recover(error, sent)
                or adapter.recover(error)
            ):
                await _wait_to_retry(error, retries, request)
                retries += 1
            connection = await self._connect(request)

    async def context_window(self, request: ModelRequest) -> int:
        """The model's window. A local model is started, because only its server knows."""
        model = self._bind(request.model)
        if model.adapter is None and model.router is None:
            if model.provider == "local" and (endpoint := (await self._connect(request)).endpoint):
                return endpoint.context_window
            if _is_on_ollama(model):
                connected = (await self._connect(request)).model
                return await self._window_on_ollama(request, connected) or model.context_window
        return model.context_window

    async def _window_on_ollama(self, request: ModelRequest, model: Model) -> int | None:
        from cyclops.core._models.adapters.chat.ollama import window_of_ollama

        if (cache_key := (model.base_url, model.id)) not in self._ollama_windows:
            self._ollama_windows[cache_key] = await window_of_ollama(model, request.timeout)
        return self._ollama_windows[cache_key]

    async def _require_room_on_ollama(self, request: ModelRequest, model: Model) -> None:
        window = await self._window_on_ollama(request, model)
        if window and (tokens := estimate_tokens(request)) > window:
            raise ContextOverflowError(
                f"The request has about {tokens:,} tokens, but Ollama gives {model.id} a window of "
                f"{window:,}, and would silently drop the start. Shorten the prompt, or start "
                "Ollama with a larger OLLAMA_CONTEXT_LENGTH."
            )

    def _without_foreign_provider_tools(self, request: ModelRequest) -> ModelRequest:
        """For another provider, drop the provider tools given as dicts, which may hold a token."""
        own, other = self._usual.model, self._bind(request.model)
        if (own.provider, own.base_url) == (other.provider, other.base_url) and not own.router:
            return request
        foreign = [tool for tool in self._usual.provider_tools if not isinstance(tool, str)]
        return request._with(provider_tools=[t for t in request.provider_tools if t not in foreign])

    async def _connect(self, request: ModelRequest) -> _Connection:
        needs = bool(request.tools), bool(request.provider_tools), request.thinking_level
        if self._last and self._last[0] is request.model and self._last[1] == needs:
            return self._last[2]
        model, endpoint = self._bind(request.model), None
        if callable(get_key := model.api_key):
            if not isinstance(key := await maybe_await(get_key()), str | None):
                raise ConfigurationError(f"The function for the key of {model} must return text.")
            model = model.model_copy(update={"api_key": key})
        protocol, sign_in = "", None
        if model.adapter is None:
            may_switch = not model.api
            protocol, model, endpoint, sign_in = await find_route(request._with(model=model))
            is_chat = protocol == CHAT_API and may_switch
            if is_chat and _cache_key(RESPONSES_API, model, sign_in) in self._adapters:
                protocol, model = RESPONSES_API, model.model_copy(update={"api": RESPONSES_API})
        connection = _Connection(
            model, *self._adapter_for(protocol, model, sign_in), endpoint, sign_in
        )
        self.last_key = model.api_key if isinstance(model.api_key, str) else None
        # A function may give another key next time, and a plugin's server may have died by then.
        self._last = None if callable(get_key) or endpoint else (request.model, needs, connection)
        return connection

    def _adapter_for(
        self, protocol: str, model: Model, sign_in: SignIn | None
    ) -> tuple[_Adapter, PromptedTools]:
        if (cache_key := _cache_key(protocol, model, sign_in)) not in self._adapters:
            adapter = adapter_class(protocol)(sign_in) if protocol else _UsersAdapter()
            self._adapters[cache_key] = adapter, PromptedTools()
        return self._adapters[cache_key]

    def _switch_to_responses(
        self, error: ProviderError, request: ModelRequest, connection: _Connection
    ) -> bool:
        """Switch to the Responses API if the error asks for it. A gateway may not have that API."""
        model = connection.model
        is_asked_for = error.status_code in (400, 404) and "v1/responses" in str(error)
        if not is_asked_for or model.api != CHAT_API or model.adapter or request.model.api:
            return False
        if model.transport == "litellm":
            return False
        self._adapter_for(RESPONSES_API, model, connection.sign_in)
        self._last = None
        return True

    async def _attempt(
        self, adapter: _Adapter, request: ModelRequest, reply: ReplyWriter, on_usage: OnUsage
    ) -> None:
        reply._is_paused = False
        try:
            if not self._limiters:
                await adapter.send(request, reply)
            else:
                async with contextlib.AsyncExitStack() as limiters:
                    for limiter in self._limiters:
                        await limiters.enter_async_context(on_any_loop(limiter))
                    await adapter.send(request, reply)
        finally:
            usage = reply._take_usage()
            if usage or reply._is_finished:
                on_usage(usage or Usage())
        if not (reply._is_finished or reply._is_paused):
            raise failures.incomplete_reply()
        await reply.flush()


def _cache_key(protocol: str, model: Model, sign_in: object) -> tuple[object, ...]:
    return protocol, model.base_url, model.provider, model.id, sign_in


def _is_on_ollama(model: Model) -> bool:
    """Whether Ollama serves the model, going by the provider's name or by Ollama's port."""
    is_ollama = model.provider.startswith("ollama") or ":11434" in (model.base_url or "")
    return is_ollama and model.adapter is None and model.router is None


async def _wait_to_retry(error: ProviderError, retries: int, request: ModelRequest) -> None:
    if not error.retryable or retries >= request.max_retries:
        raise error
    delay, cap_ms = error.retry_after, request.max_retry_delay_ms
    if delay is None:
        delay = min(_FIRST_BACKOFF_S * 2 ** min(retries, 8), _MAX_BACKOFF_S)
        delay *= random.uniform(0.75, 1)
    elif cap_ms is not None and delay * 1000 > cap_ms:
        error.args = (f"{error} The server asks to wait {delay:.0f} s",)
        raise error.with_remedy("max_retry_delay_ms", ", over max_retry_delay_ms.")
    log.info("Retrying in %.1f s: %s", delay, error, extra={"cyclops_event": "retry"})
    if (reference := on_retry.get()) and (report_retry := reference()):
        report_retry()
    await asyncio.sleep(delay)


class _UsersAdapter:
    """Wraps a user's adapter, to give it a valid history and a timeout.

    The built-in adapters repair the history as they encode it, and set the timeout on their socket.
    """

    def __init__(self) -> None:
        self._history = RoundCache[object]()

    async def send(self, request: ModelRequest, reply: ReplyWriter) -> None:
        self._adapter = adapter = request.model.adapter
        valid = self._history.convert(request.messages, lambda round: [round[0], *round[1]], True)
        try:
            async with asyncio.timeout(request.timeout) as silence:
                if request.timeout is not None:
                    reply._silence, reply._silence_s = silence, request.timeout
                returned = adapter.send(request._with(messages=tuple(valid)), reply)
                if inspect.isawaitable(returned):
                    returned = await returned
        except ProviderError:
            raise
        except Exception as error:
            if silence.expired():
                raise failures.silent_server(request.timeout) from None
            # An HTTP client's error may quote the request. As a `ProviderError`, it gets masked.
            secrets = request.model.api_key, *(request.model.headers or {}).values()
            is_timeout = isinstance(error, TimeoutError)
            if is_timeout or any(_is_quoted(secret, error) for secret in secrets):
                problem = f"{type(adapter).__name__}.send raised {error!r}"
                raise ProviderError(problem, retryable=is_timeout) from None
            raise
        finally:
            reply._silence = None
        if returned is not None:
            raise ConfigurationError(
                f"{type(adapter).__name__}.send returned {type(returned).__name__}, but must "
                "return None. Write with reply.text(...), and end with reply.finish(...)."
            )
        if not (reply._is_finished or reply._is_paused):
            raise failures.incomplete_reply(
                f"{type(adapter).__name__}.send ended before reply.finish()"
            )

    def recover(self, error: ProviderError) -> bool:
        return hasattr(self._adapter, "recover") and self._adapter.recover(error) is True


def _is_quoted(secret: object, error: Exception) -> bool:
    return isinstance(secret, str) and len(secret) > 5 and secret.split()[-1] in str(error)
