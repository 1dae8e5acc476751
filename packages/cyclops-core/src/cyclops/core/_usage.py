"""Tokens and money."""

import copy
from typing import Self

from pydantic import Field

from cyclops.core._errors import BudgetExceeded, ConfigurationError
from cyclops.toolkit._content import Record


class Cost(Record):
    """US dollars, by kind of token."""

    input: float = 0
    output: float = 0
    cache_read: float = 0
    cache_write: float = 0
    total: float = 0


class Usage(Record):
    """Tokens used. `input` leaves out cached tokens. `cost` is `None` where no price is known."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    total_tokens: int = 0
    cost: Cost | None = None


class Budget(Record):
    """Limits for one run and its sub-agents, checked before each model call. `cost` is in USD."""

    total_tokens: int | None = Field(default=None, ge=0)
    cost: float | None = Field(default=None, ge=0)
    seconds: float | None = Field(default=None, ge=0)


_KINDS = ("input", "output", "cache_read", "cache_write")


class Spending:
    """What a run has used so far, as plain numbers that are quick to add to and to save."""

    def __init__(self) -> None:
        self.tokens = dict.fromkeys((*_KINDS, "total_tokens"), 0)
        self.dollars = dict.fromkeys((*_KINDS, "total"), 0.0)
        self.uncounted_calls = self.unpriced_calls = 0
        self.seconds = 0.0

    @classmethod
    def restored(cls, saved: dict[str, object]) -> Self:
        spending = cls()
        vars(spending).update(copy.deepcopy(saved) if saved else ())
        return spending

    def saved(self) -> dict[str, object]:
        return vars(self) | {"tokens": dict(self.tokens), "dollars": dict(self.dollars)}

    def add(self, usage: Usage) -> None:
        counted = 0
        for kind in _KINDS:
            counted += getattr(usage, kind)
            self.tokens[kind] += getattr(usage, kind)
        self.tokens["total_tokens"] += usage.total_tokens or counted
        self.uncounted_calls += not (usage.total_tokens or counted)
        if usage.cost is None:
            self.unpriced_calls += 1
            return
        for kind in self.dollars:
            self.dollars[kind] += getattr(usage.cost, kind)

    @property
    def usage(self) -> Usage | None:
        if not self.tokens["total_tokens"]:
            return None
        cost = None if self.unpriced_calls else Cost(**self.dollars)
        return Usage(**self.tokens, cost=cost)

    def check(self, budget: Budget) -> None:
        """Raise unless the budget has room for another model call."""
        if budget.cost is not None and self.unpriced_calls:
            raise ConfigurationError(
                "The budget caps cost, but a model call had no price or reported no usage. "
                "Give a price with get_model(..., cost=ModelCost(...)), or cap seconds instead."
            )
        if budget.total_tokens is not None and self.uncounted_calls:
            raise ConfigurationError(
                "The budget caps tokens, but the server reports no usage. Cap seconds instead."
            )
        for name, used, limit in (
            ("total_tokens", self.tokens["total_tokens"], budget.total_tokens),
            ("cost", self.dollars["total"], budget.cost),
            ("seconds", self.seconds, budget.seconds),
        ):
            if limit is not None and used >= limit:
                raise BudgetExceeded(
                    f"The run has spent its budget: {name} is {used:.7g} of {limit:.7g}. "
                    "Raise the budget, or start a new run."
                )
