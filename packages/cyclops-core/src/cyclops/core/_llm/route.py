"""Choosing the transport, the address and the key for a model."""

import os
import re
import sys
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from cyclops.core._config import Settings
from cyclops.core._errors import AuthenticationError, ConfigurationError
from cyclops.core._llm.model import CHAT_API, RESPONSES_API, Model
from cyclops.core._llm.request import Request

_OPENAI_URL = "https://api.openai.com/v1"
_HOSTED = {
    "openai": _OPENAI_URL,
    "cerebras": "https://api.cerebras.ai/v1",
    "deepinfra": "https://api.deepinfra.com/v1/openai",
    "deepseek": "https://api.deepseek.com/beta",
    "fireworks_ai": "https://api.fireworks.ai/inference/v1",
    "groq": "https://api.groq.com/openai/v1",
    "mistral": "https://api.mistral.ai/v1",
    "moonshot": "https://api.moonshot.ai/v1",
    "openrouter": "https://openrouter.ai/api/v1",
    "together_ai": "https://api.together.ai/v1",
    "xai": "https://api.x.ai/v1",
}
_SELF_HOSTED = {
    "hosted_vllm": "http://localhost:8000/v1",
    "llamafile": "http://127.0.0.1:8080/v1",
    "lm_studio": "http://localhost:1234/v1",
    "ollama": "http://localhost:11434",
}
_KEY_ALIASES = {"together_ai": ("TOGETHERAI_API_KEY", "TOGETHER_API_KEY")}


@dataclass(frozen=True)
class Endpoint:
    """A Chat Completions server that a `cyclops.providers` entry point has started.

    The entry point is named for the prefix, and is an `async (model_id) -> Endpoint`.
    """

    base_url: str
    api_key: str | None = field(repr=False)
    supports_tools: bool
    context_window: int


@dataclass(slots=True)
class Route:
    direct: bool
    base_url: str | None
    api_key: str | None = field(repr=False)
    started: Endpoint | None = None

    @property
    def is_openai(self) -> bool:
        return self.base_url == _OPENAI_URL


async def find_route(request: Request, settings: Settings) -> Route:
    model = request.model
    key = request.api_key or settings.api_key
    base_url = settings.api_base or model.base_url
    if settings.router is not None:
        if settings.transport == "direct":
            raise ConfigurationError("A router needs LiteLLM. Leave out transport='direct'.")
        return Route(False, base_url, key)
    family = "ollama" if model.provider == "ollama_chat" else model.provider
    usual_url = _HOSTED.get(family) or _SELF_HOSTED.get(family)
    wants_litellm = settings.transport == "litellm" or (
        settings.transport == "auto" and _litellm_has_callbacks()
    )
    if usual_url is None and (start := _provider_plugin(family)):
        started: Endpoint = await start(model.id)
        return Route(not wants_litellm, started.base_url, started.api_key, started)

    speaks_chat = model.api == CHAT_API or (not family and base_url is not None)
    if usual_url:
        names = ["OPENAI_BASE_URL"] if family == "openai" else []
        base_url = base_url or _from_env(*names, f"{family.upper()}_API_BASE") or usual_url
    if base_url:
        base_url = _checked_url(base_url)
    if settings.transport == "direct":
        if not base_url or not (usual_url or speaks_chat or not model.api):
            raise ConfigurationError(
                f"The direct transport speaks only Chat Completions, and knows no such server for "
                f"{model}. Use transport='auto', or 'openai/<name>' with api_base."
            )
    elif (
        wants_litellm
        or not (speaks_chat or family == "openai" or family in _SELF_HOSTED)
        or not base_url
        or _needs_responses(request, base_url)
    ):
        return Route(False, base_url, key)

    variables = (f"{family.upper()}_API_KEY", *_KEY_ALIASES.get(family, ()))
    key = key or _from_env(*variables)
    if not key and base_url == _HOSTED.get(family):
        raise AuthenticationError(f"No key for {model}. Set {variables[0]}, or pass api_key.")
    if family == "ollama" and not base_url.endswith("/v1"):
        base_url += "/v1"
    return Route(True, base_url, key)


def _needs_responses(request: Request, base_url: str) -> bool:
    """From GPT-5.4 on, OpenAI serves tools together with reasoning on the Responses API only."""
    model: Model = request.model
    if model.api:
        return model.api == RESPONSES_API
    version = re.match(r"gpt-(\d+)(?:\.(\d+))?", model.id)
    if not (version and request.tools and base_url == _OPENAI_URL):
        return False
    thinks = request.thinking_level != "off"
    number = int(version[1]), int(version[2] or 0)
    return number >= ((5, 4) if thinks else (5, 5))


def _litellm_has_callbacks() -> bool:
    litellm = sys.modules.get("litellm")
    # LiteLLM adds callbacks of its own, for routers and caches: those are not the program's.
    return litellm is not None and any(
        isinstance(callback, str)
        or "litellm.integrations." in _home(callback)
        or not _home(callback).startswith("litellm")
        for name in ("callbacks", "success_callback", "failure_callback", "input_callback")
        for callback in getattr(litellm, name, None) or ()
    )


def _home(callback: object) -> str:
    return getattr(callback, "__module__", None) or ""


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
        raise ConfigurationError("api_base must be a URL such as http://localhost:8000/v1.")
    return url.strip().rstrip("/").removesuffix("/chat/completions")
