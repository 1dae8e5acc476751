"""Choosing the adapter, the address and the key for a model."""

import importlib
import os
import re
from functools import cache, lru_cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from cyclops.core._data.errors import AuthenticationError, ConfigurationError
from cyclops.core._data.model import (
    CHAT_API,
    CONVERSE_API,
    GEMINI_API,
    MESSAGES_API,
    RESPONSES_API,
    Model,
)
from cyclops.core._models.adapters.common.generations import is_openai_address
from cyclops.core._models.adapters.common.sign_in import SignIn
from cyclops.core._models.providers import (
    CLOUDS,
    PROVIDERS,
    UNLISTED,
    Provider,
    is_own_address,
    key_for_litellm,
    key_variable,
    prefix_of,
    url_from_environment,
)
from cyclops.core._models.request import Endpoint, ModelRequest

_LITELLM = "litellm"
_ADAPTERS = {
    CHAT_API: "chat.direct.ChatAdapter",
    RESPONSES_API: "responses.adapter.ResponsesAdapter",
    MESSAGES_API: "anthropic.adapter.MessagesAdapter",
    GEMINI_API: "gemini.adapter.GeminiAdapter",
    CONVERSE_API: "converse.adapter.ConverseAdapter",
    _LITELLM: "chat.litellm.LiteLLMAdapter",
}


class Route(NamedTuple):
    protocol: str  # Which of the built-in adapters sends the requests.
    model: Model  # With the address and key that the table and the environment have filled in.
    endpoint: Endpoint | None = None
    sign_in: SignIn | None = None


@cache
def adapter_class(protocol: str) -> Any:
    module, _, name = f"{__package__}.adapters.{_ADAPTERS[protocol]}".rpartition(".")
    return getattr(importlib.import_module(module), name)


async def find_route(request: ModelRequest) -> Route:
    """Find the adapter, address and key. A plugin's model is started, to learn its address."""
    model, (protocol, url) = request.model, choose_protocol(request)
    if model.router is None and (start := _provider_plugin(model.provider)):
        started: Endpoint = await start(model.id)
        access = {"api": CHAT_API, "base_url": started.base_url, "api_key": started.api_key}
        return Route(protocol, model.model_copy(update=access), started)
    prefix = prefix_of(model.provider)
    if protocol == _LITELLM:  # LiteLLM reads keys from the environment itself.
        has_key = model.api_key or model.router or "api_key" in model.model_params
        key = model.api_key if has_key else key_for_litellm(prefix, url)
        changes = {"base_url": url, "api_key": key, "transport": _LITELLM}
        return Route(protocol, model.model_copy(update=changes))
    key = _key_for(model, url)
    if prefix in CLOUDS:
        from cyclops.core._models.cloud_routes import with_cloud_access

        model, sign_in = await with_cloud_access(model, protocol, url, key, request.timeout)
        return Route(protocol, model, sign_in=sign_in)
    assert url is not None
    provider = PROVIDERS.get(prefix, UNLISTED)
    # A gateway in front of Anthropic or Gemini wants a key too, unless a header stands in for it.
    needs_key = url == provider.url or (protocol == provider.api != CHAT_API and not model.headers)
    if not key and needs_key and not provider.is_self_hosted:
        error = AuthenticationError(f"No key for {model}.")
        if explain_withheld_key(error, model):
            raise error
        error.args = (f"{error} Set {prefix.upper()}_API_KEY",)
        raise error.with_remedy("api_key", ", or pass api_key.")
    if prefix == "ollama" and not url.endswith("/v1"):
        url += "/v1"
    access = {"api": protocol, "base_url": url, "api_key": key}
    return Route(protocol, model.model_copy(update=access))


def explain_withheld_key(error: AuthenticationError, model: Model) -> bool:
    """If the provider's variable is set, but was not for this address, make the error say so."""
    prefix = prefix_of(model.provider)
    variable = key_variable(prefix)
    if model.api_key or not variable or is_own_address(prefix, model.base_url):
        return False
    error.args = (f"{error} {variable} was not sent, because this is not the provider's address.",)
    url_variable = (*PROVIDERS.get(prefix, UNLISTED).url_variables, f"{prefix.upper()}_API_BASE")[0]
    remedy = f" Pass api_key, or put the address in {url_variable}."
    error.with_remedy("withheld_key", remedy, variable=url_variable)
    return True


def choose_protocol(request: ModelRequest) -> tuple[str, str | None]:
    """The protocol of the built-in adapter to use, and the server's address."""
    model, prefix = request.model, prefix_of(request.model.provider)
    if model.router is not None:
        if model.transport == "direct":
            raise ConfigurationError("A router needs LiteLLM. Leave out transport='direct'.")
        return _LITELLM, model.base_url
    if _provider_plugin(model.provider):
        return _LITELLM if model.transport == "litellm" else CHAT_API, None
    provider, url = PROVIDERS.get(prefix, UNLISTED), model.base_url
    if provider.api and not url:
        url = url_from_environment(prefix) or provider.url
    url = _checked_url(url) if url else None
    if prefix in CLOUDS:
        from cyclops.core._models.cloud_routes import cloud_protocol

        protocol = cloud_protocol(model)
    else:
        protocol = _direct_protocol(request, provider, url) if url else ""
    if model.transport == "direct" and not protocol:
        raise ConfigurationError(
            f"The direct transport knows no server for {model}. "
            "Use transport='auto', or 'openai/<name>' with api_base."
        )
    if model.transport == "direct" or (
        model.transport == "auto" and protocol and not _has_oauth_token(model, url)
    ):
        return protocol, url
    # LiteLLM has its own defaults for the providers that do not speak Chat Completions.
    is_chat = provider.api == CHAT_API and prefix not in CLOUDS
    return _LITELLM, url if is_chat or model.base_url else None


def _direct_protocol(request: ModelRequest, provider: Provider, url: str) -> str:
    """The protocol of the direct adapter for this model, or an empty string if there is none."""
    model = request.model
    is_direct = model.transport == "direct"
    if model.api:
        # The table also names Responses for clouds whose sign-in only LiteLLM knows.
        is_from_table = model.capabilities.get("mode") == "responses"
        is_known = provider.api or is_direct or model.api == CHAT_API or not is_from_table
        return model.api if model.api in _ADAPTERS and is_known else provider.api
    if not provider.api:
        return CHAT_API if is_direct or not model.provider else ""
    if model.provider == "openai" and (
        request.provider_tools or (request.tools and _has_tools_only_on_responses(request, url))
    ):
        return RESPONSES_API
    return provider.api


def _has_tools_only_on_responses(request: ModelRequest, url: str) -> bool:
    """From GPT-5.4 on, OpenAI serves tools together with reasoning on the Responses API only."""
    version = re.match(r"gpt-(\d+)(?:\.(\d+))?", request.model.id)
    if not (version and is_openai_address(url)):
        return False
    thinks = request.thinking_level not in ("off", None)
    return (int(version[1]), int(version[2] or 0)) >= ((5, 4) if thinks else (5, 5))


def _has_oauth_token(model: Model, url: str | None) -> bool:
    return model.provider == "anthropic" and (_key_for(model, url) or "").startswith("sk-ant-oat")


def _key_for(model: Model, url: str | None) -> str | None:
    if isinstance(model.api_key, str) and model.api_key:
        return model.api_key.strip()
    prefix = prefix_of(model.provider)
    variable = key_variable(prefix)
    return os.environ[variable].strip() if variable and is_own_address(prefix, url) else None


@cache
def _provider_plugin(prefix: str) -> Any:
    if prefix in PROVIDERS or prefix == "ollama_chat":
        return None
    from importlib.metadata import entry_points

    for entry in entry_points(group="cyclops.providers", name=prefix):
        return entry.load()
    if prefix == "local":
        raise ConfigurationError("local/ models need the cyclops-local package. Install it.")
    return None


@lru_cache(maxsize=256)
def _checked_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ConfigurationError().with_remedy(
            "url", "api_base must be a URL such as http://localhost:8000/v1."
        )
    return re.sub(r"/chat/completions(?=\?|$)", "", url.strip().rstrip("/"))
