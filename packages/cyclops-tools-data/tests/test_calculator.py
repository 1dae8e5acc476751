import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cyclops.toolkit import ToolError
from cyclops.tools.data import calculator_tool


async def calculate(expression, **variables):
    return (await calculator_tool().execute(expression=expression, variables=variables))["result"]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("1 + 2 * 3", 7),
        ("(1 + 2) * 3 ", 9),
        ("10 - 4 - 3", 3),
        ("100 / 10 / 4", 2.5),
        (".5 + 1e2 + 007", 107.5),
        ("-7 % 3", -1),
        ("7.5 % -2", 1.5),
        ("2^3^2", 512),
        ("-2**2", -4),
        ("2^-2 * 3", 0.75),
        ("--3", 3),
        ("2^64 + 1", 18446744073709551617),
        ("(10^30 + 2) / 2", 5 * 10**29 + 1),
        ("sqrt((10^20 + 1)^2)", 10**20 + 1),
        ("factorial(25)", math.factorial(25)),
        ("6.022e23 * 2", 1.2044e24),
        ("1e16+1-1e16", 1),
        ("1e16 + 1", 10**16 + 1),
        ("1e30 % 7", 1),
        ("1e-400 * 1e300", 1e-100),
        ("0e999999999", 0),
        ("12345678901234567.89 + 0.01", "12345678901234567.9"),
        ("-1234567890.12 * 9876543.21", "-12193263112448712.0852"),
        ("1 + 1e-20", "1.00000000000000000001"),
        ("1000 * 1.05^10", 1628.8946267774413),
        ("1 / 3", 1 / 3),
        ("0.1 + 0.2", 0.3),
        ("0.1 + 0.2 == 0.3", True),
        ("1 + 1 >= 3", False),
        ("round(2.5)", 3),
        ("round(-2.5)", -3),
        ("round(2.675, 2)", 2.68),
        ("round(1250, -2)", 1300),
        ("round(1.0001^10000, 3)", 2.718),
        ("floor(-1.5) + ceil(1.2) + abs(-4)", 4),
        ("min(3) + max(1, 9, 4)", 12),
        ("log(1000, 10) + log10(100) + log2(8) + ln(e) + log(1) + exp(0)", 10),
        ("sin(pi / 2) + cos(0) + degrees(atan2(1, 1))", 47),
        ("Math.sqrt(16) + math.floor(Math.PI)", 7),
        ("6 × 7 ÷ 2 − 1", 20),
        ("15% of 2480", 372),
        ("8% * 5350", 428),
        ("5350 * 8%", 428),
        ("8 percent of 50 + 1", 5),
        ("60 / 10% of 200", 3),
        ("200 + 10% of 200", 220),
        ("200 * (1 - 15%)", 170),
        ("7%2 + 7 mod 4", 4),
        ("-7 mod 3", 2),
        ("6 x 7 =", 42),
        ("max(100,200,300)", 300),
        ("2^0.5", math.sqrt(2)),
    ],
)
async def test_gives_what_a_person_would(expression, expected):
    result = await calculate(expression)
    assert result == expected
    assert type(result) is type(expected)


async def test_variables_are_exact_and_hide_constants():
    assert await calculate("x + y * e", x=0.1, y=0.1, e=2) == 0.3
    assert await calculate("x + 1 - x", x=1e16) == 1


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("9**9**9", "too large"),
        ("10^999 * 10", "too large"),
        ("1e999 * 10", "too large"),
        ("1e308 * pi", "too large"),
        ("1e16 + sqrt(2) - 1e16", "rounding error"),
        ("1e-999999999", "too close to 0"),
        ("1e999999999", "too large"),
        ("exp(1000)", "too large"),
        ("factorial(10^9)", "too large"),
        ("round(1, 10^9)", "digits"),
        ("1 / 0", "zero"),
        ("1 % 0", "zero"),
        ("1e30 * pi % 7", "not exact enough"),
        ("0^-1", "zero"),
        ("sqrt(-1)", "no finite real value"),
        ("log(0)", "no finite real value"),
        ("(-8)^0.5", "no real value"),
        ("1 < 2 < 3", "boolean"),
        ("x + 1", "Unknown name 'x'"),
        ("__import__('os')", "Unknown function"),
        ("sqrt(1, 2)", "at most 1"),
        ("max()", "at least 1"),
        ("1,234 * 2", "no commas"),
        ("max(1,500, 20)", "one number or several"),
        ("log(1,000)", "one number or several"),
        ("200 + 10% - 5", "percentage or a remainder. Write"),
        ("200+10%-5", "percentage or a remainder"),
        ("200 + 10 % + 5", "percentage or a remainder"),
        ("15% 2480", "percentage or a remainder"),
        ("200 + 10%", "what the percentage is of"),
        ("(200 - 10%) * 2", "what the percentage is of"),
        ("200 + -10%", "what the percentage is of"),
        ("0.5^5000 * 2^3000", "too close to 0"),
        ("10^-400", "too close to 0"),
        ("sqrt(2)^2 == 2", "Round both"),
        ("5!", "factorial"),
        ("2 3", "character 3"),
        ("(1", "the end"),
        ("", "the end"),
        ("(" * 200 + "1" + ")" * 200, "nested"),
        ("1" * 501, "limit of 500"),
    ],
)
async def test_refuses_with_the_cause(expression, cause):
    with pytest.raises(ToolError, match=cause):
        await calculate(expression)


PIECES = ["0", "2", ".5", "1e308", "999", "pi", "log(", "round(", "sqrt(", " of ", *"+-*/%^<(),"]


@given(st.lists(st.sampled_from(PIECES), max_size=9).map("".join))
async def test_any_expression_gives_a_finite_number_or_a_refusal(expression):
    try:
        result = await calculate(expression)
    except ToolError:
        return
    assert isinstance(result, int | str) or math.isfinite(result)


@given(st.integers(), st.integers(), st.integers(0, 9))
async def test_whole_numbers_agree_with_python(a, b, n):
    assert await calculate(f"{a} * {b} - ({a})^{n}") == a * b - a**n


@given(*[st.decimals(-(10**25), 10**25, places=2)] * 3)
async def test_sums_and_products_of_money_are_exact(a, b, c):
    result = await calculate(f"{a:f} * {b:f} + {c:f}")
    assert Fraction(str(result)) == Fraction(a) * Fraction(b) + Fraction(c)
