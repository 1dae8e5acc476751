"""`long_results="page"`: a long result is kept whole, and the model reads it page by page."""

import hashlib
import re
from typing import Any

from cyclops.core._data.messages import ToolResultMessage
from cyclops.core._loop.feature import Feature, TurnSetup
from cyclops.core._loop.run import Run, current_run
from cyclops.toolkit import TextContent, Tool, ToolContext, ToolDefinitionError, ToolError
from cyclops.toolkit._addons import Content

_NAME = "read_result"


class Paging(Feature):
    """The tool is on offer from the first turn, since adding it later would lose the cache."""

    def __init__(self, run: Run) -> None:
        self._run = run

    async def before_turn(self, setup: TurnSetup) -> TurnSetup:
        if _NAME in setup.tools:
            raise ToolDefinitionError(
                f'long_results="page" adds a tool named {_NAME!r}, and the agent has one already. '
                "Rename yours with .with_options(name=...)."
            )
        if not (setup.tools or any(getattr(m, "unread_text", "") for m in self._run.messages)):
            return setup
        return setup._replace(tools={**setup.tools, _NAME: _READ_RESULT})


def first_page(result: ToolResultMessage, size: int) -> ToolResultMessage:
    """The result with at most `size` characters of text, and the rest in `unread_text`."""
    if result.tool_name == _NAME or result.unread_text:
        return result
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


async def _read_result(id: str, offset: int, context: ToolContext) -> str:
    """Read on in a tool result that was too long to show at once.

    Args:
        id: The id that the end of the result gives.
        offset: How many characters of the result to skip.
    """
    run = current_run.get()
    assert run is not None
    paged = [m for m in run.messages if isinstance(m, ToolResultMessage) and m.unread_text]
    result = next((each for each in reversed(paged) if _id_of(each.unread_text) == id), None)
    if result is None:
        raise ToolError(f"No result has the id {id!r}. Use the id at the end of a long result.")
    for source in result.taint:
        context.mark_tainted(source)
    first, rest = _first_page_text(result), result.unread_text
    if not 0 <= offset < len(first) + len(rest):
        raise ToolError(f"offset must be from 0 to {len(first) + len(rest) - 1}.")
    end = offset + run.tool_rules.max_result_chars
    page = first[offset:end] + rest[max(offset - len(first), 0) : max(end - len(first), 0)]
    return f"{page}\n{_mark(rest, len(first), end)}" if end < len(first) + len(rest) else page


_READ_RESULT: Tool[..., Any] = Tool(_NAME, "", _read_result, idempotent=True)


def _first_page_text(result: ToolResultMessage) -> str:
    """Without the mark at its end, and any note that was put before it."""
    *texts, mark = [text for block in result.content if (text := _text_of(block)) is not None]
    size = re.search(r"offset=(\d+)\)\.\]$", mark)
    return "".join(texts)[-int(size[1]) :] if size else "".join([*texts, mark])


def _text_of(block: Content) -> str | None:
    if block.type == "file" and block.kind == "text":
        return block.read_text()
    return block.text if block.type == "text" else None


def _id_of(unread_text: str) -> str:
    """From the text itself, since a provider may give two calls one id."""
    return hashlib.sha256(unread_text.encode(errors="replace")).hexdigest()[:8]


def _mark(unread_text: str, first_page_size: int, offset: int) -> str:
    left = first_page_size + len(unread_text) - offset
    call = f'{_NAME}(id="{_id_of(unread_text)}", offset={offset})'
    return f"[{left} more characters. Read on with {call}.]"
