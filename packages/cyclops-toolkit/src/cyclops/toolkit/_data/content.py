"""Blocks of content, and how a tool's return value becomes them."""

from typing import Annotated, Any, Literal

from pydantic import PlainSerializer

from cyclops.toolkit._data.file import FileContent
from cyclops.toolkit._data.plain_data import clean_text, to_json_text, to_plain
from cyclops.toolkit._data.record import Record, optional_field

MAX_RESULT_CHARS = 100_000
MAX_IMAGE_CHARS = 28_000_000  # 20 MiB as base64, the most that providers take.


class TextContent(Record):
    """A block of text.

    In a reply, `phase` marks a block that the model wrote as a message of its own. `"commentary"`
    is not part of its answer.
    """

    type: Literal["text"] = "text"
    text: str
    text_signature: str | None = None
    provider_data: dict[str, Any] | None = optional_field(None)
    phase: Literal["commentary", "answer"] | None = optional_field(None)


class ImageContent(Record):
    """An image: `data` is base64, `mime_type` is such as `image/png`."""

    type: Literal["image"] = "image"
    data: str
    mime_type: str


Content = TextContent | ImageContent | FileContent

# One value with no JSON form must not turn the whole event around it into text.
Details = Annotated[Any, PlainSerializer(lambda value: to_plain(value), when_used="json")]


class AgentToolResult(Record):
    """A tool's result in full: `content` goes to the model, `details` only to the application."""

    content: list[Content]
    details: Details = None


def to_result(value: Any, max_chars: int = MAX_RESULT_CHARS) -> AgentToolResult:
    """What the model reads of a return value: text, JSON or blocks, cut with a visible mark."""
    details = value.details if isinstance(value, AgentToolResult) else None
    blocks = blocks_in(value)
    capped = _capped([_to_block(value)] if blocks is None else blocks, max_chars)
    return AgentToolResult(content=capped, details=details)


def blocks_in(value: Any) -> list[Content] | None:
    """The content of a value that is made of blocks. `None` for text and for plain data."""
    if isinstance(value, AgentToolResult):
        return value.content
    items = value if isinstance(value, list | tuple) else [value]
    has_block = any(isinstance(item, Content) for item in items)
    return [_to_block(item) for item in items] if has_block else None


def _to_block(value: Any) -> Content:
    if isinstance(value, Content):
        return value
    plain = to_plain(value)
    text = plain if isinstance(plain, str) else to_json_text(plain)
    return TextContent(text=text)


def _capped(blocks: list[Content], max_chars: int) -> list[Content]:
    kept: list[Content] = []
    room = max_chars
    for block in blocks:
        if isinstance(block, FileContent) and block.kind == "text":
            if len(text := block.read_text()) <= room:
                kept.append(block)
                room -= len(text)
                continue
            block = TextContent(text=text)
        if not isinstance(block, TextContent):
            too_large = isinstance(block, ImageContent) and len(block.data) > MAX_IMAGE_CHARS
            kept.append(
                TextContent(text="[An image over 20 MiB was left out.]") if too_large else block
            )
            continue
        if room > 0 or not block.text:
            text = clean_text(block.text[:room]) if block.text else ""
            kept.append(block if text == block.text else TextContent(text=text))
        room -= len(block.text)
    if room < 0:
        mark = f"[Cut: {-room:,} more characters did not fit. Ask for a smaller part.]"
        kept.append(TextContent(text=mark))
    return kept
