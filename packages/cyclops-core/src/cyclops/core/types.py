"""The data types of `cyclops.core`, which can also be imported from here."""

from cyclops.core import AgentConfig, AgentHooks, AgentResponse, Message, ToolCall

__all__ = ["AgentConfig", "AgentHooks", "AgentResponse", "Message", "ToolCall"]
