"""Short names for types that every adapter uses."""

from typing import Any

from cyclops.core import (
    AssistantMessage,
    FileContent,
    ImageContent,
    ProviderContent,
    TextContent,
    ThinkingContent,
    ToolCallContent,
    ToolResultMessage,
    UserMessage,
)

Json = dict[str, Any]
AgentMessage = UserMessage | AssistantMessage | ToolResultMessage
Content = TextContent | ImageContent | FileContent
ReplyContent = TextContent | ThinkingContent | ToolCallContent | ProviderContent | FileContent
