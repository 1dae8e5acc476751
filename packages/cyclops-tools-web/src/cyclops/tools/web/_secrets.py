"""Keeping configured credentials out of what a server sends back."""

import base64
import contextlib
import html
import json
import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote, quote_plus

from cyclops.toolkit import ToolError

_MARK = "[redacted]"
_SHORT = 8
_HARMLESS_NAME = re.compile(r"accept(-.*)?|content-type|user-agent|.*-version")
_CREDENTIAL_NAME = re.compile(r"auth|key|token|secret|pass|cookie|session|signature")


class Secrets:
    """The values of configured headers, in the spellings in which servers echo them."""

    def __init__(self, headers: Mapping[str, str]) -> None:
        values = {
            spelling
            for name, value in headers.items()
            for secret in _secrets_in(name, value)
            for spelling in _spellings(secret)
        }
        self._values = sorted(values, key=len, reverse=True)
        # A short value counts only as a word of its own, or it would be found all over.
        self._pattern = re.compile(
            "|".join(
                re.escape(value) if len(value) >= _SHORT else rf"\b{re.escape(value)}(?!\w)"
                for value in self._values
            )
        )

    def hide(self, text: str, *, cut: bool = False) -> str:
        """`cut` says that the text may end part of the way through a secret."""
        if not self._values:
            return text
        text = self._pattern.sub(_MARK, text)
        if cut:
            for value in self._values:
                for size in range(len(value) - 1, 3, -1):
                    if text.endswith(value[:size]):
                        return text[:-size] + _MARK
        return text

    @contextlib.contextmanager
    def hidden_from_errors(self) -> Iterator[None]:
        try:
            yield
        except ToolError as error:
            error.args = (self.hide(str(error)),)
            raise


def _secrets_in(name: str, value: str) -> list[str]:
    if _HARMLESS_NAME.fullmatch(name) or not value:
        return []
    if not _CREDENTIAL_NAME.search(name):
        return [value] if len(value) >= _SHORT else []
    scheme, _, token = value.partition(" ")
    parts = [token.strip()]
    if name == "cookie":
        cookies = [cookie.partition("=")[2].strip() for cookie in value.split(";")]
        parts = [cookie for cookie in cookies if len(cookie) >= _SHORT]
    elif scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            user, _, password = base64.b64decode(token).decode().partition(":")
            parts.append(password or user)
    return [value, *filter(None, parts)]


def _spellings(value: str) -> set[str]:
    in_json = json.dumps(value)[1:-1]
    in_urls = {quote(value), quote(value, safe=""), quote_plus(value)}
    return {value, in_json, in_json.replace("/", r"\/"), html.escape(value), *in_urls}
