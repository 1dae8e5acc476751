"""The LiteLLM transport."""

import asyncio
import contextlib
import importlib
import os
import warnings
from collections.abc import AsyncGenerator
from typing import Any

from cyclops.core._errors import ConfigurationError, ProviderError
from cyclops.core._llm.decoder import Decoder
from cyclops.core._llm.failures import incomplete_reply, provider_error, silent_server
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
_EARLY_END = "Stream ended before a finish_reason"
_NO_PROVIDER = "LLM Provider NOT provided"  # Followed by advice on LiteLLM's own functions.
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


async def stream(
    arguments: dict[str, Any], router: Any, timeout: float | None
) -> AsyncGenerator[list[Any], None]:
    """Yield Chat Completions chunks, as the direct transport does."""
    litellm = await load_litellm()
    # A router needs time to try its fallbacks, so there each attempt has the limit to itself.
    opening_limit = None if router else timeout
    defaults = {"timeout": timeout, "max_retries": 0, "num_retries": 0}
    response, tap = None, None
    try:
        async with asyncio.timeout(opening_limit):
            response = await (router or litellm).acompletion(**defaults | arguments)
        tap = _Tap(response)
        while True:
            async with asyncio.timeout(timeout):
                chunk = await anext(response, None)
            if chunk is None:
                break
            if not tap.is_plain_json:
                yield [chunk.model_dump(exclude={"usage"}, exclude_none=True, warnings=False)]
                tap.reported_usage = getattr(chunk, "usage", None) or tap.reported_usage
    except TimeoutError:
        raise silent_server(timeout) from None
    except Exception as error:
        if response is None and _NO_PROVIDER in str(error):
            raise ConfigurationError(
                f"The provider of {arguments.get('model')!r} is not known. Write the model as "
                "PROVIDER/NAME, such as openai/gpt-5.4-mini or ollama/qwen3."
            ) from None
        if not (tap and tap.saw_done and _EARLY_END in str(error)):
            raise translate(error, timeout) from None
    finally:
        if response is not None:
            with contextlib.suppress(Exception):
                await response.aclose()
    yield tap.closing_chunks()


class _Tap:
    """Reads along on an OpenAI-style response, for what LiteLLM drops or makes up.

    It drops refusals, a lone `[DONE]` and a reply that is plain JSON, and guesses missing usage.
    """

    def __init__(self, response: Any) -> None:
        self.reported_usage: Any = None
        self._decoder: Decoder | None = None
        self._missed: list[Any] = []
        self._saw_usage = False
        http: Any = getattr(getattr(response, "completion_stream", None), "response", None)
        if hasattr(http, "aiter_bytes") and http.url.path.endswith("/chat/completions"):
            self._read, http.aiter_bytes = http.aiter_bytes, self._read_along

    async def _read_along(self) -> AsyncGenerator[bytes, None]:
        decoder = self._decoder = Decoder()
        async for data in self._read():
            for chunk in filter(None, decoder.feed(data)):
                self._saw_usage |= bool(chunk.get("usage"))
                for choice in chunk.get("choices") or ():
                    if refusal := (choice.get("delta") or {}).get("refusal"):
                        self._missed.append({"choices": [{"delta": {"refusal": refusal}}]})
            yield data

    @property
    def saw_done(self) -> bool:
        return self._decoder is not None and self._decoder.done

    @property
    def is_plain_json(self) -> bool:
        return self._decoder is not None and not self._decoder.is_stream

    def closing_chunks(self) -> list[Any]:
        if self._decoder is not None and self.is_plain_json:
            return self._decoder.end()
        chunks = self._missed + ([None] if self.saw_done else [])
        if self.reported_usage and (self._saw_usage or self._decoder is None):
            chunks.append({"usage": self.reported_usage.model_dump(warnings=False)})
        return chunks


def translate(error: Exception, timeout: float | None) -> ProviderError:
    if _EARLY_END in str(error):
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
