"""The table of providers, and where the keys in their environment variables may be sent."""

import os
import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

from cyclops.core._data.model import CHAT_API, CONVERSE_API, GEMINI_API, MESSAGES_API, RESPONSES_API

CLOUDS = ("azure", "bedrock", "bedrock_mantle", "vertex_ai")
NO_KEY = "none"  # Given to LiteLLM, which would otherwise take a key from the environment.
_SIGN_IN_WITHOUT_KEYS = ("bedrock", "sagemaker", "vertex_ai")
_AZURE_DOMAINS = (
    "openai.azure.com",
    "openai.azure.us",
    "openai.azure.cn",
    "cognitiveservices.azure.com",
    "cognitiveservices.azure.us",
    "ai.azure.com",
    "api.cognitive.microsoft.com",
    "azure-api.net",
)

_BEDROCK_HOSTS = (
    r"(vpce-[\w-]+\.)?bedrock-(runtime|mantle)(-fips)?\.[a-z]+(-[a-z]+)+-\d+"
    r"\.(vpce\.)?(amazonaws\.(com|com\.cn|eu)|api\.aws)"
)


class Provider(NamedTuple):
    """One provider. Its variables default to `PREFIX_API_BASE` and `PREFIX_API_KEY`."""

    url: str
    api: str = CHAT_API
    is_self_hosted: bool = False  # A self-hosted server needs no key.
    url_variables: tuple[str, ...] = ()
    key_variables: tuple[str, ...] = ()
    domains: tuple[str, ...] = ()  # Its other domains, besides that of `url`. Subdomains count.
    hosts: str = ""  # A pattern for its hosts, where others also use the domain.


PROVIDERS = {
    "openai": Provider(
        "https://api.openai.com/v1",
        url_variables=("OPENAI_BASE_URL", "OPENAI_API_BASE"),
        domains=("openai.com",),
    ),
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
        domains=("aiplatform.googleapis.com",),
    ),
    "azure": Provider(
        "",
        RESPONSES_API,
        url_variables=("AZURE_API_BASE", "AZURE_OPENAI_ENDPOINT"),
        key_variables=(
            "AZURE_OPENAI_API_KEY",
            "AZURE_API_KEY",
            "AZURE_OPENAI_AD_TOKEN",
            "AZURE_AD_TOKEN",
        ),
        domains=_AZURE_DOMAINS,
    ),
    "bedrock": Provider(
        "",
        CONVERSE_API,
        url_variables=(
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
            "AWS_BEDROCK_RUNTIME_ENDPOINT",
            "AWS_ENDPOINT_URL",
        ),
        key_variables=("AWS_BEARER_TOKEN_BEDROCK",),
        hosts=_BEDROCK_HOSTS,
    ),
    "bedrock_mantle": Provider(
        "",
        url_variables=("BEDROCK_MANTLE_API_BASE",),
        key_variables=("BEDROCK_MANTLE_API_KEY", "AWS_BEARER_TOKEN_BEDROCK"),
        hosts=_BEDROCK_HOSTS,
    ),
    "vertex_ai": Provider(
        "",
        GEMINI_API,
        url_variables=("VERTEXAI_API_BASE", "VERTEX_API_BASE"),
        key_variables=("VERTEXAI_API_KEY",),
        hosts=r"([\w-]+-)?aiplatform(\.\w+\.rep)?\.googleapis\.com",
    ),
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
        domains=("fireworks.ai",),
    ),
    "groq": Provider("https://api.groq.com/openai/v1"),
    "mistral": Provider(
        "https://api.mistral.ai/v1",
        url_variables=("MISTRAL_AZURE_API_BASE", "MISTRAL_API_BASE"),
        key_variables=("MISTRAL_AZURE_API_KEY", "MISTRAL_API_KEY"),
        domains=("mistral.ai",),
    ),
    "moonshot": Provider("https://api.moonshot.ai/v1", domains=("api.moonshot.cn",)),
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
        domains=("api.together.xyz",),
    ),
    "xai": Provider("https://api.x.ai/v1"),
    "hosted_vllm": Provider("http://localhost:8000/v1", is_self_hosted=True),
    "llamafile": Provider("http://127.0.0.1:8080/v1", is_self_hosted=True),
    "lm_studio": Provider("http://localhost:1234/v1", is_self_hosted=True),
    "ollama": Provider("http://localhost:11434", is_self_hosted=True, domains=("ollama.com",)),
}
UNLISTED = Provider("", api="")


def prefix_of(provider: str) -> str:
    return "ollama" if provider == "ollama_chat" else provider


def url_from_environment(prefix: str) -> str | None:
    names = PROVIDERS.get(prefix, UNLISTED).url_variables or (f"{prefix.upper()}_API_BASE",)
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)


def key_variable(prefix: str) -> str | None:
    """The name of the provider's variable that is set, if any is."""
    names = PROVIDERS.get(prefix, UNLISTED).key_variables or (f"{prefix.upper()}_API_KEY",)
    return next((name for name in names if os.environ.get(name, "").strip()), None)


def is_own_address(prefix: str, url: str | None) -> bool:
    """Whether the provider's key may go there. With no `url`, the request goes to the provider."""
    return not url or _is_own_address(prefix, url, url_from_environment(prefix))


def key_for_litellm(prefix: str, url: str | None) -> str | None:
    """`NO_KEY` if LiteLLM must not send the environment's key to this address, or else `None`."""
    if is_own_address(prefix, url) or prefix.startswith(_SIGN_IN_WITHOUT_KEYS):
        return None
    return None if prefix == "azure" and not key_variable(prefix) else NO_KEY


@lru_cache(maxsize=256)
def _is_own_address(prefix: str, url: str, url_in_variable: str | None) -> bool:
    provider, address = PROVIDERS.get(prefix, UNLISTED), urlsplit(url)
    usual = urlsplit(provider.url)
    if address[:2] in (usual[:2], urlsplit(url_in_variable or "")[:2]):
        return True
    domains = provider.domains + ((usual.netloc,) if usual.scheme == "https" else ())
    host = f".{address.hostname}"
    is_in_domain = any(host.endswith(f".{domain}") for domain in domains)
    return address.scheme == "https" and bool(
        is_in_domain or re.fullmatch(provider.hosts, host[1:])
    )
