"""Tokens and money."""

from functools import cache
from typing import NamedTuple

from cyclops.toolkit._addons import Record, optional_field


class Cost(Record):
    """US dollars, by kind of token."""

    input: float = 0
    output: float = 0
    cache_read: float = 0
    cache_write: float = 0
    total: float = 0


class Usage(Record):
    """Tokens used. `input` leaves out cached tokens, and `reasoning` is a part of `output`.

    `cost` is `None` where no price is known.
    """

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    total_tokens: int = 0
    cost: Cost | None = None
    reasoning: int = optional_field(0)

    def _plus(self, other: "Usage") -> "Usage":
        return NOTHING_SPENT.plus(self).plus(other).usage or self


@cache
def no_usage() -> Usage:
    return Usage()


class Spending(NamedTuple):
    """What a run has used so far, as plain numbers that are quick to add to and to save.

    `tokens` has the keys of `Usage`, and `dollars` those of `Cost`. They leave out the model calls
    that reported no usage or had no price, which are counted instead.
    """

    tokens: dict[str, int]
    dollars: dict[str, float]
    uncounted_calls: int = 0
    unpriced_calls: int = 0
    seconds: float = 0.0

    def plus(self, usage: Usage) -> "Spending":
        tokens, used, dollars = dict(self.tokens), vars(usage), self.dollars
        for kind in _KINDS:
            tokens[kind] += used[kind]
        total = usage.total_tokens or sum(used[kind] for kind in _KINDS)
        tokens["total_tokens"] += total
        if usage.reasoning:
            tokens["reasoning"] = tokens.get("reasoning", 0) + usage.reasoning
        if usage.cost is not None:
            dollars = {kind: dollars[kind] + part for kind, part in vars(usage.cost).items()}
        uncounted = self.uncounted_calls + (total == 0)
        unpriced = self.unpriced_calls + (usage.cost is None)
        return Spending(tokens, dollars, uncounted, unpriced, self.seconds)

    @property
    def usage(self) -> Usage | None:
        if not self.tokens["total_tokens"]:
            return None
        return Usage(**self.tokens, cost=None if self.unpriced_calls else Cost(**self.dollars))


_KINDS = ("input", "output", "cache_read", "cache_write")
NOTHING_SPENT = Spending(
    dict.fromkeys((*_KINDS, "total_tokens"), 0), dict.fromkeys((*_KINDS, "total"), 0.0)
)
