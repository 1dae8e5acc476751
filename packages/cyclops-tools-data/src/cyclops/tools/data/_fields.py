"""Argument types, limits and clean-ups that several tools share."""

import math
import re
from collections.abc import Sized
from typing import Annotated

from pydantic import BeforeValidator, PlainValidator, WithJsonSchema

from cyclops.toolkit import ToolError

MIB = 1024 * 1024
_OPENING_FENCE = re.compile(r"\s*```[\w ]*(?=[\r\n])")


def strip_bom_and_fence(text: str) -> str:
    """Remove a BOM and the Markdown fence that models put around data, keeping line numbers."""
    text = text.removeprefix("\ufeff")
    fence = _OPENING_FENCE.match(text)
    if fence and (closed := text.rstrip()).endswith(("\n```", "\r```")):
        return blank_prefix(fence, closed[:-3])
    return text


def blank_prefix(start: re.Match[str], text: str) -> str:
    """Remove the matched prefix but for its line ends, so that line numbers do not change."""
    return re.sub(r"[^\r\n]", "", start[0]) + text[start.end() :]


def require_size(name: str, text: str, max_bytes: int) -> None:
    if len(text) > max_bytes or len(text.encode(errors="replace")) > max_bytes:
        raise ToolError(f"`{name}` is over the limit of {max_bytes:,} bytes. Send it in parts.")


def at_most(limit: int, unit: str) -> BeforeValidator:
    """A size limit, kept out of the schema: local servers unroll those into huge grammars."""

    def check(value: object) -> object:
        if isinstance(value, Sized) and len(value) > limit:
            raise ValueError(f"{len(value):,} {unit} is over the limit of {limit:,}")
        return value

    return BeforeValidator(check)


def finite_number(value: object) -> int | float:
    if isinstance(value, str):  # Such as a cell from csv_parse.
        value = int(value) if value.strip().lstrip("+-").isdecimal() else float(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError("must be a number")
    if not abs(value) <= math.nextafter(math.inf, 0):
        raise ValueError("must be a finite number, below 1.8e308")
    return value


FiniteNumber = Annotated[
    int | float, PlainValidator(finite_number), WithJsonSchema({"type": "number"})
]
