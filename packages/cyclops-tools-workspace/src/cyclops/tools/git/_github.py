"""Requests to one repository of GitHub's REST API."""

from __future__ import annotations

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from cyclops.toolkit import redact, run_in_thread
from cyclops.tools.git._config import PublishConfig
from cyclops.tools.git._errors import DeliveryError

if TYPE_CHECKING:
    import httpx

_TIMEOUT_S, _MAX_WAIT_S, _ATTEMPTS, _MAX_PAGES = 30, 60, 3, 100
_MAX_BODY_CHARS, _MAX_ERROR_CHARS = 65_536, 500
_CUT = "\n\n[Shortened to fit GitHub's limit.]"
_HEADERS = {
    "accept": "application/vnd.github+json",
    "content-type": "application/json",
    "user-agent": "cyclops",
    "x-github-api-version": "2022-11-28",  # Enterprise servers know this version too.
}
_ADVICE = {
    401: "Check the token.",
    403: "Check the token's permissions.",
    404: "Check the name and number, and that the token can see the repository.",
}
NO_TOKEN = "There is no GitHub token: set GH_TOKEN or GITHUB_TOKEN."


class GitHubRefusal(DeliveryError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class GitHub(NamedTuple):
    client: httpx.AsyncClient
    url: str
    token: str | None

    async def get(self, path: str) -> Any:
        return (await self._send("GET", self.url + path)).json()

    async def post(self, path: str, **fields: object) -> Any:
        if not self.token:
            raise DeliveryError(NO_TOKEN)
        return (await self._send("POST", self.url + path, fields)).json()

    async def get_all(self, path: str, **query: str) -> list[Any]:
        items, parameters = [], {**query, "per_page": "100"}
        url = self.client.build_request("GET", self.url + path, params=parameters).url
        for _ in range(_MAX_PAGES):
            reply = await self._send("GET", str(url))
            items += reply.json()
            if "next" not in reply.links:
                return items
            last, url = url, url.join(reply.links["next"]["url"])
            if (url.scheme, url.netloc) != (last.scheme, last.netloc):
                raise DeliveryError("The next page is on another server, so it was not read.")
        raise DeliveryError(f"The list is over the limit of {_MAX_PAGES} pages.")

    async def _send(
        self, method: str, url: str, fields: Mapping[str, object] | None = None
    ) -> httpx.Response:
        import httpx

        content = None if fields is None else json.dumps(fields)
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                async with asyncio.timeout(_TIMEOUT_S):
                    reply = await self.client.request(method, url, content=content)
            except (httpx.HTTPError, TimeoutError) as error:
                cause = str(error) or type(error).__name__
                raise DeliveryError(f"GitHub did not answer: {self._for_error(cause)}") from None
            wait = _rate_limit_wait(reply)
            if wait is None or wait > _MAX_WAIT_S or attempt == _ATTEMPTS:
                break
            await asyncio.sleep(wait)
        if reply.is_success:
            return reply
        status = reply.status_code
        advice = _ADVICE.get(status, "") if wait is None else f"Try again in {wait:.0f} s."
        message = f"GitHub answered {status}: {self._for_error(_reason(reply))}. {advice}"
        raise GitHubRefusal(message.strip(), status)

    def _for_error(self, text: str) -> str:
        return redact(text, {self.token: "[token]"} if self.token else {})[:_MAX_ERROR_CHARS]


@contextlib.asynccontextmanager
async def open_github(repository: str, config: PublishConfig) -> AsyncIterator[GitHub]:
    """Within the block, a reply of the wrong shape becomes a `DeliveryError` too."""
    async with await run_in_thread(lambda: _client(config.token)) as client:
        try:
            yield GitHub(client, f"{config.api_url.rstrip('/')}/repos/{repository}", config.token)
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
            raise DeliveryError(f"{config.api_url} does not answer as GitHub's API.") from error


def _client(token: str | None) -> httpx.AsyncClient:
    import httpx  # Slow, and most runs that import this package never reach GitHub.

    headers = _HEADERS | ({"authorization": f"Bearer {token}"} if token else {})
    # A renamed repository redirects. httpx drops the token if that leads to another server.
    return httpx.AsyncClient(headers=headers, follow_redirects=True, timeout=None)


def fitted(body: str) -> str:
    return body if len(body) <= _MAX_BODY_CHARS else body[: _MAX_BODY_CHARS - len(_CUT)] + _CUT


def _rate_limit_wait(reply: httpx.Response) -> float | None:
    if reply.status_code not in (403, 429):
        return None
    after, reset = (reply.headers.get(name, "") for name in ("retry-after", "x-ratelimit-reset"))
    if after.isdecimal():
        return int(after)
    if reply.headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(int(reset) - time.time(), 1)
    return 60 if reply.status_code == 429 or "rate limit" in reply.text.lower() else None


def _reason(reply: httpx.Response) -> str:
    try:
        body = reply.json()
        parts = [body["message"], *map(_problem, body.get("errors") or ())]
        return "; ".join(parts).rstrip(".")
    except (ValueError, KeyError, TypeError):
        return reply.reason_phrase


def _problem(item: object) -> str:
    if isinstance(item, dict):
        return str(item.get("message") or f"{item.get('field')} is {item.get('code')}")
    return str(item)
