"""The table of providers, and choosing the wire, the address and the key for a model."""

import importlib
import os
import re
from functools import cache, lru_cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from cyclops.core._data.errors import AuthenticationError, ConfigurationError
from cyclops.core._data.model import CHAT_API, GEMINI_API, MESSAGES_API, RESPONSES_API, Model
from cyclops.core._models.litellm_library import litellm_has_callbacks, litellm_setting_in_use
from cyclops.core._models.price_table import find_row
from cyclops.core._models.request import Endpoint, ModelOptions, ModelRequest, Route, Wire
from cyclops.toolkit._addons import log

OPENAI_URL = "https://api.openai.com/v1"
_LITELLM = "litellm.LiteLLMWire"
WIRES = {
    CHAT_API: "chat_completions.ChatCompletionsWire",
    RESPONSES_API: "openai_responses.ResponsesWire",
    MESSAGES_API: "anthropic_messages.MessagesWire",
    GEMINI_API: "gemini.GeminiWire",
}
_KEY_HEADERS = {MESSAGES_API: "x-api-key", GEMINI_API: "x-goog-api-key"}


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


@cache
def wire_class(name: str) -> type[Wire]:
    module, _, attribute = f"{__package__}.wires.{name}".rpartition(".")
    return getattr(importlib.import_module(module), attribute)  # type: ignore[no-any-return]


async def find_route(request: ModelRequest) -> Route:
    """A model of a provider plugin is started first, since only then does it have an address."""
    model, options = request.model, request.options
    if options.router is None and (start := _provider_plugin(model.provider)):
        started: Endpoint = await start(model.id)
        return Route(
            wire=choose_wire(model, options, bool(request.tools))[0],
            base_url=started.base_url,
            api_key=started.api_key,
            headers=_headers(model, CHAT_API, started.api_key),
            endpoint=started,
        )
    wire, api, url = choose_wire(model, options, bool(request.tools))
    if wire == _LITELLM:
        return Route(wire=wire, base_url=url, api_key=options.api_key)
    assert url is not None
    prefix = _prefix(model)
    provider, key = PROVIDERS.get(prefix, _UNLISTED), _key_for(prefix, options)
    # A gateway in front of Anthropic or Gemini wants a key too, unless a header stands in for it.
    is_gated = url == provider.url or (api == provider.api != CHAT_API and not model.headers)
    if not key and is_gated and not provider.is_self_hosted:
        error = AuthenticationError(f"No key for {model}. Set {prefix.upper()}_API_KEY")
        raise error.with_remedy("api_key", ", or pass api_key.")
    takes_root = prefix == "ollama" or (
        prefix == "mistral" and _is_spelt_for_litellm(model, options)
    )
    if takes_root and not url.endswith("/v1"):
        url += "/v1"
    headers = _headers(model, api, key)
    if "@" in url and "authorization" in headers and urlsplit(url).username is not None:
        raise ConfigurationError(
            f"The address of {model} has a user and a password, and there is a key too. "
            "Both need the Authorization header, so leave one out."
        )
    return Route(wire=wire, base_url=url, api_key=key, headers=headers)


def choose_wire(
    model: Model, options: ModelOptions, has_tools: bool
) -> tuple[str, str, str | None]:
    """The wire's name, the protocol that it speaks, and the server's address."""
    given, transport, prefix = options.api_base or model.base_url, options.transport, _prefix(model)
    if options.router is not None:
        if transport == "direct":
            raise ConfigurationError("A router needs LiteLLM. Leave out transport='direct'.")
        return _LITELLM, CHAT_API, given
    wants_litellm = transport == "litellm" or (transport == "auto" and litellm_has_callbacks())
    if _provider_plugin(model.provider):
        return _LITELLM if wants_litellm else WIRES[CHAT_API], CHAT_API, None
    provider = PROVIDERS.get(prefix, _UNLISTED)
    url = given
    if provider.api:
        variables = provider.url_variables or (f"{prefix.upper()}_API_BASE",)
        url = given or _from_env(variables) or provider.url
    url = _checked_url(url) if url else None
    api = _protocol(model, options, provider, url, has_tools)
    if transport == "direct":
        if not (url and api):
            raise ConfigurationError(
                f"The direct transport knows no server for {model}. "
                "Use transport='auto', or 'openai/<name>' with api_base."
            )
        return WIRES[api], api, url
    # These have been direct since the first release, so no program spells them as LiteLLM does.
    was_always_direct = api == CHAT_API and (
        prefix in ("openai", "") or provider.is_self_hosted or model.api == CHAT_API
    )
    is_direct = url and api and transport == "auto" and not _needs_litellm_login(prefix, options)
    if is_direct and was_always_direct and not wants_litellm:
        return WIRES[api], api, url
    if is_direct and not was_always_direct:
        reason = "a callback on litellm" if wants_litellm else _litellm_spelling(options)
        if not reason:
            return WIRES[api], api, url
        _explain_litellm(str(model), url, reason)
    # LiteLLM has its own defaults for the providers that do not speak Chat Completions.
    return _LITELLM, api, url if provider.api == CHAT_API else given and url


def name_at_fireworks(model: Model, options: ModelOptions) -> str:
    """The full name of one of Fireworks's own models, which LiteLLM lets people shorten."""
    name, is_elsewhere = model.id, options.api_base or model.base_url
    is_full = name.startswith(("accounts/", "FW-")) or "#" in name
    if is_full or (is_elsewhere and not _is_spelt_for_litellm(model, options)):
        return name
    is_router = name.endswith("-fast") or re.fullmatch("auto(-instant)?|firerouter(/.*)?", name)
    folder = (
        "" if name.startswith(("routers/", "models/")) else "routers/" if is_router else "models/"
    )
    return f"accounts/fireworks/{folder}{name}"


def _is_spelt_for_litellm(model: Model, options: ModelOptions) -> bool:
    """Whether the first release sent this model through LiteLLM, which takes short forms."""
    return options.transport == "auto" and model.api != CHAT_API


def _protocol(
    model: Model, options: ModelOptions, provider: Provider, url: str | None, has_tools: bool
) -> str:
    """Empty where no direct wire speaks the model's protocol."""
    is_direct = options.transport == "direct"
    if model.api:
        # The table also names Responses for clouds whose sign-in only LiteLLM knows.
        is_from_table = find_row(model.provider, model.id).get("mode") == "responses"
        is_known = provider.api or is_direct or model.api == CHAT_API or not is_from_table
        return model.api if model.api in WIRES and is_known else provider.api
    if not provider.api:
        return CHAT_API if is_direct or not model.provider else ""
    if model.provider == "openai":
        needs_responses = (
            not is_direct and has_tools and _has_tools_only_on_responses(model, options, url)
        )
        is_named = model.id.startswith("responses/")
        return RESPONSES_API if needs_responses or is_named or options.provider_tools else CHAT_API
    # In the first release, "direct" with an address always meant Chat Completions.
    has_address = url and (options.api_base or model.base_url) and not url.endswith("/v1beta")
    return CHAT_API if is_direct and has_address and not options.provider_tools else provider.api


def _has_tools_only_on_responses(model: Model, options: ModelOptions, url: str | None) -> bool:
    """From GPT-5.4 on, OpenAI serves tools together with reasoning on the Responses API only."""
    version = re.match(r"gpt-(\d+)(?:\.(\d+))?", model.id)
    if not version or url != OPENAI_URL:
        return False
    thinks = options.thinking_level not in ("off", None)
    return (int(version[1]), int(version[2] or 0)) >= ((5, 4) if thinks else (5, 5))


def _needs_litellm_login(prefix: str, options: ModelOptions) -> bool:
    """Azure without a key signs in through Entra, and Anthropic has tokens besides its keys."""
    if prefix not in ("azure", "anthropic"):
        return False
    key = _key_for(prefix, options)
    return not key if prefix == "azure" else (key or "").startswith("sk-ant-oat")


def _litellm_spelling(options: ModelOptions) -> str | None:
    """What the program has that only LiteLLM would understand."""
    if options.on_payload is not None:
        return "on_payload"
    return "model_params" if options.model_params else litellm_setting_in_use()


@lru_cache(maxsize=256)  # So that it is said once.
def _explain_litellm(model: str, url: str, reason: str) -> None:
    advice = 'Set transport="direct" for the faster wire'
    if model.startswith(("openai/", "azure/")):
        advice += f', with get_model(..., api="{RESPONSES_API}")'
    log.warning("%s goes through LiteLLM, because the program has %s. %s.", model, reason, advice)


def _prefix(model: Model) -> str:
    return "ollama" if model.provider == "ollama_chat" else model.provider


def _key_for(prefix: str, options: ModelOptions) -> str | None:
    if options.api_key:
        return options.api_key.strip()
    variables = PROVIDERS.get(prefix, _UNLISTED).key_variables or (f"{prefix.upper()}_API_KEY",)
    return _from_env((*variables, "ANTHROPIC_AUTH_TOKEN") if prefix == "anthropic" else variables)


def _headers(model: Model, api: str, key: str | None) -> dict[str, str]:
    headers = {"content-type": "application/json"}
    if key:
        is_azure = model.provider == "azure" and api == RESPONSES_API
        name = "api-key" if is_azure else _KEY_HEADERS.get(api)
        if api == MESSAGES_API and key == _from_env(("ANTHROPIC_AUTH_TOKEN",)):
            name = None
        headers[name or "authorization"] = key if name else f"Bearer {key}"
    if model.provider == "openai" and api == RESPONSES_API:
        for name in ("organization", "project"):
            if value := _from_env((f"OPENAI_{name.upper()}",)):
                headers[f"openai-{name}"] = value
    return headers | {name.lower(): value for name, value in (model.headers or {}).items()}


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
