"""`fallback_models`: asking the next model when one has failed."""

import logging
from collections.abc import Sequence

from cyclops.core import (
    AssistantMessage,
    CallModel,
    ConfigurationError,
    Middleware,
    Model,
    ModelRequest,
    ProviderError,
    RunContext,
)


class Fallback(Middleware):
    reaches_sub_agents = False

    def __init__(self, spares: Sequence[Model]) -> None:
        self._spares = spares

    async def wrap_model_call(
        self, request: ModelRequest, call_next: CallModel, context: RunContext
    ) -> AssistantMessage:
        failures: list[tuple[Model, Exception]] = []
        for model in [request.model, *self._spares]:
            if failures:
                failed, cause = failures[-1]
                logging.getLogger("cyclops").warning(
                    "%s failed, so trying %s: %s", failed, model, cause
                )
            try:
                return await call_next(_for_spare(request, model) if failures else request)
            except ProviderError as error:
                if error.was_streamed:
                    raise
                failures.append((model, error))
            except ConfigurationError as error:
                if not failures:  # A mistake in the first model's settings is for the programmer.
                    raise
                failures.append((model, error))
        # The first model's error, so that its class still says what to do, with every cause.
        first = failures[0][1]
        first.args = ("Every model failed." + "".join(f"\n- {m}: {e}" for m, e in failures),)
        raise first


def _for_spare(request: ModelRequest, spare: Model) -> ModelRequest:
    """A provider's tool that was given as a dict is in that provider's spelling."""
    first, tools = request.model, request.provider_tools
    if (spare.provider, spare.base_url) != (first.provider, first.base_url) or first.router:
        tools = [tool for tool in tools if isinstance(tool, str)]
    return request.replace(model=spare, provider_tools=tools)
