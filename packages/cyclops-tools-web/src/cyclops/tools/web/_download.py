"""Telling what a response holds, and reading as much of it as its kind allows."""

import codecs
import re
from dataclasses import dataclass
from typing import Literal

import httpx

from cyclops.toolkit import ToolError
from cyclops.tools.web._body import Body

TEXT_BYTES = 1024 * 1024
PDF_BYTES = 20 * 1024 * 1024  # Unlike text, a PDF that is cut cannot be read at all.
_SNIFF_BYTES = 512
_BINARY_TYPE = re.compile(
    r"(image|audio|video|font)/(?!.*\+xml$)|application/(zip|gzip|x-tar|wasm|msword)$"
)
_BINARY_BYTE = re.compile(rb"[\x00-\x07\x0e-\x1a\x1c-\x1f]")
_HTML_START = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)[\s>]", re.IGNORECASE)

Kind = Literal["html", "text", "pdf"]


@dataclass(frozen=True)
class Download:
    url: str
    status: int
    content_type: str
    kind: Kind
    data: bytes
    limit: int
    cut: bool


async def download(response: httpx.Response, max_bytes: int | None) -> Download:
    body = Body(response)
    start, _ = await body.first(_SNIFF_BYTES)
    kind = _kind(response, start)
    limit = max_bytes or (PDF_BYTES if kind == "pdf" else TEXT_BYTES)
    data, cut = await body.first(limit)
    if cut and kind == "pdf":
        raise ToolError(
            f"This PDF is over the limit of {limit:,} bytes (max_response_bytes), and a part of a "
            "PDF cannot be read. Look for another version of it."
        )
    content_type = response.headers.get("content-type", "")[:200]
    return Download(str(response.url), response.status_code, content_type, kind, data, limit, cut)


def _kind(response: httpx.Response, start: bytes) -> Kind:
    declared = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    if not start:
        return "text"
    if start.lstrip().startswith(b"%PDF-"):
        return "pdf"
    is_utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or (
        response.charset_encoding or ""
    ).startswith("utf-16")
    # A stray control character does not make a page binary.
    looks_binary = not is_utf16 and len(_BINARY_BYTE.findall(start)) > max(1, len(start) // 100)
    if _BINARY_TYPE.match(declared) or looks_binary:
        raise ToolError(
            f"The response (status {response.status_code}) is binary data, of type "
            f"{declared[:100] or 'unknown'}. Only text, HTML and PDF can be read."
        )
    is_html = declared in ("text/html", "application/xhtml+xml")
    return "html" if is_html or (not declared and _HTML_START.match(start)) else "text"
