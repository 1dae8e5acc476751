import math
import statistics
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cyclops.toolkit import ToolError
from cyclops.tools.data import stats_tool

SPREAD = st.floats(-1e150, 1e150)
CLOSE_FLOATS = st.floats(0, 1).map(lambda offset: 1e12 + offset)
CLOSE_INTEGERS = st.integers(10**18, 10**18 + 9)


@given(st.one_of(st.lists(kind, min_size=2) for kind in (SPREAD, CLOSE_FLOATS, CLOSE_INTEGERS)))
async def test_agrees_with_the_statistics_module(values):
    exact = [Fraction(value) for value in values]
    cuts = statistics.quantiles(exact, n=100, method="inclusive")
    expected = {
        "count": len(values),
        "sum": sum(exact),
        "mean": statistics.mean(exact),
        "median": statistics.median(exact),
        "min": min(values),
        "max": max(values),
        "std_dev": statistics.stdev(values),
        "p25": cuts[24],
        "p75": cuts[74],
        "p95": cuts[94],
    }
    result = await stats_tool().execute(values=values)
    assert {k: float(v) for k, v in result.items()} == {k: float(v) for k, v in expected.items()}


async def test_large_whole_numbers_stay_exact():
    result = await stats_tool().execute(values=[10**18 + 1, 10**18 + 2, str(10**18 + 3)])
    assert (result["mean"], result["median"], result["std_dev"]) == (10**18 + 2, 10**18 + 2, 1)


async def test_one_value_has_no_spread():
    result = await stats_tool().execute(values=["4.5"])
    assert (result["std_dev"], result["p95"]) == (0, 4.5)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([], "at least 1"),
        ([1, math.nan], "values.1.*finite"),
        ([math.inf], "finite"),
        ([True], "must be a number"),
        (["1,5"], "1,5"),
        ([1.7e308, 1.7e308], "Scale"),
        ([0] * 100_001, "limit of 100,000"),
    ],
)
async def test_refuses_with_the_cause(values, cause):
    with pytest.raises(ToolError, match=cause):
        await stats_tool().execute(values=values)
