"""Argument types that several tools share."""

import math
from collections.abc import Sized
from typing import Annotated

from pydantic import BeforeValidator, PlainValidator, WithJsonSchema


def at_most(limit: int, unit: str) -> BeforeValidator:
    """A size limit, kept out of the schema: local servers unroll those into huge grammars."""

    def check(value: object) -> object:
        if isinstance(value, Sized) and len(value) > limit:
            raise ValueError(f"{len(value):,} {unit} is over the limit of {limit:,}")
        return value

    return BeforeValidator(check)


def _finite_number(value: object) -> int | float:
    if isinstance(value, str):  # Such as a cell from csv_parse.
        value = int(value) if value.strip().lstrip("+-").isdecimal() else float(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError("must be a number")
    if not abs(value) <= math.nextafter(math.inf, 0):
        raise ValueError("must be a finite number, below 1.8e308")
    return value


FiniteNumber = Annotated[
    int | float, PlainValidator(_finite_number), WithJsonSchema({"type": "number"})
]
