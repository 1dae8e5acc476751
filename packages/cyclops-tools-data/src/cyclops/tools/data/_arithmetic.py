"""The calculator's numbers: exact fractions while that is possible, then floats."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from cyclops.toolkit import ToolError

Number = Fraction | float

MAX_DIGITS = 1000
_TOO_LARGE = 10**MAX_DIGITS
_EXACT_FLOAT_LIMIT = 2**53  # Past this, a float's last digits are noise.


def from_python(value: int | float) -> Number:
    """A float counts as the decimal that it prints as, so that 0.1 + 0.2 is 0.3."""
    if isinstance(value, int):
        return Fraction(value)
    return Fraction(repr(value)) if abs(value) < _EXACT_FLOAT_LIMIT else limit_size(value)


def from_text(text: str) -> Number:
    digits, has_exponent, _ = text.lower().partition("e")
    if not has_exponent:
        return Fraction(text)
    return from_python(_nonzero(float(text)) if Fraction(digits) else 0)


def to_python(value: Number) -> int | float:
    whole = value % 1 == 0 and (isinstance(value, Fraction) or abs(value) < _EXACT_FLOAT_LIMIT)
    return int(value) if whole else _nonzero(float(value))


def _nonzero(value: float) -> float:
    """For a value that is known not to be 0, unless it was too small for a float."""
    if value == 0:
        raise ToolError("A value is too close to 0: the smallest size is 5e-324. Scale it up.")
    return value


def compare(symbol: str, left: Number, right: Number) -> bool:
    """Refuses where rounding error would decide, as in `sqrt(2)^2 == 2`."""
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
        raise ToolError(
            f"{dividend} is not exact enough for a remainder. Write whole numbers as 10^30."
        )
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
    "+": operator.add,
    "-": operator.sub,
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
