"""Limits on what a run may spend."""

import asyncio

from pydantic import Field

from cyclops.core._data.errors import BudgetExceeded, ConfigurationError
from cyclops.core._data.messages import AssistantMessage
from cyclops.core._data.usage import Spending
from cyclops.core._loop.feature import Feature
from cyclops.core._loop.meter import Meter
from cyclops.core._loop.run import Run
from cyclops.core._models.reply_builder import OnEvent
from cyclops.core._models.request import CallModel, ModelRequest
from cyclops.toolkit._addons import Record


class Budget(Record):
    """Limits for one run and its sub-agents, checked before each model call. `cost` is in USD.

    `seconds` also interrupts a model call.
    """

    total_tokens: int | None = Field(default=None, ge=0)
    cost: float | None = Field(default=None, ge=0)
    seconds: float | None = Field(default=None, ge=0)


class BudgetCheck(Feature):
    """A sub-agent is held to its own budget, and to that of each agent above it."""

    def __init__(self, run: Run, budget: Budget | None, replies_bring_prices: bool) -> None:
        above = run.parent and run.parent.features.find(BudgetCheck)
        own = [(budget, run.meter)] if budget else []
        self._budgets: list[tuple[Budget, Meter]] = own + (above._budgets if above else [])
        self._replies_bring_prices = replies_bring_prices

    async def call_model(
        self, request: ModelRequest, on_event: OnEvent, inner: CallModel
    ) -> AssistantMessage:
        for budget, meter in self._budgets:
            _require_room(budget, meter.read())
        caps_cost = any(budget.cost is not None for budget, _ in self._budgets)
        reports_cost = self._replies_bring_prices or request.model.provider == "openrouter"
        if caps_cost and request.model.cost is None and not reports_cost:
            raise _unpriced(f"{request.model} has no known price", "Give one", "total_tokens")
        timed = [(b.seconds - m.spent.seconds, b, m) for b, m in self._budgets if b.seconds]
        if not timed:
            return await inner(request, on_event)
        seconds_left, budget, meter = min(timed, key=lambda each: each[0])
        try:
            async with asyncio.timeout(seconds_left) as limit:
                return await inner(request, on_event)
        except TimeoutError:
            if not limit.expired():
                raise
        raise _exceeded("seconds", meter.read().seconds, budget.seconds or 0)


def _require_room(budget: Budget, spent: Spending) -> None:
    if budget.cost is not None and spent.unpriced_calls:
        raise _unpriced("a model call had no price or reported no usage", "Give a price", "seconds")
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
