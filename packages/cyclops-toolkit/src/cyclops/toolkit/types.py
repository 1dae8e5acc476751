"""Plain data about tools."""

import copy
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypedDict

from pydantic import BaseModel, ConfigDict, Field

from cyclops.toolkit._destinations import Destinations
from cyclops.toolkit._reconcile import Reconcile

Flag = bool | Callable[[dict[str, Any]], bool | Awaitable[bool]]


@dataclass(frozen=True)
class ToolExample:
    """One worked use of a tool, replayed to models that have no native tool calls."""

    prompt: str
    arguments: dict[str, Any]
    result: Any
    answer: str


class ToolOptions(TypedDict, total=False):
    """The keyword options of every way to make a tool. `BaseTool` describes them."""

    timeout_ms: float | None
    taints: bool
    sensitive: Flag | Destinations
    requires_approval: Flag
    idempotent: bool
    reconcile: Reconcile | None
    sequential: bool
    external: bool
    examples: Sequence[ToolExample]


class ToolParameter(BaseModel):
    """A summary of one parameter. `ToolDefinition.to_json_schema()` has its whole shape."""

    model_config = ConfigDict(defer_build=True)

    name: str
    type: str
    description: str | None = None
    required: bool = True
    default: Any = None


class ToolDefinition(BaseModel):
    """A tool as the model sees it."""

    model_config = ConfigDict(defer_build=True)

    name: str
    description: str
    parameters: dict[str, ToolParameter] = Field(default={})
    _schema: dict[str, Any] | None = None

    def to_json_schema(self) -> dict[str, Any]:
        """The JSON Schema of the arguments."""
        if self._schema is not None:
            return copy.deepcopy(self._schema)
        properties = {
            name: parameter.model_dump(
                include={"type", "description", "default"}, exclude_none=True
            )
            for name, parameter in self.parameters.items()
        }
        required = [name for name, parameter in self.parameters.items() if parameter.required]
        return {"type": "object", "properties": properties, "required": required}

    @classmethod
    def _from_schema(cls, name: str, description: str, schema: dict[str, Any]) -> Self:
        shapes = {k: v if isinstance(v, dict) else {} for k, v in schema["properties"].items()}
        parameters = {
            key: ToolParameter(
                name=key,
                type=_json_type(shape),
                description=shape.get("description"),
                required=key in schema.get("required", ()),
                default=shape.get("default"),
            )
            for key, shape in shapes.items()
        }
        definition = cls(name=name, description=description, parameters=parameters)
        definition._schema = schema
        return definition


class ToolResult(BaseModel):
    """A success-or-error value that a tool may return. The model reads it as JSON."""

    model_config = ConfigDict(defer_build=True)

    success: bool
    result: Any = None
    error: str | None = None

    @classmethod
    def success_result(cls, result: Any) -> Self:
        """A result that succeeded."""
        return cls(success=True, result=result)

    @classmethod
    def error_result(cls, error: str, result: Any = None) -> Self:
        """A result that failed."""
        return cls(success=False, result=result, error=error)


def _json_type(shape: dict[str, Any]) -> str:
    if "$ref" in shape:
        return "object"
    members = shape.get("anyOf") or shape.get("oneOf") or ()
    declared = shape.get("type") or [
        _json_type(member) for member in members if isinstance(member, dict)
    ]
    names = [declared] if isinstance(declared, str) else declared
    return next((name for name in names if name != "null"), "string")
