"""The base of immutable values."""

from typing import Any

from pydantic import AliasGenerator, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel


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


def optional_field(default: Any) -> Any:
    """A field that few records use. It is left out of their JSON while it has its default."""
    return Field(default=default, exclude_if=lambda value: value == default)
