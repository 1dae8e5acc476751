"""The `http_request` tool."""

import ssl
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field

from cyclops.toolkit import (
    BaseTool,
    PackParameters,
    PackTool,
    ToolContext,
    ToolDefinitionError,
    ToolError,
)
from cyclops.toolkit._addons import clean_text
from cyclops.tools.web._connections import USER_AGENT, Connections
from cyclops.tools.web._document import PAGE_CHARS, require_counts, to_document
from cyclops.tools.web._download import download
from cyclops.tools.web._exchange import GuardedClient
from cyclops.tools.web._guard import MAX_URL_CHARS, Guard, PrivateHosts
from cyclops.tools.web._headers import configured_headers, merged_headers
from cyclops.tools.web._secrets import Secrets

Method = Literal["GET", "POST", "PUT", "PATCH", "DELETE"]
_MAX_BODY_CHARS = 5 * 1024 * 1024


def _upper(method: object) -> object:
    return method.strip().upper() if isinstance(method, str) else method


class HttpRequestParameters(PackParameters):
    """The arguments of `http_request`."""

    url: str = Field(min_length=1, max_length=MAX_URL_CHARS, description="An http or https URL.")
    method: Annotated[Method, BeforeValidator(_upper)] = "GET"
    headers: dict[str, Annotated[str, Field(max_length=16_384)]] | None = Field(
        None, max_length=100
    )
    body: str | None = Field(None, max_length=_MAX_BODY_CHARS, description="Not sent with GET.")
    offset: int = Field(0, ge=0, description="To read on in a GET, the last result's next_offset.")


def http_request_tool(
    *,
    allowed_hosts: Iterable[str],
    allowed_methods: Iterable[str] = ("GET", "POST"),
    default_headers: Mapping[str, str] | None = None,
    allow_private_hosts: PrivateHosts = False,
    max_response_bytes: int | None = None,
    max_chars: int | None = PAGE_CHARS,
    timeout_ms: float = 15_000,
    proxy: str | None = None,
    ssl_context: ssl.SSLContext | None = None,
) -> BaseTool:
    """A tool that calls a fixed set of APIs. Any method but GET is sensitive.

    The model never sees `default_headers`. With them, a host is reached only over HTTPS, unless
    its entry in `allowed_hosts` starts with `http://`.
    """
    require_counts(max_response_bytes=max_response_bytes, max_chars=max_chars)
    configured = configured_headers(default_headers or {})
    guard = Guard(allowed_hosts or (), allow_private_hosts, https_by_default=bool(configured))
    methods = [str(_upper(method)) for method in allowed_methods]
    if not methods or not set(methods) <= set(get_args(Method)):
        raise ToolDefinitionError(
            f"allowed_methods must be a list of one or more of {', '.join(get_args(Method))}."
        )
    connections = Connections(guard, proxy, ssl_context)
    secrets = Secrets(configured | connections.proxy_headers)
    client = GuardedClient(guard, connections, USER_AGENT)

    async def run(arguments: HttpRequestParameters, context: ToolContext) -> dict[str, Any]:
        method = arguments.method
        if method not in methods:
            raise ToolError(f"{method} is not allowed. Use one of: {', '.join(methods)}.")
        if arguments.offset and method != "GET":
            raise ToolError(f"offset works only with GET: it would send this {method} again.")
        headers, body = merged_headers(arguments.headers or {}, configured), None
        if arguments.body is not None and method != "GET":
            body = clean_text(arguments.body).encode()
            is_json = body.lstrip().startswith((b"{", b"["))
            headers.setdefault(
                "content-type", "application/json" if is_json else "text/plain; charset=utf-8"
            )
        with secrets.hidden_from_errors_and_logs():
            async with client.open(arguments.url, method, headers, body) as response:
                fetched = await download(response, max_response_bytes)
            document = await to_document(fetched, secrets)
        if context._is_for_script:
            return document.whole(arguments.offset)
        result = document.part(arguments.offset, max_chars)
        if method != "GET" and result.pop("next_offset", None):
            result["note"] = f"The {method} was done, but the rest of its reply is past max_chars."
        return result

    return _RequestTool(
        "http_request",
        f"Send an HTTP request and return the response. Methods: {', '.join(methods)}. "
        f"Hosts: {', '.join(guard.hosts or ())}."
        + (" Any credentials are added for you." if configured else ""),
        HttpRequestParameters,
        run,
        timeout_ms=timeout_ms,
        taints=True,
        sensitive=lambda arguments: arguments["method"] != "GET",
    )


class _RequestTool(PackTool[HttpRequestParameters]):
    def _is_safe_to_cut_off(self, parsed: HttpRequestParameters) -> bool:
        # Closing the connection does not stop the server, which matters if the method has effects.
        return parsed.method == "GET"
