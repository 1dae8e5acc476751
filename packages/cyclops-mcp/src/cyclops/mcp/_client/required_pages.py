"""A call that a server refuses until the user has visited a page, with the error -32042."""

from collections.abc import Awaitable, Callable
from typing import Any

from mcp import types
from mcp.shared.exceptions import MCPError, UrlElicitationRequiredError

from cyclops.mcp._client.peer import Peer
from cyclops.mcp._client.questions import question_of, result_of
from cyclops.toolkit import ToolError
from cyclops.toolkit._addons import NeedsAnswer, Resumed

Ask = Callable[[types.ElicitRequestURLParams], Awaitable[types.ElicitResult]]

_MAX_ATTEMPTS = 3
_DECLINED = "The server needs the user to visit a page first, and they did not agree to."


def is_about_pages(resumed: Resumed | None) -> bool:
    return resumed is not None and "pages" in resumed.state


async def call_after_pages(
    call: Callable[[], Awaitable[types.CallToolResult]],
    peer: Peer,
    ask: Ask | None,
    can_pause: bool,
    resumed: Resumed | None,
) -> types.CallToolResult:
    """Put each page to the user, through `ask` or else as a pause, and then call again."""
    if resumed is not None:
        shown, *rest = resumed.state["pages"]
        if resumed.denial is not None or result_of(resumed.answer, shown).action != "accept":
            raise ToolError(_DECLINED)
        if rest:
            raise _pause(rest)
    attempts = 0
    while True:
        try:
            return await call()
        except ToolError as error:
            if not (pages := _pages_in(error.__context__)):
                raise
            refusal = error
        attempts += 1
        if ask is None and can_pause:
            raise _pause([question_of(page, peer) for page in pages])
        if ask is None or attempts == _MAX_ATTEMPTS:
            urls = ", ".join(peer.without_tokens(page.url) for page in pages)
            raise ToolError(f"{refusal} The user must first visit {urls}")
        for page in pages:
            if (await ask(page)).action != "accept":
                raise ToolError(_DECLINED)


def _pages_in(error: BaseException | None) -> list[types.ElicitRequestURLParams]:
    if not isinstance(error, MCPError):
        return []
    try:
        return UrlElicitationRequiredError.from_error(error.error).elicitations
    except (ValueError, TypeError, AttributeError):  # Another error, or data of another form.
        return []


def _pause(pages: list[dict[str, Any]]) -> NeedsAnswer:
    return NeedsAnswer("its MCP server has a question", arguments=pages[0], state={"pages": pages})
