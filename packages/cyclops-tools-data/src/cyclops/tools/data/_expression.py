"""The calculator's grammar, evaluated as it is read."""

import re
from collections.abc import Mapping

from cyclops.toolkit import ToolError
from cyclops.tools.data import _arithmetic as arithmetic
from cyclops.tools.data._arithmetic import COMPARISONS, CONSTANTS, FUNCTIONS, OPERATORS, Number

_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    r"|(?:[Mm]ath\.)?(?P<name>[^\W\d]\w*)"
    r"|(?P<symbol>\*\*|[=!<>]=|\S)|(?P<end>\Z)"
)
_ALTERNATE_SPELLINGS = {"**": "^", "×": "*", "·": "*", "÷": "/", "−": "-", "π": "pi"}
_PRECEDENCE = dict.fromkeys(COMPARISONS, 1) | {"+": 2, "-": 2, "*": 3, "/": 3, "%": 3, "^": 4}
_MAX_DEPTH = 100

Value = Number | bool


def evaluate(expression: str, variables: Mapping[str, int | float]) -> int | float | bool:
    parser = _Parser(expression, variables)
    try:
        value = parser.expression()
        parser.expect("")
        return value if isinstance(value, bool) else arithmetic.to_python(value)
    except ZeroDivisionError:
        raise ToolError("Division by zero.") from None
    except OverflowError:
        raise ToolError(
            f"The result is too large: whole numbers may have {arithmetic.MAX_DIGITS} digits, "
            "and others are finite only below 1.8e308."
        ) from None


class _Parser:
    def __init__(self, expression: str, variables: Mapping[str, int | float]) -> None:
        self._tokens = _TOKEN.finditer(expression)
        self._variables = variables
        self._depth = 0
        self._text = ""
        self._advance()

    def expression(self, min_precedence: int = 1) -> Value:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise ToolError(f"The expression is nested more than {_MAX_DEPTH} deep.")
        value = self._operand()
        while (precedence := _PRECEDENCE.get(self._text, 0)) >= min_precedence:
            symbol = self._advance()
            left = _require_number(value)
            right = _require_number(
                self.expression(precedence if symbol == "^" else precedence + 1)
            )
            if symbol in COMPARISONS:
                value = COMPARISONS[symbol](left, right)
            else:
                value = arithmetic.limit_size(OPERATORS[symbol](left, right))
        self._depth -= 1
        return value

    def expect(self, text: str) -> None:
        if self._text != text:
            raise self._unexpected(f"an operator or {text!r}" if text else "an operator")
        if text:
            self._advance()

    def _operand(self) -> Value:
        if self._token["number"]:
            return arithmetic.from_text(self._advance())
        if self._token["name"]:
            name = self._advance()
            return self._call(name) if self._text == "(" else self._look_up(name)
        if self._text in ("+", "-"):
            symbol, value = self._advance(), _require_number(self.expression(_PRECEDENCE["^"]))
            return -value if symbol == "-" else value
        if self._text != "(":
            raise self._unexpected("a number, a name or '('")
        self._advance()
        inner = self.expression()
        self.expect(")")
        return inner

    def _look_up(self, name: str) -> Number:
        if name in self._variables:
            return arithmetic.from_python(self._variables[name])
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
        hint = " Write numbers as 1234.5, with no commas." if self._text == "," else ""
        return ToolError(
            f"Expected {wanted}, but found {found if self._text else 'the end'}.{hint}"
        )


def _require_number(value: Value) -> Number:
    if isinstance(value, bool):
        raise ToolError("A comparison gives a boolean, not a number. Make one at a time.")
    return value
