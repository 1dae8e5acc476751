"""Keeping configured credentials out of what a server sends back."""

import base64
import contextlib
import logging
import re
from collections.abc import Iterator, Mapping
from contextvars import ContextVar

from cyclops.toolkit import ToolError, redact

_MARK = "[redacted]"
_SHORT_SECRET_CHARS = 8  # A shorter value also occurs in ordinary text, inside other words.
_HARMLESS_NAME = re.compile(r"accept(-.*)?|content-type|user-agent|.*-version")
_CREDENTIAL_NAME = re.compile(r"auth|key|token|secret|pass|cookie|session|signature")


class Secrets:
    """The values of configured headers, in the spellings in which servers echo them."""

    def __init__(self, headers: Mapping[str, str]) -> None:
        values = {secret for name, value in headers.items() for secret in _secrets_in(name, value)}
        self._marks = dict.fromkeys(values, _MARK)

    def hide(self, text: str, *, cut: bool = False) -> str:
        """`cut` says that the text may end part of the way through a secret."""
        return redact(text, self._marks, cut=cut, whole_word_below=_SHORT_SECRET_CHARS)

    @contextlib.contextmanager
    def hidden_from_errors_and_logs(self) -> Iterator[None]:
        previous = _current_secrets.set(self)
        try:
            yield
        except ToolError as error:
            error.args = (self.hide(str(error)),)
            raise
        finally:
            _current_secrets.reset(previous)


_current_secrets: ContextVar[Secrets] = ContextVar("secrets")


def _hide_in_record(record: logging.LogRecord) -> bool:
    if secrets := _current_secrets.get(None):
        record.msg, record.args = secrets.hide(record.getMessage()), ()
    return True


# At debug level httpcore logs response headers, where a server may echo a cookie or key.
logging.getLogger("httpcore.http11").addFilter(_hide_in_record)


def _secrets_in(name: str, value: str) -> list[str]:
    if _HARMLESS_NAME.fullmatch(name) or not value:
        return []
    if not _CREDENTIAL_NAME.search(name):
        return [value] if len(value) >= _SHORT_SECRET_CHARS else []
    scheme, _, token = value.partition(" ")
    parts = [token.strip()]
    if name == "cookie":
        cookies = [cookie.partition("=")[2].strip() for cookie in value.split(";")]
        parts = [cookie for cookie in cookies if len(cookie) >= _SHORT_SECRET_CHARS]
    elif scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            user, _, password = base64.b64decode(token).decode().partition(":")
            parts.append(password or user)
    return [value, *filter(None, parts)]
