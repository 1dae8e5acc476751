"""The stats tool."""

import math
import statistics
from collections.abc import Sequence
from fractions import Fraction
from typing import Annotated, Any

from pydantic import Field

from cyclops.toolkit import (
    BaseTool,
    PackParameters,
    PackTool,
    ToolContext,
    ToolError,
    run_in_thread,
)
from cyclops.tools.data import _examples
from cyclops.tools.data._fields import FiniteNumber, at_most


class StatsParameters(PackParameters):
    """The arguments of `stats`."""

    values: Annotated[list[FiniteNumber], Field(min_length=1), at_most(100_000, "values")]


def stats_tool(*, timeout_ms: float = 5_000) -> BaseTool:
    """`stats`: count, sum, mean, median, extremes, sample deviation and percentiles."""

    async def run(arguments: StatsParameters, context: ToolContext) -> dict[str, Any]:
        try:
            return await run_in_thread(lambda: _describe(sorted(arguments.values)))
        except OverflowError:
            raise ToolError("The sum or spread is over 1.8e308. Scale the values down.") from None

    return PackTool(
        "stats",
        "Calculate the average (mean), median, sum, minimum, maximum, standard deviation and "
        "percentiles of a list of numbers.",
        StatsParameters,
        run,
        timeout_ms=timeout_ms,
        idempotent=True,
        examples=_examples.STATS,
    )


def _describe(ordered: Sequence[float]) -> dict[str, float]:
    whole = all(isinstance(value, int) for value in ordered)

    def percentile(percent: int) -> float:
        rank = Fraction(percent * (len(ordered) - 1), 100)
        low, high = Fraction(ordered[math.floor(rank)]), Fraction(ordered[math.ceil(rank)])
        exact = low + (high - low) * (rank % 1)
        return int(exact) if whole and exact.denominator == 1 else float(exact)

    return {
        "count": len(ordered),
        "sum": sum(ordered) if whole else math.fsum(ordered),
        "mean": statistics.mean(ordered),
        "median": percentile(50),
        "min": ordered[0],
        "max": ordered[-1],
        "std_dev": statistics.stdev(ordered) if len(ordered) > 1 else 0.0,
        "p25": percentile(25),
        "p75": percentile(75),
        "p95": percentile(95),
    }
