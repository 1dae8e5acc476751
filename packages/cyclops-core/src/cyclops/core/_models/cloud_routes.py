"""The protocol, address and sign-in for a model on Bedrock, Vertex or Azure."""

import json
import os
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from cyclops.core._data.errors import AuthenticationError, ConfigurationError
from cyclops.core._data.model import (
    CHAT_API,
    CONVERSE_API,
    GEMINI_API,
    MESSAGES_API,
    RESPONSES_API,
    Model,
)
from cyclops.core._models.adapters.clouds.aws import AwsSignIn
from cyclops.core._models.adapters.clouds.entra import EntraSignIn
from cyclops.core._models.adapters.clouds.google import GoogleSignIn
from cyclops.core._models.adapters.common.generations import BEDROCK_NAME, is_google_api_key
from cyclops.core._models.adapters.common.sign_in import SignIn
from cyclops.core._models.providers import PROVIDERS, is_own_address, url_from_environment

Settings = dict[str, Any]

_SIGN_IN_BY_PROVIDER: Mapping[str, type[SignIn]] = {
    "azure": EntraSignIn,
    "bedrock": AwsSignIn,
    "bedrock_mantle": AwsSignIn,
    "vertex_ai": GoogleSignIn,
}
# Each setting needs these others. Without them, a library would ignore it and sign in with the
# machine's own identity.
_COMPANIONS = {
    "aws_access_key_id": ("aws_secret_access_key",),
    "aws_secret_access_key": ("aws_access_key_id",),
    "aws_session_token": ("aws_access_key_id",),
    "client_secret": ("tenant_id", "client_id"),
}
_AWS_DOMAIN_BY_REGION_PREFIX = {
    "cn-": "amazonaws.com.cn",
    "eusc-": "amazonaws.eu",
    "us-iso-": "c2s.ic.gov",
    "us-isob-": "sc2s.sgov.gov",
    "us-isof-": "csp.hci.ic.gov",
    "eu-isoe-": "cloud.adc-e.uk",
}
_LITELLM_SETTING = re.compile("aws_|vertex_|azure_|api_key$")
_LACKS_CONVERSE = re.compile(r"ai21\.j2|twelvelabs\.|:imported-model/")
_INFERENCE_PROFILE = re.compile(r"(global|apac|us-gov|[a-z]{2})\.\w+\.|arn:")
_REGION_IN_NAME = re.compile(r"(?:^|/|:bedrock:)([a-z]+(?:-[a-z]+)+-\d+)[/:]")
_REGION_IN_HOST = re.compile(r"bedrock-[\w-]+\.([a-z]+(?:-[a-z]+)+-\d+)\.")


def cloud_protocol(model: Model) -> str:
    """The model's protocol, or an empty string if only LiteLLM can reach it."""
    if model.provider == "azure":
        return model.api or RESPONSES_API
    if model.provider == "vertex_ai":
        if model.api in (GEMINI_API, MESSAGES_API):
            return model.api
        if model.id.startswith("gemini-"):
            return GEMINI_API
        return MESSAGES_API if model.id.startswith("claude-") else ""
    if not BEDROCK_NAME.fullmatch(model.id) or _LACKS_CONVERSE.search(model.id):
        return ""
    if model.id.startswith("converse/") or not (model.api or _names_mantle(model)):
        return CONVERSE_API
    return model.api or (MESSAGES_API if "claude" in model.id else CHAT_API)


async def with_cloud_access(
    model: Model, protocol: str, url: str | None, key: str | None, timeout: float | None
) -> tuple[Model, SignIn | None]:
    """The model with its whole address, and its sign-in. A key or an auth header needs none."""
    sign_in_class = _SIGN_IN_BY_PROVIDER[model.provider]
    settings, params = _split_settings(model, sign_in_class)
    if sign_in_class is AwsSignIn:
        # `url` may have come from the Bedrock runtime's variable, but Mantle has its own.
        if _is_on_mantle(model, protocol) and not model.base_url:
            url = url_from_environment("bedrock_mantle")
        if region := _REGION_IN_NAME.search(model.id) or _REGION_IN_HOST.search(url or ""):
            settings["aws_region_name"] = region[1]
        settings["service"] = "bedrock-mantle" if _is_on_mantle(model, protocol) else "bedrock"
    sign_in = None
    has_own_credentials = any(map(model.model_params.get, sign_in_class.credential_settings))
    if has_own_credentials and not model.api_key:
        # Credentials in `model_params` win over the environment's key, which may be another
        # account's.
        key = None
    has_header = any(name.lower() in ("authorization", "api-key") for name in model.headers or ())
    # An AWS signature is valid only at one host, so it may go anywhere. A token could be reused by
    # whoever gets it, so it goes only to the provider.
    may_sign_in = (
        sign_in_class is AwsSignIn or has_own_credentials or is_own_address(model.provider, url)
    )
    if not (key or has_header):
        if may_sign_in:
            variables = tuple(map(os.environ.get, sign_in_class.library_variables))
            sign_in = _shared_sign_in(
                model.provider, tuple(settings.items()), variables, os.getpid()
            )
        elif not model.headers:
            raise AuthenticationError(
                f"No key for {model}. A token from {sign_in_class.cloud} was not sent, because "
                "this is not the provider's address. Pass api_key, or put the address in "
                f"{PROVIDERS[model.provider].url_variables[0]}."
            )
    if sign_in_class is AwsSignIn:
        url = await _bedrock_url(model, protocol, url, settings, sign_in, timeout)
    elif sign_in_class is GoogleSignIn:
        url = await _vertex_url(model, protocol, url, settings, sign_in, key, timeout)
    elif not url:
        raise ConfigurationError(
            f"{model} has no address. Set AZURE_API_BASE to https://NAME.openai.azure.com."
        )
    elif protocol == RESPONSES_API or re.fullmatch(r"https?://[^/]+", url):
        # An address from Azure's portal has a deployment and a version, which v1 does not take.
        url = re.split(r"/openai(?:/|$)|/?\?", url)[0] + "/openai/v1"
    access = {"api": protocol, "base_url": url, "api_key": key, "model_params": params}
    return model.model_copy(update=access), sign_in


def _split_settings(model: Model, sign_in_class: type[SignIn]) -> tuple[Settings, Settings]:
    """The sign-in's settings, and the rest of `model_params`, which go into the request."""
    params, settings = dict(model.model_params), {}
    for name, variables in sign_in_class.settings.items():
        in_environment = (os.environ.get(variable, "").strip() for variable in variables)
        if value := params.pop(name, None) or next(filter(None, in_environment), None):
            settings[name] = json.dumps(value) if isinstance(value, dict) else str(value)
    for name, companions in _COMPANIONS.items():
        missing = [companion for companion in companions if companion not in settings]
        if missing and name in settings and model.model_params.get(name):
            raise ConfigurationError(f"model_params has {name}, so it needs {missing[0]} too.")
    # Such a setting may be a secret, so it must not go into the request.
    if unknown := next(filter(_LITELLM_SETTING.match, params), None):
        raise ConfigurationError(
            f"model_params has {unknown!r}, which only LiteLLM knows. Give a token or a function "
            f"for one as api_key, use one of {', '.join(sign_in_class.settings)}, or set "
            "transport='litellm'."
        )
    return settings, params


@lru_cache(maxsize=256)
def _shared_sign_in(
    provider: str, settings: tuple[tuple[str, Any], ...], variables: object, pid: int
) -> SignIn:
    """`variables` and `pid` only key the cache. A fork needs its own renewing thread."""
    return _SIGN_IN_BY_PROVIDER[provider](dict(settings))


def _names_mantle(model: Model) -> bool:
    return model.provider == "bedrock_mantle" or model.id.startswith("mantle/")


def _is_on_mantle(model: Model, protocol: str) -> bool:
    """Whether to use Mantle. Inference profiles, such as `us.openai.gpt-5.6-sol`, are not on it."""
    is_profile = _INFERENCE_PROFILE.match(model.id)
    return protocol != CONVERSE_API and (_names_mantle(model) or not is_profile)


async def _bedrock_url(
    model: Model,
    protocol: str,
    url: str | None,
    settings: Settings,
    sign_in: SignIn | None,
    timeout: float | None,
) -> str:
    region = settings.get("aws_region_name")
    if not region and sign_in:
        region = (await sign_in.grant(timeout)).region_or_project
    is_mantle = _is_on_mantle(model, protocol)
    if sign_in or not url:
        region = _checked_name(region, "region", "AWS_REGION", model)
    if not url and is_mantle:
        url = f"https://bedrock-mantle.{region}.api.aws"
    elif not url:
        url = _runtime_url(str(region))
    if protocol == CONVERSE_API or not re.fullmatch(r"https?://[^/]+", url):
        return url
    if protocol == MESSAGES_API:
        return f"{url}/anthropic"
    known = model.capabilities
    is_under_openai = known.get("use_openai_responses_path") if known else protocol == RESPONSES_API
    return f"{url}/openai/v1" if is_under_openai or not is_mantle else f"{url}/v1"


def _runtime_url(region: str) -> str:
    domain = "amazonaws.com"
    for prefix, partition_domain in _AWS_DOMAIN_BY_REGION_PREFIX.items():
        if region.startswith(prefix):
            domain = partition_domain
    uses_fips = os.environ.get("AWS_USE_FIPS_ENDPOINT", "").lower() == "true"
    return f"https://bedrock-runtime{'-fips' if uses_fips else ''}.{region}.{domain}"


async def _vertex_url(
    model: Model,
    protocol: str,
    url: str | None,
    settings: Settings,
    sign_in: SignIn | None,
    key: str | None,
    timeout: float | None,
) -> str:
    """The address up to the publisher's name. The adapter adds `/models/NAME`."""
    if url and "/publishers/" in url:
        return url.partition("/models/")[0]
    project = settings.get("vertex_project")
    if not project and sign_in:
        project = (await sign_in.grant(timeout)).region_or_project
    if not project and is_google_api_key(key):  # An API key already belongs to a project.
        location = settings.get("vertex_location") or "global"
        location = _checked_name(location, "location", "VERTEXAI_LOCATION", model)
        project_path = ""
    else:
        regions = model.capabilities.get("supported_regions") or ["us-central1"]
        location = settings.get("vertex_location") or regions[0]
        location = _checked_name(location, "location", "VERTEXAI_LOCATION", model)
        project = _checked_name(project, "project", "VERTEXAI_PROJECT", model)
        project_path = f"/projects/{project}/locations/{location}"
    if not url:
        host = "aiplatform" if location == "global" else f"{location}-aiplatform"
        host = f"aiplatform.{location}.rep" if location in ("us", "eu") else host
        url = f"https://{host}.googleapis.com"
    version, publisher = ("v1", "anthropic") if protocol == MESSAGES_API else ("v1beta1", "google")
    url = url if re.search(r"/v1\w*$", url) else f"{url}/{version}"
    return f"{url}{project_path}/publishers/{publisher}"


def _checked_name(name: str | None, what: str, variable: str, model: Model) -> str:
    """The name is checked because it becomes part of the address to which credentials go."""
    if not name:
        raise ConfigurationError(f"{model} needs a {what}. Set {variable}.")
    if not re.fullmatch(r"[\w.:-]+" if what == "project" else r"[a-z0-9-]+", name):
        raise ConfigurationError(f"{name!r} is not the name of a {what}. Check {variable}.")
    return name
