"""Turning what a server says about a failure into one of our errors."""

import os
import re
import time
from collections.abc import Mapping
from typing import Any

from cyclops.core._data.errors import (
    AuthenticationError,
    ContextOverflowError,
    ProviderError,
    RateLimitError,
)

_MAX_DETAIL_CHARS = 1000
_OVERFLOW = (
    r"context.(length|window|size|limit)|maximum (context|prompt length)|prompt is too long"
    r"|input is too long|input token count.*exceeds|too many (input )?tokens"
)


def provider_error(
    status: int | None, body: Any, headers: Mapping[str, str] | None = None
) -> ProviderError:
    """`status` is `None` for an error that came inside a successful response."""
    body = body[0] if isinstance(body, list) and body else body
    body = body.get("error") or body if isinstance(body, dict) else body
    fields: dict[str, Any] = body if isinstance(body, dict) else {}
    detail = " ".join(str(fields.get("message") or fields.get("detail") or body).split())
    if len(detail) > _MAX_DETAIL_CHARS:  # At a space, so that no part of an echoed key is left.
        detail = detail[:_MAX_DETAIL_CHARS].rpartition(" ")[0] + " ..."
    code = fields.get("code") or fields.get("type")
    if status is None and str(code).isdecimal():
        status = int(str(code))
    clues = f"{fields.get('code')} {fields.get('type')} {detail}".lower()

    kind, advice, remedy = ProviderError, "", None
    retryable = status in (408, 409) or (status or 0) >= 500
    retryable |= status is None and bool(re.search("overloaded|server_error|unavailable", clues))
    if status in (401, 403):
        kind, advice = AuthenticationError, " Check the API key."
    elif status == 429 or (status is None and "rate_limit" in clues):
        kind, retryable = RateLimitError, "insufficient_quota" not in clues
    elif status == 413 or re.search(_OVERFLOW, clues):
        kind, retryable = ContextOverflowError, False
        remedy = "compaction", " Shorten the conversation, or set compaction=True."
    elif status == 404:
        remedy = "model_and_url", " Check the model's name and api_base."
    label = ", ".join(dict.fromkeys(str(part) for part in (status, code) if part))
    error = kind(
        f"The model call failed{f' ({label})' if label else ''}: {detail.rstrip('.')}.{advice}",
        status_code=status,
        code=None if code is None else str(code),
        param=fields.get("param") if isinstance(fields.get("param"), str) else None,
        retryable=retryable,
        retry_after=_retry_after(headers or {}),
    )
    return error._with_remedy(*remedy) if remedy else error


def silent_server(timeout: float | None) -> ProviderError:
    return ProviderError(
        f"The model call timed out: the server was silent for {timeout:g} s. "
        "Raise `timeout` for a slow model.",
        code="timeout",
        retryable=True,
    )


def incomplete_reply() -> ProviderError:
    return ProviderError(
        "The model's reply is incomplete: the server closed the stream before its end.",
        code="incomplete",
        retryable=True,
    )


def without_secrets(error: ProviderError, *secrets: str | None) -> ProviderError:
    from cyclops.toolkit._redaction import redact  # Here, so that importing core stays quick.

    # Values under six characters are placeholders, and would match ordinary words.
    marks = {secret: "[key]" for secret in secrets if secret and len(secret) >= 6}
    message = redact(str(error), marks)
    error.args = (re.sub(r"//[^/\s@]+@", "//", message),)
    error.__context__ = error.__cause__ = None
    return error


def _retry_after(headers: Mapping[str, str]) -> float | None:
    value = headers.get("retry-after")
    if not value:
        return None
    if re.fullmatch(r"\d+(\.\d+)?", value.strip()):
        return float(value)
    from email.utils import mktime_tz, parsedate_tz

    date = parsedate_tz(value)
    return None if date is None else max(0.0, mktime_tz(date) - time.time())


def keys_in_env() -> list[str]:
    """LiteLLM reads keys itself, so any of these may be the one that a server echoes."""
    return [value.strip() for name, value in os.environ.items() if name.endswith("_KEY")]
