"""The base of immutable values, and which version of the stored format can hold one."""

from collections.abc import Iterable
from functools import cache
from typing import Any, ClassVar

from pydantic import AliasGenerator, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

SCALAR_TYPES = frozenset({str, int, float, bool, type(None)})


class Record(BaseModel):
    """An immutable value whose fields may also be given in camelCase."""

    # Subclasses write `default=[]`, which pydantic copies: it inspects a built-in or a model given
    # as `default_factory`, and that costs milliseconds at start-up.

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        validate_by_name=True,
        alias_generator=AliasGenerator(validation_alias=to_camel),
    )

    _added_in: ClassVar[int] = 1  # The version of the stored format that introduced this class.


def added_in(version: int, *, default: Any) -> Any:
    """A field that `version` of the stored format introduced.

    It is left out while it has its default, so that older releases can read what does not use it.
    """
    return Field(
        default=default,
        exclude_if=lambda value: value == default,
        json_schema_extra={"added_in": version},
    )


def version_needed(values: Iterable[object]) -> int:
    """The oldest version of the stored format that can hold the records among these values."""
    version = 1
    for value in values:
        if isinstance(value, list):
            version = max(version, version_needed(value))
        elif isinstance(value, Record):
            fields, kind = vars(value), type(value)
            for name, default, added in _later_fields(kind):
                version = max(version, added) if fields[name] != default else version
            inner = [each for each in fields.values() if type(each) not in SCALAR_TYPES]
            version = max(version, kind._added_in, version_needed(inner))
    return version


@cache
def _later_fields(kind: type[Record]) -> list[tuple[str, Any, Any]]:
    return [
        (name, field.default, field.json_schema_extra["added_in"])
        for name, field in kind.model_fields.items()
        if isinstance(field.json_schema_extra, dict) and "added_in" in field.json_schema_extra
    ]
