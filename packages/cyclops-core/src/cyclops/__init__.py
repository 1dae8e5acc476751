"""Cyclops: a small, fast framework for LLM agents. Names are imported on first use."""

import importlib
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
        ApprovalRequired,
        Budget,
        Deny,
        FileStorage,
        InitialAgentState,
        InMemoryStorage,
        Memory,
        Message,
        TelemetryHooks,
        get_model,
    )
    from cyclops.toolkit import (
        BaseTool,
        CyclopsError,
        PluginManager,
        ToolContext,
        ToolError,
        Toolkit,
        ToolRegistry,
        ToolResult,
        tool,
    )

__all__ = [
    "Agent",
    "AgentConfig",
    "AgentHooks",
    "AgentOptions",
    "AgentResponse",
    "ApprovalRequired",
    "BaseTool",
    "Budget",
    "CyclopsError",
    "Deny",
    "FileStorage",
    "InMemoryStorage",
    "InitialAgentState",
    "Memory",
    "Message",
    "PluginManager",
    "TelemetryHooks",
    "ToolContext",
    "ToolError",
    "ToolRegistry",
    "ToolResult",
    "Toolkit",
    "get_model",
    "tool",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'cyclops' has no attribute {name!r}")
        toolkit = importlib.import_module("cyclops.toolkit")
        home = toolkit if name in toolkit.__all__ else importlib.import_module("cyclops.core")
        return getattr(home, name)
