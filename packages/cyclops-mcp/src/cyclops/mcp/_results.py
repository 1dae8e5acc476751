"""A server's result as what a model can read."""

import binascii
import json
from typing import Any

from mcp import types

from cyclops.toolkit import AgentToolResult, ImageContent, TextContent
from cyclops.toolkit._content import Content

# Providers refuse a whole request that holds any other kind.
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def text_of(result: types.CallToolResult) -> str:
    return blocks_as_text(_blocks(result))


def blocks_as_text(blocks: list[Content]) -> str:
    return "\n".join(
        block.text if isinstance(block, TextContent) else _placeholder(block.mime_type, block.data)
        for block in blocks
    )


def value_of(result: types.CallToolResult) -> str | AgentToolResult:
    """Text where that is all there is. Otherwise blocks, with the structured value as details."""
    blocks, structured = _blocks(result), result.structured_content
    if any(isinstance(block, ImageContent) for block in blocks):
        return AgentToolResult(content=blocks, details=structured)
    text = blocks_as_text(blocks)
    if structured is None or _only_wraps(structured, text):
        return text
    return AgentToolResult(content=[TextContent(text=text)], details=structured)


def progress_of(progress: float, total: float | None, message: str | None) -> AgentToolResult:
    count = f"{progress:.10g}" + (f" of {total:.10g}" if total else "")
    return AgentToolResult(
        content=[TextContent(text=message or count)],
        details={"progress": progress, "total": total, "message": message},
    )


def _only_wraps(structured: Any, text: str) -> bool:
    """Servers wrap a plain return value as `{"result": 3}`."""
    if not isinstance(structured, dict) or structured.keys() not in ({"result"}, {"content"}):
        return False
    (value,) = structured.values()
    return text == (value if isinstance(value, str) else json.dumps(value))


def _blocks(result: types.CallToolResult) -> list[Content]:
    blocks = [_block(item) for item in result.content]
    has_text = any(isinstance(item, types.TextContent) and item.text for item in result.content)
    if result.structured_content is not None and not has_text:
        text = json.dumps(result.structured_content, ensure_ascii=False)
        # Some servers repeat their media there, and base64 would flood the context.
        if not any((data := _base64_of(item)) and data[:64] in text for item in result.content):
            kept = [block for block in blocks if block != TextContent(text="")]
            return [*kept, TextContent(text=text)]
    return blocks


def _base64_of(item: types.ContentBlock) -> str:
    return getattr(item, "data", "") or getattr(getattr(item, "resource", None), "blob", "")


def _block(item: types.ContentBlock) -> Content:
    if isinstance(item, types.TextContent):
        return TextContent(text=item.text)
    if isinstance(item, types.ResourceLink):
        about = f". {item.description}" if item.description else ""
        return TextContent(text=f"[Resource {item.name}: {item.uri}{about}]")
    if not isinstance(item, types.EmbeddedResource):
        kind, source = item.mime_type, ""
    elif isinstance(item.resource, types.TextResourceContents):
        return TextContent(text=f"[Resource {item.resource.uri}]\n{item.resource.text}")
    else:
        kind, source = item.resource.mime_type or "binary data", f" at {item.resource.uri}"
    if kind.lower() not in _IMAGE_TYPES or not _base64_of(item):
        return TextContent(text=_placeholder(kind + source, _base64_of(item)))
    # Servers send data URLs and wrapped lines. In the history, those would fail every request.
    data = "".join(_base64_of(item).rpartition(";base64,")[2].split())
    try:
        binascii.a2b_base64(data, strict_mode=True)
    except ValueError:
        return TextContent(text=f"[{kind + source}, not shown: its data is not base64]")
    return ImageContent(data=data, mime_type=kind.lower())


def _placeholder(kind: str, base64: str) -> str:
    return f"[{kind}, {len(base64.rstrip('=')) * 3 // 4:,} bytes, not shown]"
