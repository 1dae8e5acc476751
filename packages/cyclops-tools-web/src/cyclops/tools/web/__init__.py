"""Web tools: search, guarded fetch and requests, and HTML to Markdown."""

from cyclops.tools.web._fetch import WebFetchParameters, web_fetch_tool
from cyclops.tools.web._guard import SsrfBlockedError
from cyclops.tools.web._html_to_markdown import HtmlToMarkdownParameters, html_to_markdown_tool
from cyclops.tools.web._providers import SearchError, SearchProvider, SearchResult
from cyclops.tools.web._request import HttpRequestParameters, http_request_tool
from cyclops.tools.web._search import WebSearchParameters, web_search_tool

__all__ = [
    "HtmlToMarkdownParameters",
    "HttpRequestParameters",
    "SearchError",
    "SearchProvider",
    "SearchResult",
    "SsrfBlockedError",
    "WebFetchParameters",
    "WebSearchParameters",
    "html_to_markdown_tool",
    "http_request_tool",
    "web_fetch_tool",
    "web_search_tool",
]
