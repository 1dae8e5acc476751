"""`long_results="page"`: a long result is kept whole, and the model reads it page by page."""

import hashlib
import re
from collections.abc import Awaitable, Callable

from cyclops.core import (
    AssistantMessage,
    CallModel,
    CallTool,
    FileContent,
    ImageContent,
    Middleware,
    ModelRequest,
    RunContext,
    ToolCallRequest,
    ToolResultMessage,
)
from cyclops.toolkit import TextContent, Tool, ToolContext, ToolError

Content = TextContent | ImageContent | FileContent

_NAME = "read_result"


class Paging(Middleware):
    """Offers `read_result` from the first turn, because adding it later would miss the cache."""

    reaches_sub_agents = False

    def __init__(self, page_size: int) -> None:
        self._page_size = page_size
        self.tools = [Tool(_NAME, "", self._read_result, idempotent=True)]

    async def wrap_run(self, call_next: Callable[[], Awaitable[None]], context: RunContext) -> None:
        self._run_context = context
        await call_next()

    async def wrap_model_call(
        self, request: ModelRequest, call_next: CallModel, context: RunContext
    ) -> AssistantMessage:
        is_useless = len(request.tools) == 1 and not self._paged_results()
        return await call_next(request.replace(tools=()) if is_useless else request)

    async def wrap_tool_call(
        self, call: ToolCallRequest, call_next: CallTool, context: RunContext
    ) -> ToolResultMessage:
        result = await call_next(call)
        return (
            result if call.is_inner or call.name == _NAME else _first_page(result, self._page_size)
        )

    async def _read_result(self, id: str, offset: int, context: ToolContext) -> str:
        """Read on in a tool result that was too long to show at once.

        Args:
            id: The id that the end of the result gives.
            offset: How many characters of the result to skip.
        """
        paged = reversed(self._paged_results())
        if (result := next((r for r in paged if _id_of(r.unread_text) == id), None)) is None:
            raise ToolError(f"No result has the id {id!r}. Use the id at the end of a long result.")
        for source in result.taint:
            context.mark_tainted(source)
        first, rest = _first_page_text(result), result.unread_text
        if not 0 <= offset < len(first) + len(rest):
            raise ToolError(f"offset must be from 0 to {len(first) + len(rest) - 1}.")
        end = offset + self._page_size
        page = first[offset:end] + rest[max(offset - len(first), 0) : max(end - len(first), 0)]
        return f"{page}\n{_mark(rest, len(first), end)}" if end < len(first) + len(rest) else page

    def _paged_results(self) -> list[ToolResultMessage]:
        messages = self._run_context.messages
        return [m for m in messages if isinstance(m, ToolResultMessage) and m.unread_text]


def _first_page(result: ToolResultMessage, size: int) -> ToolResultMessage:
    """The result with at most `size` characters of text, and the rest in `unread_text`."""
    shown: list[Content] = []
    unread: list[str] = []
    room = size
    for block in result.content:
        text = _text_of(block)
        if text is None or (len(text) <= room and not unread):
            shown.append(block)
            room -= len(text or "")
        elif not unread:
            shown += [TextContent(text=text[:room])] if room else []
            unread.append(text[room:])
        else:
            unread.append(text)
    if not (rest := "\n".join(unread)):
        return result
    shown.append(TextContent(text=_mark(rest, size, size)))
    return result.model_copy(update={"content": shown, "unread_text": rest})


def _first_page_text(result: ToolResultMessage) -> str:
    """The first page's text, without the mark at its end or any note that was put before it."""
    *texts, mark = [text for block in result.content if (text := _text_of(block)) is not None]
    size = re.search(r"offset=(\d+)\)\.\]$", mark)
    return "".join(texts)[-int(size[1]) :] if size else "".join([*texts, mark])


def _text_of(block: Content) -> str | None:
    if block.type == "file" and block.kind == "text" and block.data:
        return block.read_text()
    return block.text if block.type == "text" else None


def _id_of(unread_text: str) -> str:
    """Derive an id from the text, because a provider may give two calls the same id."""
    return hashlib.sha256(unread_text.encode(errors="replace")).hexdigest()[:8]


def _mark(unread_text: str, first_page_size: int, offset: int) -> str:
    left = first_page_size + len(unread_text) - offset
    call = f'{_NAME}(id="{_id_of(unread_text)}", offset={offset})'
    return f"[{left} more characters. Read on with {call}.]"
