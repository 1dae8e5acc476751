"""Writing a conversation as a valid list of chat messages, each encoded once."""

import json
import operator
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from cyclops.core._chat import Json, parts, to_chat
from cyclops.core._messages import (
    AssistantMessage,
    ThinkingContent,
    ToolResultMessage,
    error_result,
    has_failed,
)
from cyclops.toolkit import BaseTool, ImageContent

Group = tuple[Any, list[ToolResultMessage]]
_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def encode(value: Any) -> bytes:
    return _dumps(value).encode(errors="replace")


@lru_cache(maxsize=4096)
def wire_name(name: str) -> str:
    """A stable alias for a tool name that providers would refuse."""
    if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        return name
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:55]}_{zlib.crc32(encode(name)):08x}"


def tool_entry(tool: BaseTool) -> bytes:
    """The tool as the `tools` parameter lists it, kept on the tool for every agent that uses it."""
    key = tool.name, tool.description, tool._parameters
    cached = vars(tool).get("_chat_entry")
    if cached is None or cached[0] != key:
        function = {"name": wire_name(key[0]), "description": key[1], "parameters": key[2].schema}
        cached = vars(tool)["_chat_entry"] = key, encode({"type": "function", "function": function})
    entry: bytes = cached[1]
    return entry


def groups(messages: Sequence[Any]) -> Iterator[Group]:
    """Each message with exactly one result per call. Failed, empty and stray messages drop out."""
    for position, message in enumerate(messages):
        if isinstance(message, ToolResultMessage) or has_failed(message):
            continue
        if not isinstance(message, AssistantMessage):
            yield message, []
        elif calls := message.tool_calls:
            found: dict[str, ToolResultMessage] = {}
            for index in range(position + 1, len(messages)):
                later = messages[index]
                if isinstance(later, ToolResultMessage):
                    found.setdefault(later.tool_call_id, later)
                elif isinstance(later, AssistantMessage) and not has_failed(later):
                    break
            yield message, [found.get(c.id) or error_result(c, "No result provided") for c in calls]
        elif message.text.strip():
            yield message, []


@dataclass(frozen=True)
class Native:
    """Writes a group for a server with native tool calls."""

    provider: str
    model_id: str
    send_reasoning: bool
    through_litellm: bool

    def __call__(self, group: Group) -> list[Json]:
        message, results = group
        chat = to_chat(message)
        if isinstance(message, AssistantMessage):
            self._add_opaque_fields(message, chat)
        written = [chat]
        for result in results:
            text = to_chat(result)["content"] or "(no text)"
            written.append({"role": "tool", "tool_call_id": result.tool_call_id, "content": text})
        # A tool message can hold only text, so images follow in a user message.
        if images := [
            b for result in results for b in result.content if isinstance(b, ImageContent)
        ]:
            note = {"type": "text", "text": "The images from the tool results above:"}
            written.append({"role": "user", "content": [note, *parts(images)]})
        return written

    def _add_opaque_fields(self, message: AssistantMessage, chat: Json) -> None:
        same_provider = message.provider in (self.provider, "")
        for call, entry in zip(message.tool_calls, chat.get("tool_calls", ()), strict=True):
            entry["function"]["name"] = wire_name(call.name)
            if same_provider and call.provider_data:
                entry.update(call.provider_data)
        thoughts = [block for block in message.content if isinstance(block, ThinkingContent)]
        if same_provider and self.through_litellm:
            chat.update(message.provider_data or {})
            if signed := [block for block in thoughts if block.thinking_signature]:
                chat["thinking_blocks"] = [_signed(block) for block in signed]
        if self.send_reasoning and "tool_calls" in chat:
            chat["reasoning_content"] = "".join(block.thinking for block in thoughts)


def _signed(block: ThinkingContent) -> Json:
    if block.redacted:
        return {"type": "redacted_thinking", "data": block.thinking_signature}
    return {"type": "thinking", "thinking": block.thinking, "signature": block.thinking_signature}


class HistoryEncoder:
    """Remembers the last conversation that it encoded, and encodes only what has been added."""

    def __init__(self) -> None:
        self._write: object = None
        self._seen: list[Any] = []
        self._encoded: list[bytes] = []

    def encode(self, messages: list[Any], write: Callable[[Group], list[Json]]) -> list[bytes]:
        count = len(self._seen)
        is_extension = (
            write == self._write
            and len(messages) >= count
            and all(map(operator.is_, self._seen, messages))
            and not (len(messages) > count and isinstance(messages[count], ToolResultMessage))
        )
        if not is_extension:
            self._write, self._seen, self._encoded, count = write, [], [], 0
        added = messages[count:]
        self._encoded += [encode(chat) for group in groups(added) for chat in write(group)]
        self._seen += added
        return self._encoded
