"""Posting a request and streaming its answer, on one pool of connections for each event loop."""

import asyncio
import contextlib
import json
import os
import urllib.request
from collections.abc import AsyncGenerator, Callable, Mapping
from functools import lru_cache
from typing import Any, Protocol
from urllib.parse import urlsplit

import aiohttp
from yarl import URL

from cyclops.core import ConfigurationError, Model, ProviderError
from cyclops.core._models.adapters.common.failures import (
    incomplete_reply,
    name_request,
    provider_error,
    silent_server,
)
from cyclops.toolkit import PerLoop

_MAX_ERROR_BYTES = 2**16
_CONNECT_TIMEOUT_S = 30
_LINGER_S = 1
_REQUEST_IDS = (
    "request-id",
    "x-request-id",
    "x-amzn-requestid",
    "apim-request-id",
    "x-goog-request-id",
)
_ENTRA_VARIABLES = ("AZURE_OPENAI_AD_TOKEN", "AZURE_AD_TOKEN")
_OPENAI_ACCOUNT = {
    "openai-organization": ("OPENAI_ORG_ID", "OPENAI_ORGANIZATION"),
    "openai-project": ("OPENAI_PROJECT_ID", "OPENAI_PROJECT"),
}

_sessions = PerLoop(
    lambda: aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
    ),
    aiohttp.ClientSession.close,
)


class Decoder(Protocol):
    """Turns a response's bytes into JSON events."""

    done: bool

    def feed(self, data: bytes) -> list[Any]: ...

    def end(self) -> list[Any]: ...


def url_of(base_url: str, path: str) -> str:
    address, _, query = base_url.partition("?")
    return f"{address}{path}{'&' if '?' in path else '?'}{query}" if query else address + path


async def post(
    url: str,
    headers: Mapping[str, str],
    body: bytes,
    timeout: float | None,
    decoder: Decoder,
    is_over: Callable[[], bool],
) -> AsyncGenerator[list[Any], None]:
    """Yield the JSON events of each read. `None` among them is the `[DONE]` marker.

    `is_over` says whether the reader has seen the protocol's own last event.
    """
    session, response = await _sessions.get(), None
    try:
        async with session.request(
            "POST", _parsed(url), data=body, headers=headers, **_options(url, timeout)
        ) as response:
            if response.status >= 300:
                raise await _error_of(response)
            while data := await response.content.readany():
                if chunks := decoder.feed(data):
                    yield chunks
                if decoder.done or is_over():
                    if not response.content.is_eof():
                        await _wait_for_end_of_body(response)
                    return
            yield decoder.end()
    except ProviderError as error:
        ids = (response.headers.get(name) for name in _REQUEST_IDS) if response else ()
        name_request(error, next(filter(None, ids), None))
        raise
    except aiohttp.SocketTimeoutError:
        raise silent_server(timeout) from None
    except aiohttp.ClientPayloadError:
        raise incomplete_reply() from None
    except (aiohttp.ClientError, OSError) as error:
        cause = getattr(error, "os_error", None) or getattr(error, "message", None) or error
        retryable = not isinstance(error, aiohttp.ClientSSLError)
        address = url.partition("?")[0]
        raise ProviderError(
            f"Cannot reach {address}: {cause}.", code="connection", retryable=retryable
        ).with_remedy("server", " Check that the server is up and api_base is right.") from None


async def request_json(
    url: str, body: Any, headers: Mapping[str, str], timeout: float | None
) -> Any:
    """A GET, or a POST of `body`. A failure gives `None`: the model call will report its cause."""
    session, method = await _sessions.get(), "GET" if body is None else "POST"
    options: dict[str, Any] = _options(url, None) | {
        "timeout": aiohttp.ClientTimeout(total=timeout)
    }
    with contextlib.suppress(aiohttp.ClientError, OSError, ValueError):
        async with session.request(method, url, json=body, headers=headers, **options) as response:
            return await response.json()
    return None


async def _error_of(response: aiohttp.ClientResponse) -> ProviderError:
    data = b""
    while len(data) < _MAX_ERROR_BYTES and (more := await response.content.read(_MAX_ERROR_BYTES)):
        data += more
    body: Any = data.decode(errors="replace") or response.reason
    with contextlib.suppress(ValueError, RecursionError):  # A gateway's error page stays text.
        body = json.loads(data)
    return provider_error(response.status, body, response.headers)


async def _wait_for_end_of_body(response: aiohttp.ClientResponse) -> None:
    """The connection can be reused only once the body has ended, which may trail the marker."""
    try:
        async with asyncio.timeout(_LINGER_S):
            await response.content.wait_eof()
    except (TimeoutError, aiohttp.ClientError):
        response.close()


@lru_cache(maxsize=64)
def _parsed(url: str) -> URL:
    """A signature covers the path as it is spelled, so `%3A` must not become a colon again."""
    return URL(url, encoded="%" in urlsplit(url).path)


@lru_cache(maxsize=64)
def _options(url: str, timeout: float | None) -> dict[str, Any]:
    """For `ClientSession.request`. Do not change them: they are shared."""
    connect = min(timeout or _CONNECT_TIMEOUT_S, _CONNECT_TIMEOUT_S)
    limits = aiohttp.ClientTimeout(connect=connect, sock_read=timeout)
    # A redirect would take the key to another address.
    return {"timeout": limits, "proxy": _proxy_for(url), "allow_redirects": False}


def headers_for(model: Model, own: Mapping[str, str]) -> dict[str, str]:
    """The protocol's `own` headers, with the model's laid over them."""
    headers = {"content-type": "application/json", **own}
    headers |= {name.lower(): value for name, value in (model.headers or {}).items()}
    values, url = "".join(headers.values()), model.base_url or ""
    if not (values.isascii() and values.isprintable()):
        raise ConfigurationError(
            "The API key or a header has a line break or a non-ASCII character."
        )
    if "@" in url and "authorization" in headers and urlsplit(url).username is not None:
        raise ConfigurationError(
            f"The address of {model} has a user and a password, and there is a key too. "
            "Both need the Authorization header, so leave one out."
        )
    return headers


def bearer(model: Model) -> dict[str, str]:
    return {"authorization": f"Bearer {model.api_key}"} if model.api_key else {}


def openai_headers(model: Model) -> dict[str, str]:
    """The key and the account to bill, on OpenAI's two protocols."""
    if model.provider == "azure" and (key := str(model.api_key or "")):
        is_entra_token = key.startswith("eyJ") or key in map(os.environ.get, _ENTRA_VARIABLES)
        return bearer(model) if is_entra_token else {"api-key": key}
    headers = bearer(model)
    for header, variables in _OPENAI_ACCOUNT.items() if model.provider == "openai" else ():
        if value := next(filter(None, (os.environ.get(v, "").strip() for v in variables)), None):
            headers[header] = value
    return headers


def _proxy_for(url: str) -> str | None:
    # aiohttp's own look-up costs two thread hops a request, and also reads ~/.netrc.
    parts = urlsplit(url)
    if parts.hostname in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(
        parts.netloc
    ):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
