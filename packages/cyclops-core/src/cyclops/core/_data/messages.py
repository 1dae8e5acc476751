"""The typed messages of a conversation. Once complete, a message never changes."""

import json
import time
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import Field

from cyclops.core._data.usage import Usage, no_usage
from cyclops.toolkit import FileContent, ImageContent, TextContent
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
    """A source of a reply: a web page from a provider's search, or a passage of a document.

    `text` is the passage, if it is known. A web page has a `url`. A document's passage has its
    `document_id`, `heading` and `page`, and the `number` by which the reply cites it, as in `[2]`.
    """

    url: str = ""
    title: str = ""
    text: str = ""
    number: int | None = optional_field(None)
    document_id: str = optional_field("")
    heading: str = optional_field("")
    page: int | None = optional_field(None)


ReplyContent = TextContent | ThinkingContent | ToolCallContent | ProviderContent | FileContent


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

    def to_chat_dict(self) -> Json:
        """The message as Chat Completions spells it."""
        if isinstance(self.content, str):
            return {"role": "user", "content": self.content}
        return {"role": "user", "content": list(map(_chat_part, self.content))}


class AssistantMessage(Record):
    """One reply of the model. `usage` is all zeros where the provider reported none.

    `taint` names untrusted sources that the model read, but that are in no other message.
    `origin` is the protocol and host to which its signatures and provider's blocks go back.
    `refused` marks a failed turn that the model or a content filter refused.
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
    refused: bool = optional_field(False)

    @property
    def text(self) -> str:
        """All the text, as it streams. A blank line stands where another block came in between."""
        content = self.content
        if len(content) == 1:
            return content[0].text if content[0].type == "text" else ""
        texts = ((index, block) for index, block in enumerate(content) if block.type == "text")
        return "".join(gap_before(content, index) + block.text for index, block in texts)

    @property
    def answer(self) -> str:
        """The text without the model's commentary, unless there is nothing else."""
        kept = [block for block in self.content if getattr(block, "phase", None) != "commentary"]
        if len(kept) == len(self.content):
            return self.text
        return self.model_copy(update={"content": kept}).text or self.text

    @property
    def tool_calls(self) -> list[ToolCallContent]:
        """The tool calls among the content."""
        return [block for block in self.content if block.type == "toolCall"]

    @property
    def files(self) -> list[FileContent]:
        """The images, audio and other files that the model made."""
        return [block for block in self.content if block.type == "file"]

    @property
    def is_empty(self) -> bool:
        """Whether it has neither text nor files."""
        return not (self.text.strip() or self.files)

    @property
    def has_failed(self) -> bool:
        """Whether this is the record of a failed or aborted turn, which no model is ever sent."""
        return self.stop_reason in ("error", "aborted")

    def to_chat_dict(self) -> Json:
        """The message as Chat Completions spells it."""
        if not (calls := self.tool_calls):
            return {"role": "assistant", "content": self.text}
        entries = []
        for call in calls:
            arguments = json.dumps(call.arguments, ensure_ascii=False)
            function = {"name": call.name, "arguments": arguments}
            entries.append({"id": call.id, "type": "function", "function": function})
        return {"role": "assistant", "content": self.text or None, "tool_calls": entries}


class ToolResultMessage(Record):
    """The answer to one tool call. `interrupted` marks a call that a crash cut off.

    `denied` marks one that a person or a middleware's `Deny` refused.
    `is_unexpected` marks the text of an exception other than `ToolError`: it is not for end users.
    `approved_by` and `edited_arguments` come from an `Approve`. `handoff` names the handoff that
    the call made. `unread_text` is the part of a long result that follows its first page.
    `is_json` tells a script whether to parse the text. It is set where a middleware wraps the call.
    `sources` are what a later reply can cite of this result.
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
    denied: bool = optional_field(False)
    is_json: bool | None = optional_field(None)
    sources: tuple[Citation, ...] = optional_field(())
    is_unexpected: bool = optional_field(False)

    @property
    def text(self) -> str:
        """The text, without images and files."""
        return text_of(self.content, "\n")

    @property
    def labelled_text(self) -> str:
        """The text for a protocol that has no error flag, so that a failure says that it is one."""
        text = self.text
        if self.is_error and not (self.denied or text.startswith("Error: ")):
            return f"Error executing {self.tool_name}: {text}"
        return text

    def to_chat_dict(self) -> Json:
        """The message as Chat Completions spells it."""
        call = {"tool_call_id": self.tool_call_id, "name": self.tool_name}
        return {"role": "tool", **call, "content": self.labelled_text}


AgentMessage = UserMessage | AssistantMessage | ToolResultMessage
# An application's own message class, which `convert_to_llm` translates.
AppMessage: TypeAlias = Any
HistoryMessage: TypeAlias = AgentMessage | AppMessage


MESSAGE_TYPES = frozenset(AgentMessage.__args__)


def text_of(blocks: Iterable[Any], separator: str) -> str:
    return separator.join([block.text for block in blocks if block.type == "text"])


def gap_before(content: Sequence[ReplyContent], index: int) -> str:
    """The blank line, if any, before a text block. Adjacent blocks are parts of one passage."""
    is_apart = bool(getattr(content[index], "phase", None))
    for position in reversed(range(index) if getattr(content[index], "text", "") else ()):
        if (earlier := content[position]).type != "text":
            is_apart = True
        elif earlier.text:
            return "\n\n" if is_apart else ""
    return ""


def has_failed(message: object) -> bool:
    return isinstance(message, AssistantMessage) and message.has_failed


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


def _chat_part(block: Content) -> Json:
    if isinstance(block, TextContent):
        return {"type": "text", "text": block.text}
    url = f"data:{block.mime_type};base64,{block.data}"
    if isinstance(block, ImageContent):
        return {"type": "image_url", "image_url": {"url": url}}
    named = {"filename": block.name} if block.name else {}
    if block.data:
        return {"type": "file", "file": {**named, "file_data": url}}
    place = {"file_url": block.url} if block.url else {"file_id": block.file_id}
    return {"type": "file", "file": {**named, **place, "mime_type": block.mime_type}}
