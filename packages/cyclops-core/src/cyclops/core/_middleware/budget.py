"""Limits on what a run may spend."""

import asyncio

from pydantic import BaseModel, ConfigDict, Field

from cyclops.core import (
    AssistantMessage,
    BudgetExceeded,
    CallModel,
    ConfigurationError,
    Middleware,
    ModelRequest,
    RunContext,
)


class Budget(BaseModel):
    """Limits for one run and its sub-agents, checked before each model call. `cost` is in USD.

    `seconds` also interrupts a model call.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    total_tokens: int | None = Field(default=None, ge=0)
    cost: float | None = Field(default=None, ge=0)
    seconds: float | None = Field(default=None, ge=0)


class BudgetCheck(Middleware):
    """Enforces a `Budget`. `depth` is the depth of the agent that the budget belongs to."""

    def __init__(self, budget: Budget, depth: int) -> None:
        self._budget, self._depth = budget, depth

    async def wrap_model_call(
        self, request: ModelRequest, call_next: CallModel, context: RunContext
    ) -> AssistantMessage:
        while context.depth > self._depth and context.parent:
            context = context.parent
        budget, model = self._budget, request.model
        self._require_room(context)
        may_report_cost = model.adapter or model.router or model.provider == "openrouter"
        if budget.cost is not None and model.cost is None and not may_report_cost:
            raise _unpriced(f"{model} has no known price", "Give one", "total_tokens")
        if not budget.seconds:
            return await call_next(request)
        try:
            async with asyncio.timeout(budget.seconds - context.spending.seconds) as limit:
                return await call_next(request)
        except TimeoutError:
            if not limit.expired():
                raise
        raise _exceeded("seconds", context.spending.seconds, budget.seconds)

    def _require_room(self, context: RunContext) -> None:
        budget, spent = self._budget, context.spending
        if budget.cost is not None and spent.unpriced_calls:
            problem = "a model call had no price or reported no usage"
            raise _unpriced(problem, "Give a price", "seconds")
        if budget.total_tokens is not None and spent.uncounted_calls:
            raise ConfigurationError(
                "The budget caps tokens, but the server reports no usage. Cap seconds instead."
            )
        for name, used, limit in (
            ("total_tokens", spent.tokens["total_tokens"], budget.total_tokens),
            ("cost", spent.dollars["total"], budget.cost),
            ("seconds", spent.seconds, budget.seconds),
        ):
            if limit is not None and used >= limit:
                raise _exceeded(name, used, limit)


def _exceeded(name: str, used: float, limit: float) -> BudgetExceeded:
    error = BudgetExceeded(f"The run has spent its budget: {name} is {used:.7g} of {limit:.7g}.")
    return error.with_remedy("budget", " Raise the budget, or start a new run.")


def _unpriced(problem: str, give: str, other_limit: str) -> ConfigurationError:
    remedy = f" {give} with get_model(..., cost=ModelCost(...)), or cap {other_limit} instead."
    error = ConfigurationError(f"The budget caps cost, but {problem}.")
    return error.with_remedy("price", remedy, problem=problem)
