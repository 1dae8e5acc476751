"""A tool's parameters: the JSON Schema that the model sees, and the check of what it sends."""

import copy
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from itertools import islice
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from cyclops.toolkit._errors import ToolDefinitionError, ToolError, describe_problems

_short_repr = reprlib.Repr()
_short_repr.maxstring, _short_repr.maxother, _short_repr.maxdict, _short_repr.maxlevel = (
    80,
    80,
    12,
    3,
)


class InvalidArguments(ToolError, ValueError):
    def __init__(self, problems: str, arguments: object) -> None:
        super().__init__(problems, _short_repr.repr(arguments))

    def __str__(self) -> str:
        return f"Invalid arguments: {self.args[0]}. Received: {self.args[1]}"


class Parameters(ABC):
    @property
    @abstractmethod
    def schema(self) -> dict[str, Any]: ...

    @abstractmethod
    def parse(self, arguments: Mapping[str, Any]) -> Any:
        """Validate, or raise `InvalidArguments`."""

    def values(self, parsed: Any) -> dict[str, Any]:
        """What the tool will receive, by name, defaults included."""
        return dict(parsed)

    def given(self, parsed: Any) -> dict[str, Any]:
        """What the caller gave, as JSON data in the spelling and types that the tool will see."""
        return dict(parsed)


class ModelParameters(Parameters):
    """Parameters declared by a pydantic model."""

    def __init__(self, model: type[BaseModel]) -> None:
        self.model = model

    @cached_property
    def schema(self) -> dict[str, Any]:
        from cyclops.toolkit._json_schema import schema_of

        schema = schema_of(self.model)
        schema.pop("description", None)
        return schema

    def parse(self, arguments: Mapping[str, Any]) -> BaseModel:
        try:
            return self.model.model_validate(arguments)
        except ValidationError as error:
            problems = describe_problems(error)
        try:  # Strict models take dates, enums and tuples from JSON text only.
            return self.model.model_validate_json(to_json(arguments))
        except ValueError:
            raise InvalidArguments(problems, arguments) from None

    def given(self, parsed: BaseModel) -> dict[str, Any]:
        return parsed.model_dump(
            mode="json", by_alias=True, exclude_unset=True, round_trip=True, warnings=False
        )


class SchemaParameters(Parameters):
    """Parameters declared by a JSON Schema. Nothing is coerced."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        self._schema = {"type": "object", "properties": {}, **schema}

    @property
    def schema(self) -> dict[str, Any]:
        return self._schema

    @cached_property
    def _validator(self) -> Any:
        from cyclops.toolkit._json_schema import validator_of

        return validator_of(self._schema)

    def parse(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        checked = copy.deepcopy(dict(arguments))
        try:
            errors = list(islice(self._validator.iter_errors(checked), 10))
        except Exception as error:
            raise ToolDefinitionError(f"The tool's JSON Schema cannot be used: {error}") from error
        if errors:
            problems = "; ".join(f"{error.json_path}: {error.message[-300:]}" for error in errors)
            raise InvalidArguments(problems, arguments)
        return checked
