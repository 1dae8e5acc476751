"""The stats tool."""

import math
import statistics
from collections.abc import Collection, Sequence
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
from cyclops.toolkit._workspace.jail import Root
from cyclops.tools.data import _examples
from cyclops.tools.data._csv_layout import read_layout
from cyclops.tools.data._csv_table import read_column
from cyclops.tools.data._fields import FiniteNumber, at_most, finite_number
from cyclops.tools.data._source import File, files_in, text_of_file


class StatsParameters(PackParameters):
    """The arguments of `stats`."""

    values: Annotated[list[FiniteNumber], Field(min_length=1), at_most(100_000, "values")]


class _FileParameters(PackParameters):
    """The arguments of `stats`, where it has a workspace."""

    values: Annotated[list[FiniteNumber] | None, at_most(100_000, "values")] = None
    file: File = None
    column: str | None = Field(default=None, description="The header of a column in that CSV file")
    header_line: int | None = Field(default=None, ge=1, description="Detected if left out")


def stats_tool(
    *, root: Root | None = None, allow_files: Collection[str] = (), timeout_ms: float = 5_000
) -> BaseTool:
    """`stats`: count, sum, mean, median, extremes, sample deviation and percentiles.

    With `root`, it also describes a column of a CSV file in that folder.
    """
    files = files_in(root, allow_files)

    def describe(arguments: Any, context: ToolContext) -> dict[str, Any]:
        if (text := text_of_file(files, arguments, "values", context)) is None:
            return _describe(sorted(arguments.values))
        source = read_layout(text, None, arguments.header_line)
        values, blanks = list[float](), 0
        for line, cell in read_column(source, arguments.column or ""):
            if not cell.strip():
                blanks += 1
                continue
            try:
                values.append(finite_number(cell))
            except ValueError:
                raise ToolError(
                    f"Line {line} has {cell[:40]!r}, which is not a plain number such as 1234.5."
                ) from None
        if not values:
            raise ToolError("That column has no numbers.")
        notes = {"notes": [f"{blanks:,} blank cell(s) were left out."]} if blanks else {}
        return {**_describe(sorted(values)), **notes}

    async def run(arguments: Any, context: ToolContext) -> dict[str, Any]:
        try:
            return await run_in_thread(lambda: describe(arguments, context))
        except OverflowError:
            raise ToolError("The sum or spread is over 1.8e308. Scale the values down.") from None

    return PackTool(
        "stats",
        "Calculate the average (mean), median, sum, minimum, maximum, standard deviation and "
        "percentiles of a list of numbers.",
        _FileParameters if files else StatsParameters,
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
