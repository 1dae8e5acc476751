"""The table of providers, and choosing the wire, the address and the key for a model."""

import os
import re
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from cyclops.core._data.errors import AuthenticationError, ConfigurationError
from cyclops.core._data.model import CHAT_API, RESPONSES_API
from cyclops.core._models.litellm_library import litellm_has_callbacks
from cyclops.core._models.request import Endpoint, ModelRequest, Route

OPENAI_URL = "https://api.openai.com/v1"
_CHAT, _LITELLM = "chat_completions.ChatCompletionsWire", "litellm.LiteLLMWire"


class Provider(NamedTuple):
    """`PREFIX_API_BASE` and `PREFIX_API_KEY` are read for each, besides the variables here."""

    url: str
    wire: str = _CHAT
    is_direct_by_default: bool = False
    needs_key: bool = True
    url_variables: tuple[str, ...] = ()
    key_variables: tuple[str, ...] = ()


def _self_hosted(url: str) -> Provider:
    return Provider(url, is_direct_by_default=True, needs_key=False)


PROVIDERS = {
    "openai": Provider(OPENAI_URL, is_direct_by_default=True, url_variables=("OPENAI_BASE_URL",)),
    "cerebras": Provider("https://api.cerebras.ai/v1"),
    "deepinfra": Provider("https://api.deepinfra.com/v1/openai"),
    "deepseek": Provider("https://api.deepseek.com/beta"),
    "fireworks_ai": Provider("https://api.fireworks.ai/inference/v1"),
    "groq": Provider("https://api.groq.com/openai/v1"),
    "mistral": Provider("https://api.mistral.ai/v1"),
    "moonshot": Provider("https://api.moonshot.ai/v1"),
    "openrouter": Provider("https://openrouter.ai/api/v1"),
    "together_ai": Provider(
        "https://api.together.ai/v1", key_variables=("TOGETHERAI_API_KEY", "TOGETHER_API_KEY")
    ),
    "xai": Provider("https://api.x.ai/v1"),
    "hosted_vllm": _self_hosted("http://localhost:8000/v1"),
    "llamafile": _self_hosted("http://127.0.0.1:8080/v1"),
    "lm_studio": _self_hosted("http://localhost:1234/v1"),
    "ollama": _self_hosted("http://localhost:11434"),
}
_UNLISTED = Provider("")


async def find_route(request: ModelRequest) -> Route:
    model, options = request.model, request.options
    url, key = options.api_base or model.base_url, options.api_key
    if options.router is not None:
        if options.transport == "direct":
            raise ConfigurationError("A router needs LiteLLM. Leave out transport='direct'.")
        return Route(wire=_LITELLM, base_url=url, api_key=key)
    prefix = "ollama" if model.provider == "ollama_chat" else model.provider
    provider = PROVIDERS.get(prefix, _UNLISTED)
    wants_litellm = options.transport == "litellm" or (
        options.transport == "auto" and litellm_has_callbacks()
    )
    if provider is _UNLISTED and (start := _provider_plugin(prefix)):
        started: Endpoint = await start(model.id)
        wire = _LITELLM if wants_litellm else _CHAT
        return Route(
            wire=wire, base_url=started.base_url, api_key=started.api_key, endpoint=started
        )

    speaks_chat = model.api == CHAT_API or (not prefix and url is not None)
    if provider.url:
        url = (
            url or _from_env(*provider.url_variables, f"{prefix.upper()}_API_BASE") or provider.url
        )
    url = url and _checked_url(url)
    if options.transport == "direct":
        if not url or not (provider.url or speaks_chat or not model.api):
            raise ConfigurationError(
                f"The direct transport speaks only Chat Completions, and knows no such server for "
                f"{model}. Use transport='auto', or 'openai/<name>' with api_base."
            )
    elif (
        wants_litellm
        or not (speaks_chat or provider.is_direct_by_default)
        or not url
        or _needs_responses(request, url)
    ):
        return Route(wire=_LITELLM, base_url=url, api_key=key)

    variable = f"{prefix.upper()}_API_KEY"
    key = key or _from_env(variable, *provider.key_variables)
    if not key and provider.needs_key and url == provider.url:
        error = AuthenticationError(f"No key for {model}. Set {variable}")
        raise error._with_remedy("api_key", ", or pass api_key.")
    if prefix == "ollama" and not url.endswith("/v1"):
        url += "/v1"
    return Route(wire=provider.wire, base_url=url, api_key=key)


def _needs_responses(request: ModelRequest, base_url: str) -> bool:
    """From GPT-5.4 on, OpenAI serves tools together with reasoning on the Responses API only."""
    model = request.model
    if model.api:
        return model.api == RESPONSES_API
    version = re.match(r"gpt-(\d+)(?:\.(\d+))?", model.id)
    if not (version and request.tools and base_url == OPENAI_URL):
        return False
    thinks = request.options.thinking_level != "off"
    number = int(version[1]), int(version[2] or 0)
    return number >= ((5, 4) if thinks else (5, 5))


@cache
def _provider_plugin(prefix: str) -> Any:
    from importlib.metadata import entry_points

    for entry in entry_points(group="cyclops.providers", name=prefix):
        return entry.load()
    if prefix == "local":
        raise ConfigurationError("local/ models need the cyclops-local package. Install it.")
    return None


def _from_env(*names: str) -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)


def _checked_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ConfigurationError()._with_remedy(
            "url", "api_base must be a URL such as http://localhost:8000/v1."
        )
    return url.strip().rstrip("/").removesuffix("/chat/completions")
