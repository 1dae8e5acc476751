"""Estimating the tokens of a request, with no tokenizer."""

import json

from pydantic_core import to_json

from cyclops.core._data.messages import (
    AssistantMessage,
    HistoryMessage,
    ToolResultMessage,
    UserMessage,
)
from cyclops.core._models.request import ModelRequest
from cyclops.toolkit import FileContent, ImageContent

_BYTES_PER_TOKEN = 3  # Fewer than in English prose, so that estimates err on the large side.
_TOOL_OVERHEAD_BYTES = 73
_MESSAGE_OVERHEAD_TOKENS = 16
_IMAGE_TOKENS = 1500
_FILE_TOKENS = 6000  # About a few pages. A longer file causes an overflow, which also compacts.


def estimate_tokens(item: ModelRequest | HistoryMessage) -> int:
    """About how many tokens a whole request or one message has. It errs on the large side."""
    if isinstance(item, ModelRequest):
        size = _bytes_in(item.system_prompt)
        for tool in item.tools:
            described = len(tool.name) + len(tool.description) + _TOOL_OVERHEAD_BYTES
            size += described + len(to_json(tool.parameters_schema))
        return size // _BYTES_PER_TOKEN + sum(map(estimate_tokens, item.messages))
    tokens = _written_size(item) // _BYTES_PER_TOKEN + _MESSAGE_OVERHEAD_TOKENS
    content = getattr(item, "content", None)
    for block in content if isinstance(content, list) else ():
        if isinstance(block, FileContent) and block.kind == "text" and block.data:
            tokens += len(block.data) * 3 // 4 // _BYTES_PER_TOKEN
        elif isinstance(block, ImageContent | FileContent):
            tokens += _IMAGE_TOKENS if block.type == "image" else _FILE_TOKENS
    return tokens


def _written_size(message: HistoryMessage) -> int:
    """The bytes of its text and calls, with a few for the name of its role."""
    if isinstance(message, ToolResultMessage):
        return _bytes_in(f"Result of {message.tool_name}: ") + _bytes_in(message.labelled_text)
    if isinstance(message, AssistantMessage) and not message.has_failed:
        calls = (
            f" [{c.name} {json.dumps(c.arguments, ensure_ascii=False)}]" for c in message.tool_calls
        )
        return len("Assistant: ") + _bytes_in(message.text) + sum(map(_bytes_in, calls))
    return len("User: ") + _bytes_in(message.text) if isinstance(message, UserMessage) else 0


def _bytes_in(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))
