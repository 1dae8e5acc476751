"""Importing LiteLLM, and reading its errors."""

import importlib.util
import os
import re
import sys
import warnings
from contextvars import ContextVar
from typing import Any

from cyclops.core import ProviderError
from cyclops.core._models.adapters.common.failures import (
    incomplete_reply,
    missing_extra,
    provider_error,
    secrets_in_url,
    silent_server,
)
from cyclops.core._models.adapters.common.types import Json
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


async def load_litellm(needed_by: str = "This") -> Any:
    """Import LiteLLM on first use, on a thread: it takes seconds."""
    global _litellm
    if _litellm is None:
        if importlib.util.find_spec("litellm") is None:
            raise missing_extra(needed_by, "LiteLLM", "litellm")
        for name, value in _QUIET_IMPORT.items():
            os.environ.setdefault(name, value)
        module: Any = await run_in_thread(lambda: importlib.import_module("litellm"))
        module.suppress_debug_info = True  # Otherwise it prints banners to stdout.
        # Where a server sends arguments as an object, LiteLLM would print them in a warning.
        warnings.filterwarnings("ignore", _OBJECT_ARGUMENTS, UserWarning, "pydantic")
        helpers = getattr(
            sys.modules.get("litellm.litellm_core_utils.core_helpers"), "__dict__", {}
        )
        if "_FINISH_REASON_MAP" in helpers:
            helpers["_FINISH_REASON_MAP"] = _WatchedReasons(helpers["_FINISH_REASON_MAP"])
        _litellm = module
    return _litellm


def borrows_openai_key(litellm: Any, arguments: Json) -> bool:
    """Whether LiteLLM would send OpenAI's key to a compatible provider that has no key itself."""
    if arguments.get("api_key") or litellm.api_key:
        return False
    try:
        _, provider, key, _ = litellm.get_llm_provider(arguments["model"])
    except litellm.BadRequestError:  # The model call will raise the same error.
        return False
    return not key and provider in litellm.openai_compatible_providers


def litellm_secrets(arguments: Json, router: Any) -> list[str]:
    """Every key that LiteLLM might have sent, since a server may echo any of them in an error."""
    module = dict(getattr(_litellm, "__dict__", {}))
    settings = {
        name: value for name, value in arguments.items() if name not in ("messages", "tools")
    }
    deployments = (
        [deployment["litellm_params"] for deployment in router.registry().all()] if router else []
    )
    places: list[Json] = [dict(os.environ), module, settings, *deployments]
    secrets = []
    for place in places:
        for name, value in place.items():
            if isinstance(value, str) and name.lower().endswith(("api_base", "base_url")):
                secrets += secrets_in_url(value)
            elif _SECRET_NAME.search(name):
                values = value.values() if isinstance(value, dict) else [value]
                secrets += [value.strip() for value in values if isinstance(value, str)]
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
    for cause in causes:  # Prefer the server's own message, if a cause has kept it.
        if isinstance(cause, ProviderError):
            return cause
        if isinstance(body := getattr(cause, "body", None), dict) and body.get("message"):
            return provider_error(getattr(cause, "status_code", None), body, headers)
    message = str(getattr(inner, "message", None) or inner).partition("Traceback (most")[0]
    return provider_error(getattr(inner, "status_code", None), message, headers)
