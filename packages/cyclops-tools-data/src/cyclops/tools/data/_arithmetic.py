"""The calculator's numbers: exact fractions while that is possible, then floats."""

import itertools
import math
import operator
import sys
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from cyclops.toolkit import ToolError

Number = Fraction | float

MAX_DIGITS = 1000
_MAX_PLACES = 500  # An expression is too short to have more.
_TOO_LARGE = 10**MAX_DIGITS
_EXACT_FLOAT_LIMIT = 2**53  # Past this, a float's last digits are noise.


def from_text(text: str) -> Number:
    digits, _, exponent = text.lower().partition("e")
    if not Fraction(digits):
        return Fraction(0)
    if abs(int(exponent or 0)) > 2 * MAX_DIGITS:  # Working out the power would take too long.
        return limit_size(_nonzero(float(text)))
    return limit_size(Fraction(text))


def decimal_places(value: Number) -> float:
    """How many digits follow the point. Infinite for a float, and for a fraction such as 1/3."""
    if isinstance(value, float) or 10**_MAX_PLACES % value.denominator:
        return math.inf
    return next(n for n in itertools.count() if 10**n % value.denominator == 0)


def to_result(value: Number, exact_places: float, prefers_exponent: bool) -> int | float | str:
    """A number, or digits as text where a float would round a value of up to `exact_places`."""
    places = decimal_places(value)
    if 0 < places <= exact_places:
        digits = str(abs(int(value * 10 ** int(places)))).zfill(int(places) + 1)
        text = f"{'-' if value < 0 else ''}{digits[: -int(places)]}.{digits[-int(places) :]}"
        return float(text) if _fits_a_float(value) else text
    if prefers_exponent and _abs(value) >= _EXACT_FLOAT_LIMIT and _fits_a_float(value):
        return float(value)  # 1.2e24 is easier to read than its 25 digits.
    return to_python(value)


def _fits_a_float(value: Number) -> bool:
    return _abs(value) <= sys.float_info.max and Fraction(repr(float(value))) == value


def to_python(value: Number) -> int | float:
    whole = value % 1 == 0 and (isinstance(value, Fraction) or abs(value) < _EXACT_FLOAT_LIMIT)
    return int(value) if whole else _nonzero(float(value))


def _add(left: Number, right: Number) -> Number:
    """Add, but refuse if the sum would be mostly rounding error, as in `1e16 + sqrt(2) - 1e16`."""
    total, largest = left + right, max(_abs(left), _abs(right))
    if isinstance(total, float) and largest > 10**9 * max(abs(total), 1):
        raise ToolError(
            "Two large values nearly cancel, and one is not exact, so the result would be mostly "
            "rounding error. Rearrange the expression so that they cancel first."
        )
    return total


def _nonzero(value: float) -> float:
    """Refuse a result that is 0 only because it is too small for a float."""
    if value == 0:
        raise ToolError("A value is too close to 0: the smallest size is 5e-324. Scale it up.")
    return value


def compare(symbol: str, left: Number, right: Number) -> bool:
    """Compare, but refuse if rounding error would decide, as in `sqrt(2)^2 == 2`."""
    if isinstance(left, float) or isinstance(right, float):
        a, b = Fraction(left), Fraction(right)
        if 0 < abs(a - b) * 10**14 < max(abs(a), abs(b)):
            raise ToolError(
                "The two sides agree to 14 digits, and one is not exact. Round both, then compare."
            )
    return COMPARISONS[symbol](left, right)


def limit_size(value: Number) -> Number:
    """Keeps every step small, so that no expression can take long."""
    if isinstance(value, float):
        if not math.isfinite(value):
            raise OverflowError
        return value
    if abs(value) >= _TOO_LARGE:
        raise OverflowError
    return _nonzero(float(value)) if value.denominator >= _TOO_LARGE else value


def _abs(value: Number) -> Number:
    return -value if value < 0 else value


def _power(base: Number, exponent: Number) -> Number:
    if isinstance(base, Fraction) and exponent % 1 == 0:
        digits = math.log10(max(abs(base.numerator), base.denominator))
        if digits * _abs(exponent) <= MAX_DIGITS:
            return base ** int(exponent)
    if base == 0 and exponent < 0:
        raise ZeroDivisionError
    if base < 0 and exponent % 1:
        raise ToolError("A negative number to a fractional power has no real value.")
    return _nonzero(math.pow(base, exponent)) if base else math.pow(base, exponent)


def _remainder(dividend: Number, divisor: Number) -> Number:
    if isinstance(dividend, float) and abs(dividend) >= _EXACT_FLOAT_LIMIT:
        raise ToolError(f"{dividend} is not exact enough for a remainder.")
    magnitude = _abs(dividend) % _abs(divisor)
    return -magnitude if dividend < 0 else magnitude


def _modulo(dividend: Number, divisor: Number) -> Number:
    """As in mathematics and in spreadsheets, -7 mod 3 is 2."""
    return _remainder(dividend, divisor) % divisor


def _round(value: Number, digits: Number = Fraction(0)) -> Number:
    """Halves go away from zero."""
    if digits % 1 or _abs(digits) > MAX_DIGITS:
        raise ToolError(f"round takes a whole number of digits, {MAX_DIGITS} at most.")
    exact = Fraction(repr(value)) if isinstance(value, float) else value
    scale = Fraction(10) ** int(digits)
    magnitude = math.floor(abs(exact) * scale + Fraction(1, 2)) / scale
    return _as_exact_as(value, -magnitude if value < 0 else magnitude)


def _as_exact_as(source: Number, result: Fraction | int) -> Number:
    """Keeps `result` a float if `source` was a huge one: rounding does not make it exact."""
    inexact = isinstance(source, float) and abs(source) >= _EXACT_FLOAT_LIMIT
    return float(result) if inexact else Fraction(result)


def _sqrt(value: Number) -> Number:
    if isinstance(value, Fraction):
        root = Fraction(math.isqrt(value.numerator), math.isqrt(value.denominator))
        if root * root == value:
            return root
    return math.sqrt(value)


def _log(value: Number, base: Number | None = None) -> float:
    if base is None:
        return math.log(to_python(value))
    result = math.log(to_python(value), to_python(base))
    nearest = round(result)  # A quotient of logarithms gives 2.9999999999999996 for log(1000, 10).
    exact = math.isclose(result, nearest) and _power(base, Fraction(nearest)) == value
    return float(nearest) if exact else result


def _factorial(value: Number) -> Number:
    if value % 1:
        raise ValueError
    if value > MAX_DIGITS:
        raise OverflowError
    return Fraction(math.factorial(int(value)))


class Function(NamedTuple):
    apply: Callable[..., Number]
    min_arguments: int = 1
    max_arguments: float = 1


OPERATORS: dict[str, Callable[[Number, Number], Number]] = {
    "+": _add,
    "-": lambda left, right: _add(left, -right),
    "*": operator.mul,
    "/": operator.truediv,
    "%": _remainder,
    "mod": _modulo,
    "^": _power,
}
COMPARISONS: dict[str, Callable[[Number, Number], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
CONSTANTS = {"pi": math.pi, "e": math.e}
_TRIGONOMETRY = ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh")
FUNCTIONS = {
    "abs": Function(_abs),
    "ceil": Function(lambda value: _as_exact_as(value, math.ceil(value))),
    "floor": Function(lambda value: _as_exact_as(value, math.floor(value))),
    "round": Function(_round, max_arguments=2),
    "min": Function(lambda *values: min(values), max_arguments=math.inf),
    "max": Function(lambda *values: max(values), max_arguments=math.inf),
    "sqrt": Function(_sqrt),
    "pow": Function(_power, 2, 2),
    "factorial": Function(_factorial),
    "exp": Function(math.exp),
    "log": Function(_log, max_arguments=2),
    "ln": Function(_log),
    "log2": Function(lambda value: math.log2(to_python(value))),
    "log10": Function(lambda value: math.log10(to_python(value))),
    "atan2": Function(math.atan2, 2, 2),
    **{name: Function(getattr(math, name)) for name in (*_TRIGONOMETRY, "radians", "degrees")},
}
