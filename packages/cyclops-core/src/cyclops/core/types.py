"""The data types of `cyclops.core`, under the path that the specification gives."""

from cyclops.core import AgentConfig, AgentHooks, AgentResponse, Message, ToolCall

__all__ = ["AgentConfig", "AgentHooks", "AgentResponse", "Message", "ToolCall"]
