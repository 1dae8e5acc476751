"""A collection of tools by name."""

from collections.abc import Callable
from typing import Any

from cyclops.toolkit._errors import ToolDefinitionError
from cyclops.toolkit._runtime.log import log
from cyclops.toolkit.tool import BaseTool, Tool
from cyclops.toolkit.types import ToolDefinition


class ToolRegistry:
    """Tools by name. `Agent(..., registry=registry)` looks up the names in `tools=` here."""

    def __init__(self) -> None:
        self._tools: dict[str, BaseTool] = {}

    def register(self, tool: BaseTool) -> None:
        """Add a tool. It replaces one of the same name, with a logged warning."""
        if not isinstance(tool, BaseTool):
            raise ToolDefinitionError(f"{tool!r} is not a tool. Decorate the function with @tool.")
        if (earlier := self._tools.get(tool.name, tool)) is not tool:
            log.warning("Tool %r of %s replaces that of %s", tool.name, tool._owner, earlier._owner)
        self._tools[tool.name] = tool

    def register_function(self, name: str, description: str, func: Callable[..., Any]) -> None:
        """Add a function as a tool."""
        self.register(Tool(name, description, func))

    def get_tool(self, name: str) -> BaseTool | None:
        """The tool of that name, if there is one."""
        return self._tools.get(name)

    def list_tools(self) -> list[str]:
        """The names, in the order they were added."""
        return list(self._tools)

    def get_definitions(self) -> dict[str, ToolDefinition]:
        """Each tool's definition by name."""
        return {name: tool.definition for name, tool in self._tools.items()}

    async def execute_tool(self, tool_name: str = "", /, **kwargs: Any) -> Any:
        """Validate the arguments and run the named tool."""
        # Positional-only, so that a tool may have a parameter called `tool_name` too.
        tool_name = tool_name or kwargs.pop("tool_name", "")
        if tool_name not in self._tools:
            known = ", ".join(self._tools) or "none"
            raise ToolDefinitionError(f"Tool {tool_name!r} not found. Registered tools: {known}.")
        return await self._tools[tool_name].invoke(kwargs)

    def remove_tool(self, name: str) -> bool:
        """Remove a tool, and say whether it was there."""
        return self._tools.pop(name, None) is not None

    def clear(self) -> None:
        """Remove all tools."""
        self._tools.clear()
