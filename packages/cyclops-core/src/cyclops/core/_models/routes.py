"""The table of providers, and choosing the adapter, the address and the key for a model."""

import importlib
import os
import re
from functools import cache, lru_cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from cyclops.core._data.errors import AuthenticationError, ConfigurationError
from cyclops.core._data.model import CHAT_API, GEMINI_API, MESSAGES_API, RESPONSES_API, Model
from cyclops.core._models.request import Endpoint, ModelRequest

OPENAI_URL = "https://api.openai.com/v1"
_LITELLM = "litellm"
_ADAPTERS = {
    CHAT_API: "chat.direct.ChatAdapter",
    RESPONSES_API: "responses.ResponsesAdapter",
    MESSAGES_API: "anthropic.MessagesAdapter",
    GEMINI_API: "gemini.GeminiAdapter",
    _LITELLM: "chat.litellm.LiteLLMAdapter",
}


class Provider(NamedTuple):
    """Where it names no variables, they are `PREFIX_API_BASE` and `PREFIX_API_KEY`."""

    url: str
    api: str = CHAT_API
    is_self_hosted: bool = False  # So it needs no key.
    url_variables: tuple[str, ...] = ()
    key_variables: tuple[str, ...] = ()


PROVIDERS = {
    "openai": Provider(OPENAI_URL, url_variables=("OPENAI_BASE_URL", "OPENAI_API_BASE")),
    "anthropic": Provider(
        "https://api.anthropic.com",
        MESSAGES_API,
        url_variables=("ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"),
        key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    ),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com/v1beta",
        GEMINI_API,
        key_variables=("GOOGLE_API_KEY", "GEMINI_API_KEY", "PALM_API_KEY"),
    ),
    "azure": Provider("", RESPONSES_API, key_variables=("AZURE_OPENAI_API_KEY", "AZURE_API_KEY")),
    "cerebras": Provider("https://api.cerebras.ai/v1"),
    "deepinfra": Provider("https://api.deepinfra.com/v1/openai"),
    "deepseek": Provider("https://api.deepseek.com/beta"),
    "fireworks_ai": Provider(
        "https://api.fireworks.ai/inference/v1",
        url_variables=("FIREWORKS_AI_API_BASE", "FIREWORKS_API_BASE"),
        key_variables=(
            "FIREWORKS_AI_API_KEY",
            "FIREWORKS_API_KEY",
            "FIREWORKSAI_API_KEY",
            "FIREWORKS_AI_TOKEN",
        ),
    ),
    "groq": Provider("https://api.groq.com/openai/v1"),
    "mistral": Provider(
        "https://api.mistral.ai/v1",
        url_variables=("MISTRAL_AZURE_API_BASE", "MISTRAL_API_BASE"),
        key_variables=("MISTRAL_AZURE_API_KEY", "MISTRAL_API_KEY"),
    ),
    "moonshot": Provider("https://api.moonshot.ai/v1"),
    "openrouter": Provider(
        "https://openrouter.ai/api/v1", key_variables=("OPENROUTER_API_KEY", "OR_API_KEY")
    ),
    "together_ai": Provider(
        "https://api.together.ai/v1",
        key_variables=(
            "TOGETHER_AI_API_KEY",
            "TOGETHERAI_API_KEY",
            "TOGETHER_API_KEY",
            "TOGETHER_AI_TOKEN",
        ),
    ),
    "xai": Provider("https://api.x.ai/v1"),
    "hosted_vllm": Provider("http://localhost:8000/v1", is_self_hosted=True),
    "llamafile": Provider("http://127.0.0.1:8080/v1", is_self_hosted=True),
    "lm_studio": Provider("http://localhost:1234/v1", is_self_hosted=True),
    "ollama": Provider("http://localhost:11434", is_self_hosted=True),
}
_UNLISTED = Provider("", api="")


class Route(NamedTuple):
    protocol: str  # Which of the built-in adapters sends the requests.
    model: Model  # With the address and key that the table and the environment have filled in.
    endpoint: Endpoint | None = None


@cache
def adapter_class(protocol: str) -> Any:
    module, _, name = f"{__package__}.adapters.{_ADAPTERS[protocol]}".rpartition(".")
    return getattr(importlib.import_module(module), name)


async def find_route(request: ModelRequest) -> Route:
    """A model of a provider plugin is started first, since only then does it have an address."""
    model, (protocol, url) = request.model, choose_protocol(request)
    if model.router is None and (start := _provider_plugin(model.provider)):
        started: Endpoint = await start(model.id)
        access = {"api": CHAT_API, "base_url": started.base_url, "api_key": started.api_key}
        return Route(protocol, model.model_copy(update=access), started)
    if protocol == _LITELLM:  # It reads the environment itself.
        return Route(protocol, model.model_copy(update={"base_url": url}))
    assert url is not None
    prefix, key = _prefix(model), _key_for(model)
    provider = PROVIDERS.get(prefix, _UNLISTED)
    # A gateway in front of Anthropic or Gemini wants a key too, unless a header stands in for it.
    needs_key = url == provider.url or (protocol == provider.api != CHAT_API and not model.headers)
    if not key and needs_key and not provider.is_self_hosted:
        error = AuthenticationError(f"No key for {model}. Set {prefix.upper()}_API_KEY")
        raise error.with_remedy("api_key", ", or pass api_key.")
    if prefix == "ollama" and not url.endswith("/v1"):
        url += "/v1"
    access = {"api": protocol, "base_url": url, "api_key": key}
    return Route(protocol, model.model_copy(update=access))


def choose_protocol(request: ModelRequest) -> tuple[str, str | None]:
    """The protocol of the built-in adapter to use, and the server's address."""
    model, prefix = request.model, _prefix(request.model)
    if model.router is not None:
        if model.transport == "direct":
            raise ConfigurationError("A router needs LiteLLM. Leave out transport='direct'.")
        return _LITELLM, model.base_url
    if _provider_plugin(model.provider):
        return _LITELLM if model.transport == "litellm" else CHAT_API, None
    provider, url = PROVIDERS.get(prefix, _UNLISTED), model.base_url
    if provider.api and not url:
        url = _from_env(provider.url_variables or (f"{prefix.upper()}_API_BASE",)) or provider.url
    url = _checked_url(url) if url else None
    protocol = _direct_protocol(request, provider, url)
    if model.transport == "direct" and not (url and protocol):
        raise ConfigurationError(
            f"The direct transport knows no server for {model}. "
            "Use transport='auto', or 'openai/<name>' with api_base."
        )
    if model.transport == "direct" or (
        model.transport == "auto" and url and protocol and not _needs_litellm_login(model)
    ):
        return protocol, url
    # LiteLLM has its own defaults for the providers that do not speak Chat Completions.
    return _LITELLM, url if provider.api == CHAT_API or model.base_url else None


def _direct_protocol(request: ModelRequest, provider: Provider, url: str | None) -> str:
    """Empty where no direct adapter speaks the model's protocol."""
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


def _has_tools_only_on_responses(request: ModelRequest, url: str | None) -> bool:
    """From GPT-5.4 on, OpenAI serves tools together with reasoning on the Responses API only."""
    version = re.match(r"gpt-(\d+)(?:\.(\d+))?", request.model.id)
    if not version or url != OPENAI_URL:
        return False
    thinks = request.thinking_level not in ("off", None)
    return (int(version[1]), int(version[2] or 0)) >= ((5, 4) if thinks else (5, 5))


def _needs_litellm_login(model: Model) -> bool:
    """Azure without a key signs in through Entra, and Anthropic has tokens besides its keys."""
    if model.provider == "azure":
        return not _key_for(model)
    return model.provider == "anthropic" and (_key_for(model) or "").startswith("sk-ant-oat")


def _prefix(model: Model) -> str:
    return "ollama" if model.provider == "ollama_chat" else model.provider


def _key_for(model: Model) -> str | None:
    if isinstance(model.api_key, str) and model.api_key:
        return model.api_key.strip()
    prefix = _prefix(model)
    variables = PROVIDERS.get(prefix, _UNLISTED).key_variables or (f"{prefix.upper()}_API_KEY",)
    return _from_env(variables)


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


def _from_env(names: tuple[str, ...]) -> str | None:
    for name in names:
        if value := os.environ.get(name, "").strip():
            return value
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
    return url.strip().rstrip("/").removesuffix("/chat/completions")
