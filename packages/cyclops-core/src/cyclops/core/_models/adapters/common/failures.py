"""Turning what a server says about a failure into one of our errors."""

import base64
import os
import re
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

from cyclops.core import (
    AuthenticationError,
    ConfigurationError,
    ContextOverflowError,
    ProviderError,
    RateLimitError,
    RefusalError,
)

CHECK_THE_KEY = "Check the API key."

_MAX_DETAIL_CHARS = 1000
_FILTER_CODES = ("content_filter", "invalid_prompt", "content_policy_violation")
# Azure throttles inside a stream, and AWS's SDKs go by the code whatever the status is.
_THROTTLING_CODES = ("too_many_requests", "no_capacity", "ThrottlingException")
_SECONDS_IN = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_DURATION = r"(\d+(?:\.\d+)?) ?(ms|h|m|s)(?:ec(?:ond)?s?|in(?:ute)?s?|ours?)?(?![a-z])"
_OVERFLOW = (
    r"context.(length|window|size|limit)|maximum (context|prompt length)|prompt is too long"
    r"|input is too long|input token count.*(exceeds|only supports)"
    r"|too many (input )?tokens"
    r"|number of tokens allowed|max(imum)? tokens allowed"
    r"|reduce the length of the (messages|prompt)|exceeded model token limit"
    r"|prompt (contains|exceeds).*(too large|max length)|longer than the maximum model length"
    r"|prompt token count.*exceeds|range of input length|`inputs` tokens \+ `max_new_tokens`"
)
_PASSING = "overloaded|server_error|api_error|timeout_error|unavailable"
# A 429 for one of these will not pass until somebody pays, or until tomorrow.
_SPENT_QUOTA = (
    r"insufficient_quota|billing_hard_limit|credit_balance_exhausted|(spend|usage)_limit_exceeded"
    r"|quotaid': '\w*perday"
)


def provider_error(
    status: int | None, body: Any, headers: Mapping[str, str] | None = None
) -> ProviderError:
    """`status` is `None` for an error that came inside a successful response."""
    body = body[0] if isinstance(body, list) and body else body
    request_id = body.get("request_id") if isinstance(body, dict) else None
    body = body.get("error") or body if isinstance(body, dict) else body
    fields: dict[str, Any] = body if isinstance(body, dict) else {}
    headers = headers or {}
    message = fields.get("message") or fields.get("Message") or fields.get("detail") or body
    said = [message, fields.get("failed_generation")]
    if isinstance(metadata := fields.get("metadata"), dict):  # OpenRouter has the real cause here.
        said.append(metadata.get("raw"))
    detail = _shortened(": ".join(str(part) for part in said if part))
    aws_code = headers.get("x-amzn-errortype", "").partition(":")[0]
    code = fields.get("code") or fields.get("type") or aws_code or None
    if status is None and str(code).isdecimal():
        status = int(str(code))
    clues = f"{fields.get('code')} {fields.get('type')} {detail}".lower()
    google_details = str(fields.get("details", "")).lower()

    kind, advice, remedy = ProviderError, "", None
    retryable = status in (408, 409) or (status or 0) >= 500
    retryable |= status is None and bool(re.search(_PASSING, clues))
    retryable |= code == "tool_use_failed"  # Groq checks calls itself. Another sample may pass.
    is_moderated = status == 403 and isinstance(metadata, dict) and "reasons" in metadata
    if code in _FILTER_CODES or is_moderated or (status == 403 and "requires moderation" in clues):
        kind, retryable = RefusalError, False
    elif (
        status in (401, 403)
        or code == "authentication_error"
        or "api_key_invalid" in google_details
    ):
        kind, advice = AuthenticationError, f" {CHECK_THE_KEY}"
    elif status == 429 or code in _THROTTLING_CODES or (status is None and "rate_limit" in clues):
        kind, retryable = RateLimitError, not re.search(_SPENT_QUOTA, clues + google_details)
    elif status == 413 or re.search(_OVERFLOW, clues):
        kind, retryable = ContextOverflowError, False
        advice = " Shorten the prompt, or start a new conversation."
    elif status == 404:
        remedy = "model_and_url", " Check the model's name and api_base."
    retryable = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), retryable)
    label = ", ".join(dict.fromkeys(str(part) for part in (status, code) if part))
    error = kind(
        f"The model call failed{f' ({label})' if label else ''}: {detail.rstrip('.')}.{advice}",
        status_code=status,
        code=None if code is None else str(code),
        param=fields.get("param") if isinstance(fields.get("param"), str) else None,
        retryable=retryable,
        retry_after=_retry_after(headers, f"{google_details} {clues}"),
    )
    if code == "tool_use_failed":
        vars(error)["failed_generation"] = fields.get("failed_generation")
    name_request(error, request_id)
    return error.with_remedy(*remedy) if remedy else error


def name_request(error: ProviderError, request_id: object) -> None:
    """Put the provider's id for the request into the message, since its support asks for that."""
    text = str(error)
    if (
        request_id
        and re.fullmatch(r"[\w.:=-]{1,100}", str(request_id))
        and str(request_id) not in text
    ):
        error.args = (text.replace(": ", f" [request id {request_id}]: ", 1),)


def window_exceeded() -> ContextOverflowError:
    return ContextOverflowError(
        "The reply ran into the end of the model's context window. Shorten the prompt, or start "
        "a new conversation.",
        code="model_context_window_exceeded",
    )


def missing_extra(needed_by: str, library: str, extra: str) -> ConfigurationError:
    return ConfigurationError(
        f"{needed_by} needs {library}. Install it with: pip install 'cyclops-core[{extra}]'"
    )


def silent_server(timeout: float | None) -> ProviderError:
    return ProviderError(
        f"The model call timed out: the server was silent for {timeout:g} s. "
        "Raise `timeout` for a slow model.",
        code="timeout",
        retryable=True,
    )


def incomplete_reply(cause: str = "the server closed the stream before its end") -> ProviderError:
    problem = f"The model's reply is incomplete: {cause}."
    return ProviderError(problem, code="incomplete", retryable=True)


def refusal(reason: str | None) -> RefusalError:
    reason = reason or "the provider's content filter ended the reply."
    return RefusalError(f"The model refused: {reason}", code="refusal")


def bad_ending(reason: object, detail: str = "", *, retryable: bool = False) -> ProviderError:
    """For any ending but an answer, a tool call, the token limit or a refusal."""
    explained = f": {_shortened(detail).rstrip('.')}" if detail else ""
    return ProviderError(
        f"The model's reply ended with {reason!r}, so it is not a whole answer{explained}.",
        code=str(reason),
        retryable=retryable,
    )


def _shortened(detail: str) -> str:
    """On one line, and cut at a space, so that no part of an echoed key is left."""
    detail = " ".join(detail.split())
    is_long = len(detail) > _MAX_DETAIL_CHARS
    return detail[:_MAX_DETAIL_CHARS].rpartition(" ")[0] + " ..." if is_long else detail


def _retry_after(headers: Mapping[str, str], body: str) -> float | None:
    if re.fullmatch(r"\d+(\.\d+)?", exact := headers.get("retry-after-ms", "").strip()):
        return float(exact) / 1000
    if in_body := re.search(r"retrydelay\W+(\d+(?:\.\d+)?)s", body):  # Gemini sends no header.
        return float(in_body[1])
    value = headers.get("retry-after")
    if not value:  # An error inside a stream has no headers of its own.
        said = re.search(rf"(?:try again|retry) (?:in|after) ((?:{_DURATION} ?)+)", body)
        parts = re.findall(_DURATION, said[1]) if said else ()
        return sum(float(number) * _SECONDS_IN[unit] for number, unit in parts) if parts else None
    if re.fullmatch(r"\d+(\.\d+)?", value.strip()):
        return float(value)
    from email.utils import mktime_tz, parsedate_tz

    date = parsedate_tz(value)
    return None if date is None else max(0.0, mktime_tz(date) - time.time())


def secrets_in_url(url: str | None) -> list[str]:
    """Its password, also as the header that carries it, and the values of its query."""
    try:
        parts = urlsplit(url or "")
    except ValueError:
        return []
    pairs = (pair.partition("=") for pair in parts.query.split("&"))
    secrets = [value for name, _, value in pairs if value and "version" not in name]
    secrets += [unquote(value) for value in secrets]
    if parts.username is not None:
        user, password = unquote(parts.username), unquote(parts.password or "")
        secrets += [password or user, base64.b64encode(f"{user}:{password}".encode()).decode()]
    return secrets


def keys_in_env() -> list[str]:
    """LiteLLM reads keys itself, so any of these may be the one that a server echoes."""
    return [value.strip() for name, value in os.environ.items() if name.endswith("_KEY")]
