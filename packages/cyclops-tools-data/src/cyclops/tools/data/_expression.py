"""The calculator's grammar, evaluated as it is read."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction

from cyclops.toolkit import ToolError
from cyclops.tools.data import _arithmetic as arithmetic
from cyclops.tools.data._arithmetic import COMPARISONS, CONSTANTS, FUNCTIONS, OPERATORS, Number

_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    r"|(?:[Mm]ath\.)?(?P<name>[^\W\d]\w*)"
    r"|(?P<symbol>\*\*|[=!<>]=|\S)|(?P<end>\Z)"
)
_ALTERNATE_SPELLINGS = {"**": "^", "×": "*", "·": "*", "÷": "/", "−": "-", "π": "pi"}
_PRECEDENCE = dict.fromkeys(COMPARISONS, 1) | {
    "+": 2,
    "-": 2,
    "*": 3,
    "/": 3,
    "%": 3,
    "mod": 3,
    "^": 4,
}
_MAX_DEPTH = 100
_EXACT_PLACES = 6  # Enough for a sum of money times a rate.
# After these, `%` cannot be a remainder, which needs an operand next.
_AFTER_PERCENT = re.compile(r"\s*(?:[*/^×·÷),=<>!]|(?:of|x)\s|of\b|\Z)")
# People write a remainder as `7%2`, `7 % 2` or `7 % -2`. These could be a percentage as well.
_UNCLEAR_PERCENT = re.compile(r"(?<=\S)%(?:\s|[-+−])|%\s*[-+−]\s|%[-+−]")
_PERCENT_ADVICE = (
    "Write a percentage as a product, such as 15% * 80, or 80 * (1 + 15%) to add it. "
    "Write a remainder as 7 mod 2."
)
_GROUPED_DIGITS = re.compile(r"(?<![\w.])\d{1,3}(?:,\d{3})+(?!\d)")
_COMMA_ADVICE = "Write numbers as 1234.5, with no commas."
_HINTS = {
    ",": _COMMA_ADVICE,
    "!": "Write 5! as factorial(5).",
    "°": "Write 30° as radians(30).",
    "=": "Give only the expression to work out: equations are not solved.",
}

Value = Number | bool


class _Percentage(Fraction):
    """Marks a bare `15%`. Arithmetic on it gives a plain fraction."""


def evaluate(expression: str, variables: Mapping[str, int | float]) -> int | float | str | bool:
    _refuse_thousands_separators(expression)
    parser = _Parser(expression.rstrip().removesuffix("="), variables)
    try:
        value = parser.expression()
        parser.expect("")
        if isinstance(value, bool):
            return value
        return arithmetic.to_result(value, parser.exact_places, parser.has_exponent)
    except ZeroDivisionError:
        raise ToolError("Division by zero.") from None
    except OverflowError:
        raise ToolError(
            f"The result is too large: whole numbers may have {arithmetic.MAX_DIGITS} digits, "
            "and others are finite only below 1.8e308."
        ) from None


def _refuse_thousands_separators(expression: str) -> None:
    """Refuse thousands separators, since `max(1,500, 20)` would be read as three numbers."""
    for number in _GROUPED_DIGITS.findall(expression):
        if ",0" in number or ", " in expression:
            raise ToolError(
                f"{number} may be one number or several. {_COMMA_ADVICE} "
                "Put a space after each comma between arguments."
            )


class _Parser:
    def __init__(self, expression: str, variables: Mapping[str, int | float]) -> None:
        self._tokens = _TOKEN.finditer(expression)
        self._variables = variables
        self._depth = 0
        # It grows to the most places that any number in the expression has.
        self.exact_places: float = _EXACT_PLACES
        self.has_exponent = False
        self._text = ""
        self._advance()

    def expression(self, min_precedence: int = 1) -> Value:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise ToolError(f"The expression is nested more than {_MAX_DEPTH} deep.")
        value = self._with_percent(self._operand())
        while (precedence := _PRECEDENCE.get(symbol := self._operator(), 0)) >= min_precedence:
            self._advance()
            left = _require_number(value)
            right = _require_number(
                self.expression(precedence if symbol == "^" else precedence + 1)
            )
            if symbol in COMPARISONS:
                value = arithmetic.compare(symbol, left, right)
            elif symbol in "+-" and isinstance(right, _Percentage) and left != 1:
                # 200 + 10% is 220 on a pocket calculator, and 200.1 in a spreadsheet.
                raise ToolError(f"It is unclear what the percentage is of. {_PERCENT_ADVICE}")
            else:
                value = arithmetic.limit_size(OPERATORS[symbol](left, right))
        self._depth -= 1
        return value

    def expect(self, text: str) -> None:
        if self._text != text:
            raise self._unexpected(f"an operator or {text!r}" if text else "an operator")
        if text:
            self._advance()

    def _operator(self) -> str:
        """Read an operator. Here `x` means times, while in an operand's place it is a variable."""
        return "*" if self._text == "x" else self._text

    def _with_percent(self, value: Value) -> Value:
        """Reads `%` after a value if it means hundredths, and leaves it if it is a remainder."""
        if self._text not in ("%", "percent"):
            return value
        text, start, end = self._token.string, *self._token.span()
        if self._text == "%" and not _AFTER_PERCENT.match(text, end):
            if _UNCLEAR_PERCENT.match(text, start):
                raise ToolError(
                    f"The % at character {start + 1} may be a percentage or a remainder. "
                    f"{_PERCENT_ADVICE}"
                )
            return value
        self._advance()
        share = _require_number(value) / 100
        if self._text != "of":
            return _Percentage(share) if isinstance(share, Fraction) else share
        self._advance()
        return arithmetic.limit_size(share * _require_number(self.expression(_PRECEDENCE["^"])))

    def _operand(self) -> Value:
        if self._token["number"]:
            return self._given(self._advance())
        if self._token["name"]:
            name = self._advance()
            return self._call(name) if self._text == "(" else self._look_up(name)
        if self._text in ("+", "-"):
            symbol, value = self._advance(), _require_number(self.expression(_PRECEDENCE["^"]))
            if isinstance(value, _Percentage):
                return _Percentage(-value) if symbol == "-" else value
            return -value if symbol == "-" else value
        if self._text != "(":
            raise self._unexpected("a number, a name or '('")
        self._advance()
        inner = self.expression()
        self.expect(")")
        return inner

    def _given(self, text: str) -> Number:
        number = arithmetic.from_text(text)
        if (places := arithmetic.decimal_places(number)) < math.inf:
            self.exact_places = max(self.exact_places, places)
        self.has_exponent |= "e" in text.lower()
        return number

    def _look_up(self, name: str) -> Number:
        if name in self._variables:
            return self._given(repr(self._variables[name]))
        if name.lower() in CONSTANTS:
            return CONSTANTS[name.lower()]
        known = ", ".join([*self._variables, *CONSTANTS][:50])
        raise ToolError(f"Unknown name {name!r}. Give its value in `variables`. Known: {known}.")

    def _call(self, name: str) -> Number:
        function = FUNCTIONS.get(name.lower())
        if function is None:
            raise ToolError(f"Unknown function {name!r}. Functions: {', '.join(FUNCTIONS)}.")
        self._advance()
        values = [] if self._text == ")" else [_require_number(self.expression())]
        while self._text == ",":
            self._advance()
            values.append(_require_number(self.expression()))
        self.expect(")")
        if not function.min_arguments <= len(values) <= function.max_arguments:
            too_few = len(values) < function.min_arguments
            wanted = (
                f"at least {function.min_arguments}"
                if too_few
                else f"at most {function.max_arguments}"
            )
            raise ToolError(f"{name} takes {wanted} argument(s), not {len(values)}.")
        try:
            return arithmetic.limit_size(function.apply(*values))
        except ValueError:
            shown = ", ".join(str(arithmetic.to_python(value)) for value in values)
            raise ToolError(f"{name}({shown}) has no finite real value.") from None

    def _advance(self) -> str:
        taken, self._token = self._text, next(self._tokens)
        text = self._token["name"] or self._token[0]
        self._text = _ALTERNATE_SPELLINGS.get(text, text)
        return taken

    def _unexpected(self, wanted: str) -> ToolError:
        found = f"{self._text!r} at character {self._token.start() + 1}"
        hint = f" {_HINTS[self._text]}" if self._text in _HINTS else ""
        return ToolError(
            f"Expected {wanted}, but found {found if self._text else 'the end'}.{hint}"
        )


def _require_number(value: Value) -> Number:
    if isinstance(value, bool):
        raise ToolError("A comparison gives a boolean, not a number. Make one at a time.")
    return value
