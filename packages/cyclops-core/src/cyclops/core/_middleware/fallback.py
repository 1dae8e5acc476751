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

    def __init__(self, fallback_models: Sequence[Model]) -> None:
        self._fallback_models = fallback_models

    async def wrap_model_call(
        self, request: ModelRequest, call_next: CallModel, context: RunContext
    ) -> AssistantMessage:
        failures: list[tuple[Model, Exception]] = []
        for model in [request.model, *self._fallback_models]:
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
                # A mistake in the first model's settings is a bug, which a fallback would hide.
                if not failures:
                    raise
                failures.append((model, error))
        # Raise the first model's error, so that callers can catch it by class, and list every
        # cause.
        first = failures[0][1]
        first.args = ("Every model failed." + "".join(f"\n- {m}: {e}" for m, e in failures),)
        raise first
