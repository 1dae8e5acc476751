"""What a tool is: schema, validation, context, registry and plugins."""

from cyclops.toolkit._approval import Answer, Approve, Deny, PendingApproval, RequireApproval
from cyclops.toolkit._context import ToolContext
from cyclops.toolkit._data.content import AgentToolResult, ImageContent, TextContent
from cyclops.toolkit._data.file import FileContent
from cyclops.toolkit._data.plain_data import to_plain
from cyclops.toolkit._destinations import Destinations
from cyclops.toolkit._errors import CyclopsError, RunAborted, ToolDefinitionError, ToolError
from cyclops.toolkit._pack import PackParameters, PackTool
from cyclops.toolkit._reconcile import NOT_DONE
from cyclops.toolkit._redaction import redact
from cyclops.toolkit._runtime.cancellation import CancellationToken
from cyclops.toolkit._runtime.loops import PerLoop
from cyclops.toolkit._runtime.threads import maybe_await, run_in_thread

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
    "NOT_DONE",
    "AgentToolResult",
    "Answer",
    "Approve",
    "BaseTool",
    "CancellationToken",
    "CyclopsError",
    "Deny",
    "Destinations",
    "FileContent",
    "ImageContent",
    "PackParameters",
    "PackTool",
    "PendingApproval",
    "PerLoop",
    "PluginManager",
    "RequireApproval",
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
    "maybe_await",
    "redact",
    "run_in_thread",
    "to_plain",
    "tool",
]
