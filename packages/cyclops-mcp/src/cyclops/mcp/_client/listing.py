"""Reading all pages of a server's tools, resources, templates or prompts."""

from typing import Any, Literal

import mcp
from mcp import types
from mcp.shared.exceptions import MCPError

from cyclops.mcp._client.connection import Connection
from cyclops.mcp._client.peer import MCPConnectionError
from cyclops.toolkit._addons import log

Kind = Literal["tools", "prompts", "resources", "resource_templates"]

_KEYS = {"resources": "uri", "resource_templates": "uri_template"}
_CAPABILITIES = {"prompts": "prompts", "resources": "resources", "resource_templates": "resources"}
_MAX_ITEMS = 10_000
_MAX_FRUITLESS_PAGES = 100


async def list_all(connection: Connection, kind: Kind, *, whole: bool = False) -> list[Any]:
    """List every page. If a later page fails, the earlier ones are kept, unless `whole` is set."""
    found: dict[str, Any] = {}
    peer, words = connection.peer, kind.replace("_", " ")

    async def read_pages(client: mcp.Client) -> None:
        # A server need not answer a request for something that it has not declared.
        if kind != "tools" and not getattr(client.server_capabilities, _CAPABILITIES[kind]):
            return
        cursor, seen, fruitless = None, set[str](), 0
        while True:
            try:
                page, before = await getattr(client, f"list_{kind}")(cursor=cursor), len(found)
            except MCPError:
                if cursor == "":
                    return
                raise
            found.update({getattr(i, _KEYS.get(kind, "name")): i for i in getattr(page, kind)})
            # An empty cursor is a valid one, but some servers mean "no more" by it. Those then
            # refuse it, or start over.
            has_started_over = cursor == "" and len(found) == before
            if (cursor := page.next_cursor) is None or has_started_over or len(found) > _MAX_ITEMS:
                return
            fruitless += len(found) == before
            if (cursor in seen and cursor != "") or fruitless > _MAX_FRUITLESS_PAGES:
                log.warning(
                    "The MCP server %r lists %s without end. The first %d are used",
                    *(peer.name, words, len(found)),
                )
                return
            seen.add(cursor)

    try:
        try:
            await connection.request(read_pages)
        except MCPError as error:
            # That code only means that the server has none.
            if error.code != types.METHOD_NOT_FOUND:
                reason = connection.error_text(error)
                raise peer.connection_error(f"did not list its {words}: {reason}") from None
    except MCPConnectionError as error:
        if whole or not (found and connection.is_open):
            raise
        log.warning("Only the first %d %s are used. %s", len(found), words, error)
    if len(found) > _MAX_ITEMS:
        raise peer.connection_error(f"lists over {_MAX_ITEMS:,} {words}")
    return list(found.values())
