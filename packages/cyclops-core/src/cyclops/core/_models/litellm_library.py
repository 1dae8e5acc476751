"""Importing LiteLLM, and reading its errors and settings."""

import importlib
import os
import re
import sys
import warnings
from contextvars import ContextVar
from functools import cache
from typing import Any

from cyclops.core._data.errors import ProviderError
from cyclops.core._data.messages import Json
from cyclops.core._models.failures import (
    incomplete_reply,
    provider_error,
    secrets_in_url,
    silent_server,
)
from cyclops.toolkit import run_in_thread

# Without these, importing LiteLLM downloads several files and loads any `.env` above it.
_QUIET_IMPORT = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "LITELLM_MODE": "PRODUCTION",
}
_SETTINGS = (
    "api_key", "api_base", "api_version", "organization", "project", "headers", "anthropic_key",
    "azure_key", "groq_key", "openai_key", "openrouter_key", "togetherai_api_key", "xai_key",
    "secret_manager_client", "proxy_auth", "use_litellm_proxy", "aclient_session", "client_session",
    "ssl_certificate", "drop_params", "modify_params", "cache", "max_budget", "num_retries",
    "fallbacks", "context_window_fallbacks", "model_alias_map", "custom_provider_map",
    "pre_call_rules", "post_call_rules", "enable_anthropic_prompt_caching",
    "enable_json_schema_validation", "reasoning_auto_summary", "vertex_ai_safety_settings",
)  # fmt: skip
EARLY_END = "Stream ended before a finish_reason"
_OBJECT_ARGUMENTS = r"Pydantic serializer warnings:\s.*Expected `str`.*field_name='arguments'"
_SECRET_NAME = re.compile(r"(key|token|secret|password|credentials|headers)(_bedrock)?$", re.I)
_litellm: Any = None

# While it is set, it collects each finish reason that LiteLLM reports as a plain stop.
reasons_called_stop: ContextVar[list[str] | None] = ContextVar("reasons_called_stop", default=None)


class _WatchedReasons(dict[str, str]):
    """LiteLLM's table of finish reasons, which turns failures and unknown reasons into "stop".

    No chunk keeps the provider's own word, so it is noted here. Look-ups give what they gave.
    """

    def get(self, reason: Any, default: Any = None) -> Any:
        mapped, noted = super().get(reason, default), reasons_called_stop.get()
        is_a_reason = reason and reason not in ("stop", "null", "not_finished")
        if noted is not None and is_a_reason and mapped in ("stop", None):
            noted.append(str(reason))
        return mapped


async def load_litellm() -> Any:
    """Import LiteLLM on first use, on a thread: it takes seconds."""
    global _litellm
    if _litellm is None:
        for name, value in _QUIET_IMPORT.items():
            os.environ.setdefault(name, value)
        module: Any = await run_in_thread(lambda: importlib.import_module("litellm"))
        module.suppress_debug_info = True  # Or it prints banners to stdout.
        # Where a server sends arguments as an object, LiteLLM would print them in a warning.
        warnings.filterwarnings("ignore", _OBJECT_ARGUMENTS, UserWarning, "pydantic")
        helpers: Any = sys.modules.get("litellm.litellm_core_utils.core_helpers")
        if hasattr(helpers, "_FINISH_REASON_MAP"):
            helpers._FINISH_REASON_MAP = _WatchedReasons(helpers._FINISH_REASON_MAP)
        _litellm = module
    return _litellm


def litellm_has_callbacks() -> bool:
    litellm = sys.modules.get("litellm")
    # LiteLLM adds callbacks of its own, for routers and caches: those are not the program's.
    return litellm is not None and any(
        callback != "cache"
        if isinstance(callback, str)
        else "litellm.integrations." in _module_of(callback)
        or not _module_of(callback).startswith("litellm")
        for name in ("callbacks", "success_callback", "failure_callback", "input_callback")
        for callback in getattr(litellm, name, None) or ()
    )


def litellm_setting_in_use() -> str | None:
    """A setting on the module that changes where a call goes, or what it is allowed to do."""
    if (variable := _variable_in_use()) or (litellm := sys.modules.get("litellm")) is None:
        return variable
    values = vars(litellm)  # Not `getattr`, with which LiteLLM imports more of itself.
    if values.get("ssl_verify", True) is not True:
        return "litellm.ssl_verify"
    return next((f"litellm.{name}" for name in _SETTINGS if values.get(name)), None)


@cache
def _variable_in_use() -> str | None:
    """One with which LiteLLM goes through a proxy, or uses other certificates."""
    defaults = {"USE_LITELLM_PROXY": "false", "SSL_VERIFY": "true", "SSL_CERTIFICATE": ""}
    changed = (n for n, usual in defaults.items() if os.getenv(n, "").lower() not in ("", usual))
    return next((f"the variable {name}" for name in changed), None)


def _module_of(callback: object) -> str:
    return getattr(callback, "__module__", None) or ""


def litellm_secrets(arguments: Json, router: Any) -> list[str]:
    """LiteLLM takes keys from many places, and a server may echo any of them."""
    module = {name: getattr(_litellm, "__dict__", {}).get(name) for name in _SETTINGS}
    settings = {
        name: value for name, value in arguments.items() if name not in ("messages", "tools")
    }
    deployments = [each["litellm_params"] for each in router.registry().all()] if router else []
    places: list[Json] = [dict(os.environ), module, settings, *deployments]
    secrets = []
    for place in places:
        for name, value in place.items():
            if isinstance(value, str) and name.lower().endswith(("api_base", "base_url")):
                secrets += secrets_in_url(value)
            elif _SECRET_NAME.search(name):
                values = value.values() if isinstance(value, dict) else [value]
                secrets += [each.strip() for each in values if isinstance(each, str)]
    return secrets


def from_litellm_error(error: Exception, timeout: float | None) -> ProviderError:
    if EARLY_END in str(error):
        return incomplete_reply()
    causes: list[Any] = [error]
    while len(causes) < 8 and (cause := causes[-1].__cause__ or causes[-1].__context__):
        causes.append(cause)
    inner = getattr(error, "original_exception", None) or error
    if type(inner).__name__ == "Timeout" and timeout:
        return silent_server(timeout)
    headers = getattr(inner, "litellm_response_headers", None) or getattr(
        getattr(inner, "response", None), "headers", None
    )
    for cause in causes:  # The server's own words, where they were kept.
        if isinstance(cause, ProviderError):
            return cause
        if isinstance(body := getattr(cause, "body", None), dict) and body.get("message"):
            return provider_error(getattr(cause, "status_code", None), body, headers)
    message = str(getattr(inner, "message", None) or inner).partition("Traceback (most")[0]
    return provider_error(getattr(inner, "status_code", None), message, headers)
