"""Cyclops: a small, fast framework for LLM agents. Names are imported on first use."""

import importlib.util
import pkgutil
from typing import TYPE_CHECKING

__path__ = pkgutil.extend_path(__path__, __name__)

if TYPE_CHECKING:
    from cyclops.core import (
        Agent,
        AgentConfig,
        AgentHooks,
        AgentOptions,
        AgentResponse,
        Answer,
        ApprovalRequired,
        Approve,
        Budget,
        ChangeArguments,
        Continue,
        Deny,
        FileStorage,
        GuardrailError,
        IncompleteAnswer,
        InitialAgentState,
        InMemoryStorage,
        Memory,
        Message,
        Middleware,
        ModelRequest,
        ModelRetry,
        RequireApproval,
        RunContext,
        Stop,
        TelemetryHooks,
        ToolSearch,
        get_model,
    )
    from cyclops.mcp import (
        MCPBridge,
        MCPClient,
        MCPClientTool,
        MCPServer,
        tools_from_server,
    )
    from cyclops.toolkit import (
        NOT_DONE,
        BaseTool,
        CyclopsError,
        Destinations,
        FileContent,
        PluginManager,
        ToolContext,
        ToolError,
        Toolkit,
        ToolRegistry,
        ToolResult,
        tool,
    )

__all__ = [
    "NOT_DONE",
    "Agent",
    "AgentConfig",
    "AgentHooks",
    "AgentOptions",
    "AgentResponse",
    "Answer",
    "ApprovalRequired",
    "Approve",
    "BaseTool",
    "Budget",
    "ChangeArguments",
    "Continue",
    "CyclopsError",
    "Deny",
    "Destinations",
    "FileContent",
    "FileStorage",
    "GuardrailError",
    "InMemoryStorage",
    "IncompleteAnswer",
    "InitialAgentState",
    "MCPBridge",
    "MCPClient",
    "MCPClientTool",
    "MCPServer",
    "Memory",
    "Message",
    "Middleware",
    "ModelRequest",
    "ModelRetry",
    "PluginManager",
    "RequireApproval",
    "RunContext",
    "Stop",
    "TelemetryHooks",
    "ToolContext",
    "ToolError",
    "ToolRegistry",
    "ToolResult",
    "ToolSearch",
    "Toolkit",
    "get_model",
    "tool",
    "tools_from_server",
]

if not TYPE_CHECKING:
    _MCP_NAMES = ("MCPBridge", "MCPClient", "MCPClientTool", "MCPServer", "tools_from_server")
    _HAS_MCP = importlib.util.find_spec("cyclops.mcp") is not None
    if not _HAS_MCP:  # `from cyclops import *` has to work without the MCP package.
        __all__ = [name for name in __all__ if name not in _MCP_NAMES]

    def __getattr__(name: str) -> object:
        if name in _MCP_NAMES:
            if not _HAS_MCP:
                raise ImportError(f"{name} needs the cyclops-mcp package. Install it.")
            return getattr(importlib.import_module("cyclops.mcp"), name)
        if name not in __all__:
            raise AttributeError(f"module 'cyclops' has no attribute {name!r}")
        toolkit = importlib.import_module("cyclops.toolkit")
        home = toolkit if name in toolkit.__all__ else importlib.import_module("cyclops.core")
        return getattr(home, name)
