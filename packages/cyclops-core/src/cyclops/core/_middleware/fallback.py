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
                return await call_next(request.replace(model=model) if failures else request)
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
