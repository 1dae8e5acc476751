"""The typed messages of a conversation. Once complete, a message never changes."""

import time
from collections.abc import Iterable
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import Field

from cyclops.core._data.usage import Usage, no_usage
from cyclops.toolkit import TextContent
from cyclops.toolkit._addons import Content, Details, Record, optional_field

Json = dict[str, Any]
StopReason = Literal["stop", "length", "toolUse", "error", "aborted"]


def _now_ms() -> int:
    return time.time_ns() // 1_000_000


class ThinkingContent(Record):
    """The model's reasoning. Its signature goes back to the model that wrote it."""

    type: Literal["thinking"] = "thinking"
    thinking: str
    thinking_signature: str | None = None
    redacted: bool | None = None
    provider_data: dict[str, Any] | None = optional_field(None)


class ToolCallContent(Record):
    """The model's request to call a tool. With `error` set, its arguments were unusable."""

    type: Literal["toolCall"] = "toolCall"
    id: str
    name: str
    arguments: dict[str, Any] = Field(default={})
    thought_signature: str | None = None
    provider_data: dict[str, Any] | None = None
    error: str | None = None


class ProviderContent(Record):
    """A block in the provider's own form, such as a call of a tool that the provider runs.

    `is_pending` marks a call whose result will open the next reply.
    """

    type: Literal["provider"] = "provider"
    data: dict[str, Any]
    is_pending: bool = False


class Citation(Record):
    """A source that a provider's search gave for a reply. `text` is the passage, if it is known."""

    url: str
    title: str = ""
    text: str = ""


ReplyContent = TextContent | ThinkingContent | ToolCallContent | ProviderContent


class UserMessage(Record):
    """What the user said. `taint` names the untrusted sources of any text pasted into it.

    `synthetic` marks what Cyclops wrote in the user's place: a correction, a sub-agent's task.
    """

    role: Literal["user"] = "user"
    content: str | list[Content]
    taint: tuple[str, ...] = ()
    timestamp: int = Field(default_factory=_now_ms)
    synthetic: bool = optional_field(False)

    @property
    def text(self) -> str:
        """The text, without images and files."""
        return self.content if isinstance(self.content, str) else text_of(self.content, "\n")


class AssistantMessage(Record):
    """One reply of the model. `usage` is all zeros where the provider reported none.

    `taint` names untrusted sources that the model read, but that are in no other message.
    `origin` is the protocol and host to which its signatures and provider's blocks go back.
    """

    role: Literal["assistant"] = "assistant"
    content: list[Annotated[ReplyContent, Field(discriminator="type")]] = Field(default=[])
    api: str = ""
    provider: str = ""
    model: str = ""
    response_id: str | None = None
    provider_data: dict[str, Any] | None = None
    usage: Usage = Field(default_factory=lambda: no_usage())
    stop_reason: StopReason = "stop"
    error_message: str | None = None
    taint: tuple[str, ...] = ()
    timestamp: int = Field(default_factory=_now_ms)
    origin: str = optional_field("")
    citations: tuple[Citation, ...] = optional_field(())

    @property
    def text(self) -> str:
        """The text, without thinking and tool calls."""
        return text_of(self.content, "")

    @property
    def tool_calls(self) -> list[ToolCallContent]:
        """The tool calls among the content."""
        return [block for block in self.content if block.type == "toolCall"]


class ToolResultMessage(Record):
    """The answer to one tool call. `interrupted` marks a call that a crash cut off.

    `approved_by` and `edited_arguments` come from an `Approve`. `handoff` names the handoff that
    the call made. `unread_text` is the part of a long result that follows its first page.
    """

    role: Literal["toolResult"] = "toolResult"
    tool_call_id: str
    tool_name: str
    content: list[Content] = Field(default=[])
    details: Details = None
    is_error: bool = False
    taint: tuple[str, ...] = ()
    interrupted: bool = False
    timestamp: int = Field(default_factory=_now_ms)
    approved_by: str | None = optional_field(None)
    edited_arguments: dict[str, Any] | None = optional_field(None)
    handoff: str | None = optional_field(None)
    unread_text: str = optional_field("")

    @property
    def text(self) -> str:
        """The text, without images and files."""
        return text_of(self.content, "\n")


AgentMessage = UserMessage | AssistantMessage | ToolResultMessage
AppMessage: TypeAlias = Any  # Of an application's own class, which `convert_to_llm` translates.
HistoryMessage: TypeAlias = AgentMessage | AppMessage


def text_of(blocks: Iterable[Any], separator: str) -> str:
    return separator.join([block.text for block in blocks if block.type == "text"])


def has_failed(message: object) -> bool:
    """Whether this is the record of a failed turn, which no model is ever sent."""
    return isinstance(message, AssistantMessage) and message.stop_reason in ("error", "aborted")


def taint_of(messages: Iterable[Any]) -> frozenset[str]:
    return frozenset(source for message in messages for source in getattr(message, "taint", ()))


def error_result(call: ToolCallContent, text: str, **fields: Any) -> ToolResultMessage:
    return ToolResultMessage(
        tool_call_id=call.id,
        tool_name=call.name,
        content=[TextContent(text=text)],
        details={},
        is_error=True,
        **fields,
    )
