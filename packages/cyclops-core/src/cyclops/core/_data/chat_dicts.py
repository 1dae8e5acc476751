"""Reading text and Chat Completions dicts as typed messages."""

import json
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from cyclops.core._data.errors import ConfigurationError
from cyclops.core._data.messages import (
    AgentMessage,
    AssistantMessage,
    Json,
    ToolCallContent,
    ToolResultMessage,
    UserMessage,
)
from cyclops.toolkit import FileContent, ImageContent, TextContent
from cyclops.toolkit._addons import describe_problems

_EXTRA_FIELDS_BY_ROLE = {
    "user": ("synthetic",),
    "tool": ("handoff", "edited_arguments", "unread_text", "sources"),
}


class Message(BaseModel):
    """One turn in the flat Chat Completions form. The agent turns it into a typed message."""

    model_config = ConfigDict(defer_build=True)

    role: str
    content: str | None = None
    tool_calls: list[dict[str, Any]] | None = None
    tool_call_id: str | None = None
    name: str | None = None

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Read a chat dict, ignoring unknown keys."""
        return cls.model_validate(data)

    def to_dict(self) -> dict[str, Any]:
        """The chat dict, without empty fields."""
        return self.model_dump(exclude_none=True)


def to_marked_chat(message: AgentMessage) -> Json:
    """The chat dict, plus the fields that must survive if it is assigned to a history again."""
    chat = message.to_chat_dict()
    names = [name for name in _EXTRA_FIELDS_BY_ROLE.get(chat["role"], ()) if getattr(message, name)]
    marks = {name: getattr(message, name) for name in names}
    if "sources" in marks:
        marks["sources"] = [source.model_dump(exclude_defaults=True) for source in marks["sources"]]
    return chat | marks | ({"taint": list(message.taint)} if message.taint else {})


def to_message(value: Any) -> Any:
    """A typed message from text, a chat dict or a `Message`. An app's own class passes as it is."""
    if isinstance(value, AgentMessage):
        return value
    if isinstance(value, str):
        return UserMessage(content=value)
    if isinstance(value, Message):
        value = value.to_dict()
    if isinstance(value, Mapping):
        try:
            return _from_dict(value)
        except ValidationError as error:
            raise ConfigurationError(f"Not a valid message: {describe_problems(error)}.") from None
        except (KeyError, TypeError, AttributeError, json.JSONDecodeError) as error:
            raise ConfigurationError(f"Not a valid chat message: {error!r}.") from None
    if isinstance(value, FileContent | ImageContent | TextContent):
        raise ConfigurationError(
            f"A {type(value).__name__} is a part of a message. Put it in one: "
            'UserMessage(content=[TextContent(text="Read this."), part]).'
        )
    is_ours = type(value).__module__.startswith(("builtins", "cyclops."))
    if is_ours:
        raise ConfigurationError(
            f"A {type(value).__name__} is not a message. Give text, a chat dict or a UserMessage."
        )
    return value


def _from_dict(data: Mapping[str, Any]) -> AgentMessage:
    role, content = data.get("role"), data.get("content") or ""
    if role == "toolResult":
        return ToolResultMessage.model_validate(data)
    if role == "assistant" and ("stop_reason" in data or "stopReason" in data):
        return AssistantMessage.model_validate(data)
    kept = {key: data[key] for key in ("taint", "timestamp") if key in data}
    kept |= {key: data[key] for key in _EXTRA_FIELDS_BY_ROLE.get(str(role), ()) if key in data}
    if role == "user":
        return UserMessage(
            content=content if isinstance(content, str) else _blocks(content), **kept
        )
    if role == "tool":
        return ToolResultMessage(
            tool_call_id=data["tool_call_id"],
            tool_name=data.get("name") or "",
            content=_blocks(content),
            **kept,
        )
    if role == "assistant":
        calls = [_call(call) for call in data.get("tool_calls") or ()]
        return AssistantMessage(
            content=[*_blocks(content), *calls], stop_reason="toolUse" if calls else "stop", **kept
        )
    advice = " Set system_prompt instead." if role in ("system", "developer") else ""
    raise ConfigurationError(
        f"A message's role must be user, assistant or tool, not {role!r}.{advice}"
    )


def _blocks(content: Any) -> list[Any]:
    if isinstance(content, str):
        return [TextContent(text=content)] if content else []
    return [_block(part) if isinstance(part, Mapping) else part for part in content]


def _block(part: Mapping[str, Any]) -> Any:
    if part.get("type") == "image_url":
        mime_type, data = _from_data_url(part["image_url"]["url"], "An image")
        return ImageContent(data=data, mime_type=mime_type)
    if part.get("type") == "file" and "file" in part:
        file = part["file"]
        if "mime_type" in file and not file.get("file_data"):
            place = {"url": file.get("file_url"), "file_id": file.get("file_id")}
            return FileContent("", file["mime_type"], file.get("filename"), **place)
        mime_type, data = _from_data_url(part["file"].get("file_data", ""), "A file")
        return FileContent(data, mime_type, part["file"].get("filename"))
    if part.get("type") == "input_audio":
        return FileContent(part["input_audio"]["data"], f"audio/{part['input_audio']['format']}")
    return part


def _from_data_url(url: str, subject: str) -> tuple[str, str]:
    head, found, data = url.partition(";base64,")
    if not (found and head.startswith("data:")):
        raise ConfigurationError(
            f"{subject} must be a base64 data: URL. For any other, use FileContent.from_url."
        )
    return head.removeprefix("data:"), data


def _call(call: Mapping[str, Any]) -> ToolCallContent:
    arguments = call["function"].get("arguments") or {}
    return ToolCallContent(
        id=call["id"],
        name=call["function"]["name"],
        arguments=json.loads(arguments) if isinstance(arguments, str) else arguments,
        provider_data={"extra_content": call["extra_content"]} if "extra_content" in call else None,
    )
