"""What a served function returns, in the protocol's types."""

import base64
import json
import re
from typing import Any
from urllib.parse import quote

from mcp import types
from pydantic import BaseModel

from cyclops.mcp._results import ResourceContents, blocks_as_text
from cyclops.toolkit import (
    AgentToolResult,
    FileContent,
    ImageContent,
    TextContent,
    ToolResult,
    to_plain,
)
from cyclops.toolkit._addons import Content, clean_text, to_json_text, to_result

_URI = re.compile(r"[A-Za-z][\w+.-]*://\S+")


def tool_result(value: Any, is_error: bool = False) -> types.CallToolResult:
    blocks = to_result(value).content
    result = types.CallToolResult(
        content=list(map(_block, blocks)),
        is_error=is_error or (isinstance(value, ToolResult) and not value.success),
    )
    is_data = isinstance(value, dict | BaseModel) and not isinstance(
        value, AgentToolResult | Content
    )
    # A result that was cut has a second block, which says so. It gets no structured copy.
    if is_data and len(blocks) == 1 and isinstance(to_plain(value), dict):
        # Read back from the text, which has no lone surrogates.
        result.structured_content = json.loads(blocks_as_text(blocks))
    return result


def resource_contents(value: Any, uri: str, mime_type: str | None) -> ResourceContents:
    """Convert a resource. Unlike a tool's result it is never cut, since a program may read it."""
    if isinstance(value, FileContent) and not value.data:
        value.read_bytes()  # This raises, because a resource must have contents.
    if isinstance(value, FileContent) and value.kind == "text":
        value, mime_type = value.read_text(), mime_type or value.mime_type
    if isinstance(value, FileContent | ImageContent):
        kind = mime_type or value.mime_type
        return types.BlobResourceContents(uri=uri, mime_type=kind, blob=value.data)
    if isinstance(value, bytes | bytearray):
        blob, kind = base64.b64encode(value).decode(), mime_type or "application/octet-stream"
        return types.BlobResourceContents(uri=uri, mime_type=kind, blob=blob)
    plain = value.text if isinstance(value, TextContent) else to_plain(value)
    is_text = isinstance(plain, str)
    return types.TextResourceContents(
        uri=uri,
        mime_type=mime_type or ("text/plain" if is_text else "application/json"),
        text=clean_text(plain if is_text else to_json_text(plain)),
    )


def prompt_messages(value: Any) -> list[types.PromptMessage]:
    """Text and blocks are the user's. A dict with `role` and `content` says whose it is."""
    messages = []
    for item in _as_list(value):
        is_message = isinstance(item, dict) and {"role", "content"} <= item.keys()
        message: Any = item if is_message else {"role": "user", "content": item}
        for part in _as_list(message["content"]):
            if not isinstance(part, Content):
                plain = to_plain(part)
                text = plain if isinstance(plain, str) else to_json_text(plain)
                part = TextContent(text=clean_text(text))
            messages.append(types.PromptMessage(role=message["role"], content=_block(part)))
    return messages


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _block(block: Content) -> types.ContentBlock:
    if isinstance(block, TextContent):
        return types.TextContent(text=block.text)
    if isinstance(block, FileContent) and block.url:
        name = block.name or "file"
        return types.ResourceLink(name=name, uri=block.url, mime_type=block.mime_type)
    if isinstance(block, FileContent) and block.file_id:
        return types.TextContent(text=f"The file with the provider's id {block.file_id}")
    if isinstance(block, ImageContent) or block.kind == "image":
        return types.ImageContent(data=block.data, mime_type=block.mime_type)
    if block.kind == "audio":
        return types.AudioContent(data=block.data, mime_type=block.mime_type)
    name = block.name or "file"
    uri = name if _URI.fullmatch(name) else f"file:///{quote(name)}"
    return types.EmbeddedResource(resource=resource_contents(block, uri, None))
