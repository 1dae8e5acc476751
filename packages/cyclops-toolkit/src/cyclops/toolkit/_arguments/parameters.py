"""A tool's parameters: the JSON Schema that the model sees, and the check of what it sends."""

import contextlib
import copy
import inspect
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from itertools import islice
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from cyclops.toolkit._arguments.portable_schema import as_parameters, portable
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
    description = ""
    """What the declaration says about the parameters as a whole."""

    @property
    @abstractmethod
    def schema(self) -> dict[str, Any]:
        """The schema for the model, in a form that every provider takes."""

    @abstractmethod
    def parse(self, arguments: Mapping[str, Any]) -> Any:
        """Validate, or raise `InvalidArguments`.

        Valid arguments are never converted. In invalid ones, what can mean only one thing is.
        """

    def values(self, parsed: Any) -> dict[str, Any]:
        """What the tool will receive, by name, defaults included."""
        return dict(parsed)

    def given(self, parsed: Any) -> dict[str, Any]:
        """What the caller gave, as JSON data in the spelling and types that the tool will see."""
        return dict(parsed)


class ModelParameters(Parameters):
    """Parameters declared by a pydantic model."""

    def __init__(self, model: type[BaseModel]) -> None:
        self.model, self.description = model, inspect.cleandoc(model.__doc__ or "")

    @cached_property
    def schema(self) -> dict[str, Any]:
        from cyclops.toolkit._arguments.json_schema import schema_of

        schema = schema_of(self.model)
        schema.pop("description", None)  # It is in `self.description`.
        return as_parameters(schema)

    def parse(self, arguments: Mapping[str, Any]) -> BaseModel:
        with contextlib.suppress(ValidationError):
            return self._validate(arguments)
        from cyclops.toolkit._arguments.conversion import convert_arguments

        try:
            return self._validate(convert_arguments(dict(arguments), self.schema, scalars=False))
        except ValidationError as error:
            raise InvalidArguments(describe_problems(error), arguments) from None

    def _validate(self, arguments: Mapping[str, Any]) -> BaseModel:
        try:
            return self.model.model_validate(arguments)
        except ValidationError:
            # Strict models take dates, enums and tuples from JSON text only.
            with contextlib.suppress(ValueError):
                return self.model.model_validate_json(to_json(arguments))
            raise

    def given(self, parsed: BaseModel) -> dict[str, Any]:
        return parsed.model_dump(
            mode="json", by_alias=True, exclude_unset=True, round_trip=True, warnings=False
        )


class SchemaParameters(Parameters):
    """Parameters declared by a JSON Schema."""

    def __init__(self, schema: Mapping[str, Any], *, converts: bool = True) -> None:
        self._converts = converts
        self._schema = {"type": "object", "properties": {}, **schema}

    @cached_property
    def schema(self) -> dict[str, Any]:
        return as_parameters(portable(self._schema))

    @cached_property
    def _validator(self) -> Any:
        from cyclops.toolkit._arguments.json_schema import validator_of

        return validator_of(self._schema)

    def parse(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        checked = copy.deepcopy(dict(arguments))
        try:
            if self._validator.is_valid(checked):
                return checked
            from cyclops.toolkit._arguments.conversion import convert_arguments

            if self._converts:
                checked = convert_arguments(checked, self.schema, scalars=True)
            errors = list(islice(self._validator.iter_errors(checked), 10))
        except Exception as error:
            raise ToolDefinitionError(f"The tool's JSON Schema cannot be used: {error}") from error
        if errors:
            problems = "; ".join(f"{error.json_path}: {error.message[-300:]}" for error in errors)
            raise InvalidArguments(problems, arguments)
        return checked
