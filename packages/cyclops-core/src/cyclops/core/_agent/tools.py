"""Everything that `tools=` takes, as `BaseTool`s."""

import copy
from abc import ABC
from collections.abc import Callable, Iterable
from typing import Any, Self, Unpack

from cyclops.core._data.callbacks import ToolSchema
from cyclops.toolkit import (
    AgentToolResult,
    BaseTool,
    CancellationToken,
    ToolContext,
    ToolDefinitionError,
    ToolError,
    Toolkit,
    ToolOptions,
    ToolRegistry,
    maybe_await,
    tool,
)
from cyclops.toolkit._addons import find_tools


class AgentTool(ABC):  # noqa: B024 (a subclass may have abstract methods of its own)
    """A tool described by a JSON Schema. It may set `BaseTool`'s options as attributes."""

    def __init__(self, name: str, label: str, description: str, parameters: dict[str, Any]) -> None:
        self.name, self.label = name, label
        self.description, self.parameters = description, parameters

    async def execute(
        self,
        tool_call_id: str,
        params: dict[str, Any],
        cancellation: CancellationToken | None = None,
        on_update: Callable[[AgentToolResult], object] | None = None,
    ) -> AgentToolResult:
        """Do the work. `on_update` reports progress to listeners."""
        raise ToolError(f"{self.name} cannot be called: its AgentTool has no execute method.")

    def with_options(
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        **options: Unpack[ToolOptions],
    ) -> Self:
        """A copy with another name or other flags."""
        AdaptedTool(self).with_options(**options)  # Raises for options that cannot work.
        changed = copy.copy(self)
        vars(changed).update(options, name=name or self.name)
        changed.description = description or self.description
        return changed

    def prepare_arguments(self, args: dict[str, Any]) -> dict[str, Any]:
        """Adjust the model's arguments before they are validated."""
        return args

    def to_tool(self) -> ToolSchema:
        """The name, description and parameters."""
        return ToolSchema(self.name, self.description, self.parameters)

    def _as_base_tool(self) -> BaseTool:
        return AdaptedTool(self)

    @staticmethod
    def from_function(
        name: str, label: str, description: str, parameters: dict[str, Any], fn: Callable[..., Any]
    ) -> "AgentTool":
        """A tool whose `execute` passes its four arguments to `fn`."""
        made = _FunctionTool(name, label, description, parameters)
        made._fn = fn
        return made


class _FunctionTool(AgentTool):
    _fn: Callable[..., Any]

    async def execute(
        self, tool_call_id: str, params: Any, cancellation: Any = None, on_update: Any = None
    ) -> Any:
        return await maybe_await(self._fn(tool_call_id, params, cancellation, on_update))


class AdaptedTool(BaseTool):
    def __init__(self, source: AgentTool) -> None:
        self.source, self._prepare_arguments = source, source.prepare_arguments
        options: Any = {
            k: getattr(source, k) for k in ToolOptions.__annotations__ if hasattr(source, k)
        }
        super().__init__(source.name, source.description, parameters=source.parameters, **options)

    async def execute(self, /, **arguments: Any) -> Any:
        return await self.invoke(arguments)

    async def _call(self, parsed: Any, context: ToolContext) -> Any:
        call = self.source.execute(
            context.tool_call_id, parsed, context.cancellation, context.update
        )
        return await maybe_await(call)

    @property
    def _as_given(self) -> object:
        return self.source

    @property
    def _owner(self) -> str:
        return f"the AgentTool {self.source.label!r}"


def resolve_tools(
    given: Iterable[Any], registry: ToolRegistry | None
) -> list[BaseTool | AgentTool]:
    if isinstance(given, str | BaseTool | AgentTool):
        raise ToolDefinitionError(f"tools must be a list. Write tools=[{given!r}].")
    resolved: dict[int, BaseTool | AgentTool] = {}
    for item in given:
        found: Iterable[BaseTool | AgentTool]
        if isinstance(item, BaseTool | AgentTool):
            found = (item,)
        elif isinstance(item, str):
            registered = registry.get_tool(item) if registry else None
            found = [registered] if registered else find_tools(item)
        elif isinstance(item, Toolkit):
            found = item.get_tools()
        elif callable(item) and not isinstance(item, type):
            found = (tool(item),)
        else:
            raise ToolDefinitionError(
                f"{item!r} is not a tool, a function, a Toolkit or a tool's name."
            )
        for found_tool in found:
            resolved[id(found_tool)] = found_tool
    return list(resolved.values())


def tools_by_name(tools: Iterable[BaseTool | AgentTool]) -> dict[str, BaseTool]:
    named: dict[str, BaseTool] = {}
    for given in tools:
        adapted = given if isinstance(given, BaseTool) else AdaptedTool(given)
        if (earlier := named.setdefault(adapted.name, adapted)) is not adapted:
            raise ToolDefinitionError(
                f"Two tools are named {adapted.name!r}: from {earlier._owner} "
                f"and from {adapted._owner}. "
                "Rename one with .with_options(name=...), or give an MCP server's tools a prefix."
            )
    return named
