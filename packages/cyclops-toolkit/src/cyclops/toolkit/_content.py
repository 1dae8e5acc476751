"""Text and image blocks, and how a tool's return value becomes them."""

import json
from typing import Annotated, Any, Literal

from pydantic import AliasGenerator, BaseModel, ConfigDict, PlainSerializer
from pydantic.alias_generators import to_camel
from pydantic_core import to_jsonable_python

MAX_RESULT_CHARS = 100_000
MAX_IMAGE_CHARS = 28_000_000  # 20 MiB as base64, the most that providers take.


class Record(BaseModel):
    """An immutable value whose fields may also be given in camelCase."""

    # Subclasses write `default=[]`, which pydantic copies: it inspects a built-in or a model given
    # as `default_factory`, and that costs milliseconds at start-up.

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        validate_by_name=True,
        alias_generator=AliasGenerator(validation_alias=to_camel),
    )


class TextContent(Record):
    """A block of text."""

    type: Literal["text"] = "text"
    text: str
    text_signature: str | None = None


class ImageContent(Record):
    """An image: `data` is base64, `mime_type` is such as `image/png`."""

    type: Literal["image"] = "image"
    data: str
    mime_type: str


# One value with no JSON form must not turn the whole event around it into text.
Details = Annotated[Any, PlainSerializer(lambda value: to_plain(value), when_used="json")]


class AgentToolResult(Record):
    """A tool's result in full: `content` goes to the model, `details` only to the application."""

    content: list[TextContent | ImageContent]
    details: Details = None


def to_result(value: Any, max_chars: int = MAX_RESULT_CHARS) -> AgentToolResult:
    """What the model reads of a return value: text, JSON or blocks, cut with a visible mark."""
    blocks: list[TextContent | ImageContent]
    details = None
    if isinstance(value, AgentToolResult):
        blocks, details = value.content, value.details
    elif isinstance(value, TextContent | ImageContent):
        blocks = [value]
    elif isinstance(value, list | tuple) and any(
        isinstance(item, TextContent | ImageContent) for item in value
    ):
        blocks = [_to_block(item) for item in value]
    else:
        blocks = [_to_block(value)]
    return AgentToolResult(content=_capped(blocks, max_chars), details=details)


def to_plain(value: Any) -> Any:
    """Any value as JSON data. What has no JSON form becomes its `str()`."""
    if isinstance(value, str):
        return clean_text(value)
    try:
        return to_jsonable_python(value, fallback=str, inf_nan_mode="strings")
    except ValueError:  # A cycle, bytes that are not text, or a lone surrogate.
        return clean_text(str(value))


def clean_text(text: str) -> str:
    """Text that UTF-8 can hold: surrogate pairs are joined and lone halves replaced."""
    return (
        text
        if text.isascii()
        else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    )


def _to_block(value: Any) -> TextContent | ImageContent:
    if isinstance(value, TextContent | ImageContent):
        return value
    plain = to_plain(value)
    text = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
    return TextContent(text=text)


def _capped(
    blocks: list[TextContent | ImageContent], max_chars: int
) -> list[TextContent | ImageContent]:
    kept: list[TextContent | ImageContent] = []
    room = max_chars
    for block in blocks:
        if isinstance(block, ImageContent):
            too_large = len(block.data) > MAX_IMAGE_CHARS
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
