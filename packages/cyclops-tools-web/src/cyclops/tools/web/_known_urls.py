"""The URLs that `web_fetch` may visit unasked, because the model did not compose them.

They are noted in a result's details, so that they belong to the conversation and outlast a resume.
Only digests are kept, or a hook that redacts a result would leave its URLs in the session.
"""

import contextlib
import hashlib
import html
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import urljoin

from cyclops.toolkit import ToolContext

_KEY = "known_urls"
_BARE_URL = re.compile(r"https?://[^\s<>\"'`\]]+")
_HREF = re.compile(r"""\bhref=["']([^"'<>]+)""", re.IGNORECASE)


def note_urls(urls: Iterable[str], context: ToolContext) -> None:
    context._details[_KEY] = sorted({_digest(url) for url in urls})


def is_known(url: str, context: Any) -> bool:
    """Whether this run, or one above it, has noted the URL. `context` is the `RunContext`."""
    digest = _digest(url)
    for details in context.result_details:
        noted = details.get(_KEY) if isinstance(details, dict) else None
        if isinstance(noted, list) and digest in noted:
            return True
    return context.parent is not None and is_known(url, context.parent)


def links_on_page(text: str, base_url: str) -> Iterator[str]:
    """The links in plain text, Markdown or HTML."""
    for url in _BARE_URL.findall(text):
        # A bracket or a full stop may end the link, or the Markdown or the sentence around it.
        trimmed = url.rstrip(".,;:!?*")
        yield from (url, trimmed, trimmed.removesuffix(")"), url.partition(")")[0])
    for target in _HREF.findall(text):
        with contextlib.suppress(ValueError):
            yield urljoin(base_url, html.unescape(target))


def _digest(url: str) -> str:
    # A fragment is never sent, and a last slash says next to nothing.
    bare = url.strip().partition("#")[0].removesuffix("/")
    return hashlib.sha256(bare.encode(errors="replace")).hexdigest()[:24]
