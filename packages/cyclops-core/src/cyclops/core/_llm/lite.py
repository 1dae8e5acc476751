"""The LiteLLM transport."""

import asyncio
import contextlib
import importlib
import os
from collections.abc import AsyncGenerator
from typing import Any

from cyclops.core._errors import AuthenticationError, ProviderError
from cyclops.core._llm.failures import provider_error, silent_server
from cyclops.toolkit._threads import run_in_thread

# Without these, importing LiteLLM downloads several files and loads any `.env` above it.
_QUIET_IMPORT = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "LITELLM_MODE": "PRODUCTION",
}
_litellm: Any = None


async def load_litellm() -> Any:
    """Import LiteLLM on first use, on a thread: it takes seconds."""
    global _litellm
    if _litellm is None:
        for name, value in _QUIET_IMPORT.items():
            os.environ.setdefault(name, value)
        module: Any = await run_in_thread(lambda: importlib.import_module("litellm"))
        module.suppress_debug_info = True  # Or it prints banners to stdout.
        _litellm = module
    return _litellm


async def stream(
    arguments: dict[str, Any], router: Any, timeout: float | None
) -> AsyncGenerator[list[Any], None]:
    """Yield Chat Completions chunks, as the direct transport does."""
    litellm = await load_litellm()
    # A router needs time to try its fallbacks, so there each attempt has the limit to itself.
    opening_limit = None if router else timeout
    defaults = {"timeout": timeout, "max_retries": 0, "num_retries": 0}
    response = None
    try:
        async with asyncio.timeout(opening_limit):
            response = await (router or litellm).acompletion(**defaults | arguments)
        while True:
            async with asyncio.timeout(timeout):
                chunk = await anext(response, None)
            if chunk is None:
                return
            yield [chunk.model_dump(exclude_none=True, warnings=False)]
    except TimeoutError:
        raise silent_server(timeout) from None
    except Exception as error:
        raise translate(error, timeout) from None
    finally:
        if response is not None:
            with contextlib.suppress(Exception):
                await response.aclose()


def translate(error: Exception, timeout: float | None) -> ProviderError:
    error = getattr(error, "original_exception", None) or error
    kind = type(error).__name__
    message = str(getattr(error, "message", None) or error).partition("Traceback (most")[0]
    if kind == "Timeout" and timeout:
        return silent_server(timeout)
    headers = getattr(error, "litellm_response_headers", None) or getattr(
        getattr(error, "response", None), "headers", None
    )
    body = {
        "message": message,
        "code": getattr(error, "code", None),
        "param": getattr(error, "param", None),
    }
    translated = provider_error(getattr(error, "status_code", None), body, headers)
    if kind == "AuthenticationError" and not isinstance(translated, AuthenticationError):
        return AuthenticationError(str(translated))
    return translated
