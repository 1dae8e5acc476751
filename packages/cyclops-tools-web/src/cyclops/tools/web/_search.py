"""The `web_search` tool."""

import os
import ssl
from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints

from cyclops.toolkit import BaseTool, PackParameters, PackTool, ToolContext, ToolDefinitionError
from cyclops.tools.web._connections import Connections
from cyclops.tools.web._headers import configured_value
from cyclops.tools.web._known_urls import note_urls
from cyclops.tools.web._providers import SERVICES, SearchProvider

_MAX_RESULTS = 20


class WebSearchParameters(PackParameters):
    """The arguments of `web_search`."""

    query: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]
    max_results: int | None = Field(None, ge=1, le=_MAX_RESULTS)


def web_search_tool(
    *,
    provider: Literal["brave", "tavily"] | SearchProvider,
    api_key: str | None = None,
    max_results: int = 5,
    timeout_ms: float = 15_000,
    base_url: str | None = None,
    proxy: str | None = None,
    ssl_context: ssl.SSLContext | None = None,
) -> BaseTool:
    """A tool that searches the web. The key defaults to `BRAVE_API_KEY` or `TAVILY_API_KEY`."""
    if type(max_results) is not int or not 1 <= max_results <= _MAX_RESULTS:
        raise ToolDefinitionError(f"max_results must be 1 to {_MAX_RESULTS}, not {max_results!r}.")
    source: SearchProvider
    if isinstance(provider, str) and (service := SERVICES.get(provider.strip().lower())):
        key = os.environ.get(service.key_variable, "") if api_key is None else api_key
        if not (key := configured_value("api_key", key)):
            raise ToolDefinitionError(f"Give api_key, or set {service.key_variable}.")
        source = service(key, base_url, Connections(None, proxy, ssl_context))
    elif isinstance(provider, str) or not all(hasattr(provider, a) for a in ("name", "search")):
        raise ToolDefinitionError("provider must be 'brave', 'tavily' or a SearchProvider.")
    elif any(setting is not None for setting in (api_key, base_url, proxy, ssl_context)):
        raise ToolDefinitionError(
            "api_key, base_url, proxy and ssl_context apply only to 'brave' and 'tavily'."
        )
    else:
        source = provider

    async def run(arguments: WebSearchParameters, context: ToolContext) -> dict[str, Any]:
        count = min(arguments.max_results or max_results, max_results)
        hits = (await source.search(arguments.query, count))[:count]
        note_urls((hit.url for hit in hits if not _echoes(hit.url, arguments.query)), context)
        return {
            "provider": source.name,
            "query": arguments.query,
            "results": [
                {"title": hit.title, "url": hit.url, "snippet": hit.snippet} for hit in hits
            ],
        }

    return PackTool(
        "web_search",
        f"Search the web. Returns up to {max_results} results: title, URL and snippet.",
        WebSearchParameters,
        run,
        timeout_ms=timeout_ms,
        taints=True,
        idempotent=True,
    )


def _echoes(url: str, query: str) -> bool:
    """Whether the URL only repeats the query, in which case the model composed it."""
    address = url.partition("://")[2].removesuffix("/")
    return ("/" in address or "?" in address) and address in query
