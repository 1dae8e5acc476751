"""What a tool is: schema, validation, context, registry and plugins."""

from cyclops.toolkit._cancellation import CancellationToken
from cyclops.toolkit._content import AgentToolResult, ImageContent, TextContent
from cyclops.toolkit._context import ToolContext
from cyclops.toolkit._destinations import Destinations
from cyclops.toolkit._errors import CyclopsError, RunAborted, ToolDefinitionError, ToolError
from cyclops.toolkit._file import FileContent

# This binding replaces the submodule of the same name, which `decorators` has already imported.
from cyclops.toolkit.decorators import tool
from cyclops.toolkit.plugins import PluginManager, Toolkit
from cyclops.toolkit.registry import ToolRegistry
from cyclops.toolkit.tool import BaseTool, Tool
from cyclops.toolkit.types import (
    ToolDefinition,
    ToolExample,
    ToolOptions,
    ToolParameter,
    ToolResult,
)

__all__ = [
    "AgentToolResult",
    "BaseTool",
    "CancellationToken",
    "CyclopsError",
    "Destinations",
    "FileContent",
    "ImageContent",
    "PluginManager",
    "RunAborted",
    "TextContent",
    "Tool",
    "ToolContext",
    "ToolDefinition",
    "ToolDefinitionError",
    "ToolError",
    "ToolExample",
    "ToolOptions",
    "ToolParameter",
    "ToolRegistry",
    "ToolResult",
    "Toolkit",
    "tool",
]
