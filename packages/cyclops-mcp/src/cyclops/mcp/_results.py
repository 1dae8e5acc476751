"""What a server sends in results, resources and prompts, as what a model can read."""

import binascii
import json
from typing import Any

from mcp import types

from cyclops.toolkit import AgentToolResult, CyclopsError, FileContent, ImageContent, TextContent
from cyclops.toolkit._addons import Content

# Providers refuse a whole request that holds any other kind.
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")

ResourceContents = types.TextResourceContents | types.BlobResourceContents


def text_of(result: types.CallToolResult) -> str:
    """A result as text for a program, with a line in place of each image and file."""
    blocks = [to_block(item, files=False) for item in result.content]
    has_text = any(isinstance(item, types.TextContent) and item.text for item in result.content)
    return blocks_as_text(blocks if has_text else _with_structured(blocks, result))


def blocks_as_text(blocks: list[Content]) -> str:
    return "\n".join(
        block.text if isinstance(block, TextContent) else _placeholder(block.mime_type, block.data)
        for block in blocks
    )


def value_of(result: types.CallToolResult) -> str | AgentToolResult:
    """A result for a model: plain text if it has nothing else, or else blocks with details."""
    blocks, structured = list(map(to_block, result.content)), result.structured_content
    texts = [item.text for item in result.content if isinstance(item, types.TextContent)]
    is_wrapper = _only_wraps(structured, texts)
    if structured is not None and not (is_wrapper or any(_says(t, structured) for t in texts)):
        blocks = _with_structured(blocks, result)
    if not all(isinstance(block, TextContent) for block in blocks):
        return AgentToolResult(content=blocks, details=structured)
    text = blocks_as_text(blocks)
    if structured is None or (is_wrapper and text == _as_text(*structured.values())):
        return text
    return AgentToolResult(content=[TextContent(text=text)], details=structured)


def progress_of(progress: float, total: float | None, message: str | None) -> AgentToolResult:
    count = f"{progress:.10g}" + (f" of {total:.10g}" if total else "")
    return AgentToolResult(
        content=[TextContent(text=message or count)],
        details={"progress": progress, "total": total, "message": message},
    )


def to_block(item: types.ContentBlock, *, files: bool = True) -> Content:
    if isinstance(item, types.TextContent):
        return TextContent(text=item.text)
    if isinstance(item, types.ResourceLink):
        about = f". {item.description}" if item.description else ""
        return TextContent(text=f"[Resource {item.name}: {item.uri}{about}]")
    if isinstance(item, types.EmbeddedResource):
        return resource_block(item.resource, files=files)
    return _binary_block(item.data, item.mime_type, None, files)


def resource_block(resource: ResourceContents, *, asked: str = "", files: bool = True) -> Content:
    """Text is headed by its address, unless that is the one that was `asked` for."""
    if isinstance(resource, types.BlobResourceContents):
        return _binary_block(resource.blob, resource.mime_type, resource.uri, files)
    heading = "" if resource.uri == asked else f"[Resource {resource.uri}]\n"
    return TextContent(text=heading + resource.text)


def _binary_block(given: str, mime_type: str | None, uri: str | None, files: bool) -> Content:
    label = (mime_type or "binary data") + (f" at {uri}" if uri else "")
    kind = (mime_type or "application/octet-stream").lower()
    if not given or (kind not in _IMAGE_TYPES and (not files or kind.startswith("image/"))):
        return TextContent(text=_placeholder(label, given))
    # Servers send data URLs and wrapped lines. In the history, those would fail every request.
    data = "".join(given.rpartition(";base64,")[2].split())
    try:
        binascii.a2b_base64(data, strict_mode=True)
    except ValueError:
        return TextContent(text=f"[{label}, not shown: its data is not base64]")
    if kind in _IMAGE_TYPES:
        return ImageContent(data=data, mime_type=kind)
    try:
        return FileContent(data, kind, uri)
    except CyclopsError as error:
        return TextContent(text=f"[{label}, not shown: {error}]")


def _with_structured(blocks: list[Content], result: types.CallToolResult) -> list[Content]:
    if result.structured_content is None:
        return blocks
    text = json.dumps(result.structured_content, ensure_ascii=False)
    # Some servers repeat their media there, and base64 would flood the context.
    if any((data := _base64_of(item)) and data[:64] in text for item in result.content):
        return blocks
    return [*(block for block in blocks if block != TextContent(text="")), TextContent(text=text)]


def _only_wraps(structured: Any, texts: list[str]) -> bool:
    """Whether the structured content only repeats the text, as in `{"result": 3}`."""
    if not isinstance(structured, dict) or structured.keys() not in ({"result"}, {"content"}):
        return False
    (value,) = structured.values()
    if isinstance(value, list) and len(value) == len(texts) > 0 and all(map(_says, texts, value)):
        return True
    return bool(texts) and _says("\n".join(texts), value)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _says(text: str, value: Any) -> bool:
    try:
        return bool(text == value or json.loads(text) == value)
    except (ValueError, RecursionError):
        return False


def _base64_of(item: types.ContentBlock) -> str:
    return getattr(item, "data", "") or getattr(getattr(item, "resource", None), "blob", "")


def _placeholder(kind: str, base64: str) -> str:
    return f"[{kind}, {len(base64.rstrip('=')) * 3 // 4:,} bytes, not shown]"
