"""What a search provider is, and the two that are built in."""

import html
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import httpx

from cyclops.toolkit import ToolError
from cyclops.tools.web._body import ACCEPT_ENCODING, Body
from cyclops.tools.web._connections import USER_AGENT, Connections, configured_url
from cyclops.tools.web._secrets import Secrets

Reason = Literal["bad_key", "quota", "rate_limit", "failed"]

_MAX_REPLY_BYTES = 5 * 1024 * 1024
_MAX_QUERY_CHARS = 400
_ADVICE: dict[Reason, str] = {
    "bad_key": "refused the API key. Trying again will not help: the operator must fix the key.",
    "quota": "says that the account's quota is used up. Trying again will not help.",
    "rate_limit": "says that the rate limit is reached. Wait, then search again.",
    "failed": "could not run the search.",
}


@dataclass(frozen=True)
class SearchResult:
    """One hit, in plain text."""

    title: str
    url: str
    snippet: str = ""


class SearchProvider(Protocol):
    """What `web_search_tool(provider=...)` needs of another search service."""

    @property
    def name(self) -> str: ...

    async def search(self, query: str, max_results: int) -> Sequence[SearchResult]:
        """The best hits first, or none. Raise `SearchError` on a failure."""


class SearchError(ToolError):
    """A search failed. `reason` is "bad_key", "quota", "rate_limit" or "failed"."""

    def __init__(self, message: str, reason: Reason = "failed") -> None:
        super().__init__(message)
        self.reason = reason


class Service(ABC):
    """A provider with a JSON API. Redirects are not followed, so the key goes nowhere else."""

    name: str
    key_variable: str
    default_url: str
    max_query_words: int | None = None

    def __init__(self, key: str, base_url: str | None, connections: Connections) -> None:
        self._key, self._connections = key, connections
        self._secrets = Secrets({"key": key} | connections.proxy_headers)
        chosen = self.default_url if base_url is None else base_url
        self._base_url = str(configured_url("base_url", chosen)).rstrip("/")

    async def search(self, query: str, max_results: int) -> list[SearchResult]:
        self._require_short(query)
        request = self._request(query, max_results)
        request.headers.update(
            {
                "accept": "application/json",
                "accept-encoding": ACCEPT_ENCODING,
                "user-agent": USER_AGENT,
            }
        )
        try:
            with self._secrets.hidden_from_errors_and_logs():
                async with self._connections.open(request) as response:
                    data, _ = await Body(response).first(_MAX_REPLY_BYTES)
        except ToolError as error:
            raise self._error("failed", str(error)) from None
        text = self._secrets.hide(data.decode(errors="replace"))
        if not response.is_success:
            raise self._error(self._reason(response, text), _describe(response, text))
        try:
            return self._hits(json.loads(text))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            detail = f"Its reply is not a list of search results: {text[:200]!r}"
            raise self._error("failed", detail) from None

    def _require_short(self, query: str) -> None:
        for size, limit, unit in (
            (len(query), _MAX_QUERY_CHARS, "characters"),
            (len(query.split()), self.max_query_words, "words"),
        ):
            if limit and size > limit:
                raise self._error(
                    "failed", f"It takes {limit} {unit}, not {size}. Shorten the query."
                )

    def _error(self, reason: Reason, detail: str) -> SearchError:
        message = f"{self.name.title()} {_ADVICE[reason]} {self._secrets.hide(detail)}"
        return SearchError(message, reason)

    @abstractmethod
    def _request(self, query: str, max_results: int) -> httpx.Request: ...

    @abstractmethod
    def _hits(self, reply: Any) -> list[SearchResult]: ...

    @abstractmethod
    def _reason(self, response: httpx.Response, text: str) -> Reason: ...


class Brave(Service):
    name = "brave"
    key_variable = "BRAVE_API_KEY"
    default_url = "https://api.search.brave.com"
    max_query_words = 50

    def _request(self, query: str, max_results: int) -> httpx.Request:
        return httpx.Request(
            "GET",
            f"{self._base_url}/res/v1/web/search",
            params={"q": query, "count": max_results, "text_decorations": False},
            headers={"x-subscription-token": self._key},
        )

    def _hits(self, reply: Any) -> list[SearchResult]:
        return [
            SearchResult(
                _without_markup(hit.get("title")),
                hit["url"],
                _without_markup(hit.get("description")),
            )
            for hit in (reply.get("web") or {}).get("results") or []
            if hit.get("url")
        ]

    def _reason(self, response: httpx.Response, text: str) -> Reason:
        status = response.status_code
        if status in (401, 403) or "SUBSCRIPTION_TOKEN_INVALID" in text:
            return "bad_key"
        # Each header has a figure for the second and one for the month. A limit of 0 is none.
        limit, left = (
            [figure.strip() for figure in response.headers.get(name, "").split(",")][1:]
            for name in ("x-ratelimit-limit", "x-ratelimit-remaining")
        )
        is_monthly_quota_used = left == ["0"] and limit != ["0"]
        if status == 402 or "QUOTA_LIMITED" in text or (status == 429 and is_monthly_quota_used):
            return "quota"
        return "rate_limit" if status == 429 else "failed"


class Tavily(Service):
    name = "tavily"
    key_variable = "TAVILY_API_KEY"
    default_url = "https://api.tavily.com"

    def _request(self, query: str, max_results: int) -> httpx.Request:
        return httpx.Request(
            "POST",
            f"{self._base_url}/search",
            json={"query": query, "max_results": max_results},
            headers={"authorization": f"Bearer {self._key}"},
        )

    def _hits(self, reply: Any) -> list[SearchResult]:
        return [
            SearchResult(hit.get("title") or "", hit["url"], hit.get("content") or "")
            for hit in reply["results"]
            if hit.get("url")
        ]

    def _reason(self, response: httpx.Response, text: str) -> Reason:
        reasons: dict[int, Reason] = {401: "bad_key", 429: "rate_limit", 432: "quota", 433: "quota"}
        return reasons.get(response.status_code, "failed")


SERVICES: dict[str, type[Service]] = {"brave": Brave, "tavily": Tavily}


def _without_markup(marked_up: str | None) -> str:
    return html.unescape(re.sub(r"</?strong>", "", marked_up or ""))


def _describe(response: httpx.Response, text: str) -> str:
    wait = response.headers.get("retry-after", "")
    after = f", retry after {wait[:9]} s" if wait.isdecimal() else ""
    return f"Status {response.status_code}{after}: {' '.join(text[:500].split())}"
