"""The `web_fetch` tool."""

import ssl
import threading
import time
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import Field

from cyclops.toolkit import (
    BaseTool,
    Destinations,
    PackParameters,
    PackTool,
    ToolContext,
    ToolDefinitionError,
)
from cyclops.tools.web._connections import USER_AGENT, Connections
from cyclops.tools.web._document import PAGE_CHARS, Document, require_counts, to_document
from cyclops.tools.web._download import download
from cyclops.tools.web._exchange import GuardedClient
from cyclops.tools.web._guard import MAX_URL_CHARS, Guard, PrivateHosts
from cyclops.tools.web._headers import configured_value
from cyclops.tools.web._known_urls import is_known, links_on_page, note_urls
from cyclops.tools.web._secrets import Secrets

_MAX_CACHED_PAGES = 8
_CACHE_LIFETIME_S = 600
_PageKey = tuple[str, bool]  # The URL, and whether the whole page was asked for.


class WebFetchParameters(PackParameters):
    """The arguments of `web_fetch`."""

    url: str = Field(min_length=1, max_length=MAX_URL_CHARS, description="An http or https URL.")
    offset: int = Field(0, ge=0, description="To read on, the next_offset of the last result.")
    whole_page: bool = Field(False, description="Keep what is around the main content too.")


def web_fetch_tool(
    *,
    allowed_hosts: Iterable[str] | None = None,
    allow_private_hosts: PrivateHosts = False,
    follow_links: bool = False,
    extract: Literal["markdown", "text"] | None = None,
    max_response_bytes: int | None = None,
    max_chars: int | None = PAGE_CHARS,
    timeout_ms: float = 15_000,
    user_agent: str = USER_AGENT,
    proxy: str | None = None,
    ssl_context: ssl.SSLContext | None = None,
) -> BaseTool:
    """A tool that GETs a public URL as text. `extract` keeps only a page's main content.

    After untrusted content it still fetches the user's own URLs, `web_search` results and
    `allowed_hosts` unasked, and with `follow_links` the links on pages that it has fetched.
    Unless `max_response_bytes` is set, it reads 1 MiB of text or 20 MiB of a PDF.
    """
    require_counts(max_response_bytes=max_response_bytes, max_chars=max_chars)
    if extract not in (None, "markdown", "text"):
        raise ToolDefinitionError(f"extract must be 'markdown', 'text' or None, not {extract!r}.")
    guard = Guard(allowed_hosts, allow_private_hosts)
    connections = Connections(guard, proxy, ssl_context)
    client = GuardedClient(guard, connections, configured_value("user_agent", user_agent))
    secrets = Secrets(connections.proxy_headers)
    page_cache = _PageCache()

    async def fetch(arguments: WebFetchParameters, is_for_script: bool) -> dict[str, Any]:
        def result_from(document: Document) -> dict[str, Any]:
            if is_for_script:
                return document.whole(arguments.offset)
            return document.part(arguments.offset, max_chars)

        key = arguments.url, arguments.whole_page
        if arguments.offset and (cached := page_cache.get(key)):
            return result_from(cached)
        with secrets.hidden_from_errors_and_logs():
            async with client.open(arguments.url) as response:
                fetched = await download(response, max_response_bytes)
            document = await to_document(fetched, secrets, extract, arguments.whole_page)
        result = result_from(document)
        page_cache.set(key, document if "next_offset" in result else None)
        return result

    async def run(arguments: WebFetchParameters, context: ToolContext) -> dict[str, Any]:
        result = await fetch(arguments, context._is_for_script)
        text = f"{result['body']} {result.get('note', '')}" if follow_links else ""
        note_urls([arguments.url, result["url"], *links_on_page(text, result["url"])], context)
        return result

    description = "Fetch a web page, text file or PDF, and return it as text."
    if guard.hosts:
        description += f" Only these hosts can be reached: {', '.join(guard.hosts)}."
    return PackTool(
        "web_fetch",
        description,
        WebFetchParameters,
        run,
        timeout_ms=timeout_ms,
        taints=True,
        sensitive=False if guard.hosts else Destinations("url", allow=is_known),
        idempotent=True,
    )


class _PageCache:
    """The pages being read in parts, so that offsets stay valid and each is converted once."""

    def __init__(self) -> None:
        self._pages: dict[_PageKey, tuple[Document, float]] = {}
        self._lock = threading.Lock()

    def get(self, key: _PageKey) -> Document | None:
        document, expires = self._pages.get(key, (None, 0.0))
        return document if time.monotonic() < expires else None

    def set(self, key: _PageKey, document: Document | None) -> None:
        with self._lock:
            self._pages.pop(key, None)
            if document:
                self._pages[key] = document, time.monotonic() + _CACHE_LIFETIME_S
            if len(self._pages) > _MAX_CACHED_PAGES:
                del self._pages[next(iter(self._pages))]
