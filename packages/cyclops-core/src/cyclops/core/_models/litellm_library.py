"""Importing LiteLLM, and reading its errors and settings."""

import importlib
import os
import sys
import warnings
from typing import Any

from cyclops.core._data.errors import ProviderError
from cyclops.core._models.failures import incomplete_reply, provider_error, silent_server
from cyclops.toolkit._runtime.threads import run_in_thread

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
_litellm: Any = None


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
        _litellm = module
    return _litellm


def litellm_has_callbacks() -> bool:
    litellm = sys.modules.get("litellm")
    # LiteLLM adds callbacks of its own, for routers and caches: those are not the program's.
    return litellm is not None and any(
        isinstance(callback, str)
        or "litellm.integrations." in _module_of(callback)
        or not _module_of(callback).startswith("litellm")
        for name in ("callbacks", "success_callback", "failure_callback", "input_callback")
        for callback in getattr(litellm, name, None) or ()
    )


def _module_of(callback: object) -> str:
    return getattr(callback, "__module__", None) or ""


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
