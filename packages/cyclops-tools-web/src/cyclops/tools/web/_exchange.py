"""One guarded request, with its redirects."""

import contextlib
from collections.abc import AsyncIterator, Mapping

import httpx

from cyclops.toolkit import ToolError
from cyclops.tools.web._body import ACCEPT_ENCODING, Body
from cyclops.tools.web._connections import Connections
from cyclops.tools.web._guard import Guard, Origin, SsrfBlockedError

MAX_REDIRECTS = 5
_DRAIN_BYTES = 16 * 1024


class GuardedClient:
    def __init__(self, guard: Guard, connections: Connections, user_agent: str) -> None:
        self._guard, self._connections = guard, connections
        self._base_headers = {
            "user-agent": user_agent,
            "accept": "*/*",
            "accept-encoding": ACCEPT_ENCODING,
        }

    @contextlib.asynccontextmanager
    async def open(
        self,
        address: str,
        method: str = "GET",
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
    ) -> AsyncIterator[httpx.Response]:
        """The final response, unread. Header names must be in lower case."""
        url, headers = self._guard.checked_url(address), dict(headers or {})
        for hop in range(MAX_REDIRECTS + 1):
            request = httpx.Request(method, url, headers=self._base_headers | headers, content=body)
            try:
                async with self._connections.open(request) as response:
                    if not response.has_redirect_location:
                        yield response
                        return
                    await _drain(response)
                hop += 1
                target = self._guard.checked_url(response.headers["location"], url)
            except SsrfBlockedError as refusal:
                if not hop:
                    raise
                raise SsrfBlockedError(
                    f"The server answered with a redirect, which was not followed. {refusal}"
                ) from None
            status = response.status_code
            if status == 303 or (status in (301, 302) and method == "POST"):
                method, body = "GET", None
                headers.pop("content-type", None)
            if Origin.of(target) != Origin.of(url):
                if method != "GET":
                    raise ToolError(
                        f"The server redirected this {method} (status {status}) to another origin, "
                        f"{target}. It was not sent on. If that URL is right, request it yourself."
                    )
                headers = {}
            url = target
        raise ToolError(f"Gave up after {MAX_REDIRECTS} redirects. The next was to {url}.")


async def _drain(response: httpx.Response) -> None:
    """Read a short body, so that its connection can be used again."""
    length = response.headers.get("content-length", "")
    if length.isdecimal() and int(length) <= _DRAIN_BYTES:
        with contextlib.suppress(ToolError):
            await Body(response).first(_DRAIN_BYTES)
