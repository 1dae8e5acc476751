"""`fallback_models`: asking the next model when one has failed."""

import dataclasses
from collections.abc import Sequence

from cyclops.core._data.errors import ConfigurationError, ProviderError
from cyclops.core._data.messages import AssistantMessage
from cyclops.core._data.model import Model
from cyclops.core._data.stream_events import AssistantMessageEvent
from cyclops.core._loop.feature import Feature
from cyclops.core._models.catalog import as_model
from cyclops.core._models.reply_builder import OnEvent
from cyclops.core._models.request import CallModel, ModelRequest
from cyclops.toolkit._addons import log


class Fallback(Feature):
    def __init__(self) -> None:
        self.answered_by: Model | None = None  # The spare that gave the last reply, if one did.

    async def call_model(
        self, request: ModelRequest, on_event: OnEvent, inner: CallModel
    ) -> AssistantMessage:
        spares = list(map(as_model, request.options.fallback_models))
        failures: list[tuple[Model, Exception]] = []
        was_heard = False

        async def forward(event: AssistantMessageEvent) -> None:
            nonlocal was_heard
            was_heard = request.purpose == "turn"
            await on_event(event)

        for model in [request.model, *spares]:
            if failures:
                log.warning("%s failed, so trying %s: %s", failures[-1][0], model, failures[-1][1])
            try:
                reply = await inner(_for_spare(request, model) if failures else request, forward)
            except (ProviderError, ConfigurationError) as error:
                # A mistake in the first model's settings is for the programmer to see.
                if was_heard or not spares or not (failures or isinstance(error, ProviderError)):
                    raise
                failures.append((model, error))
            else:
                if request.purpose == "turn":
                    self.answered_by = model if failures else None
                return reply
        raise _all_failed(failures)


def _for_spare(request: ModelRequest, spare: Model) -> ModelRequest:
    """What belongs to the first model goes along only to the very same provider and server."""
    first, options = request.model, request.options
    same_urls = (None, options.api_base) if options.api_base else (first.base_url,)
    if spare.provider != first.provider or spare.base_url not in same_urls or options.router:
        named_tools = [each for each in options.provider_tools if isinstance(each, str)]
        options = dataclasses.replace(
            options,
            api_key=None,
            api_base=None,
            model_params={},
            router=None,
            provider_tools=named_tools,
        )
    return dataclasses.replace(request, model=spare, options=options)


def _all_failed(failures: Sequence[tuple[Model, Exception]]) -> Exception:
    """The first model's error, so that its class still says what to do, with every cause."""
    error = failures[0][1]
    causes = "".join(f"\n- {model}: {cause}" for model, cause in failures)
    error.args = (f"Every model failed.{causes}",)
    return error
