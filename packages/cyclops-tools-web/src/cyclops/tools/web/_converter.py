"""HTML and PDF as text, through the toolkit's converter, within the web tools' limits."""

import base64
import functools
from importlib.util import find_spec
from typing import Any, Literal

from cyclops.toolkit import ToolError
from cyclops.toolkit._addons import Converter

Mode = Literal["markdown", "text"]

_MIB = 1024 * 1024
_MEMORY_BYTES, _MAX_REPLY_BYTES = 768 * _MIB, 64 * _MIB
_USUAL_HTML_BYTES, _USUAL_PDF_BYTES = 5 * _MIB, 20 * _MIB
_MAX_SECONDS = 3600  # The tool's timeout comes first, and kills the worker.


async def convert_html(html: str, mode: Mode, base_url: str | None) -> str:
    reply = await _call(len(html) / _USUAL_HTML_BYTES, "html_text", "convert", html, mode, base_url)
    return str(reply["text"])


async def convert_page(html: str, mode: Mode, url: str, whole_page: bool) -> dict[str, Any]:
    size = len(html) / _USUAL_HTML_BYTES
    return await _call(size, "page_text", "read", html, mode, url, whole_page)


async def pdf_text(data: bytes, max_chars: int) -> tuple[str, bool]:
    """The text of its pages, and whether that was cut at `max_chars`."""
    if find_spec("pypdfium2") is None:
        raise ToolError(
            "The response is a PDF (application/pdf). To read PDFs, the operator must install "
            "cyclops-tools-web[pdf]."
        )
    encoded = base64.b64encode(data).decode()
    reply = await _call(len(data) / _USUAL_PDF_BYTES, "pdf_text", "read", encoded, max_chars)
    return reply["text"][:max_chars], len(reply["text"]) > max_chars


async def _call(size: float, module: str, function: str, *arguments: object) -> dict[str, Any]:
    """Call the converter. `size` scales its caps, and is over 1 only if a limit was raised."""
    scale = 1
    while scale < size:
        scale *= 2
    converter = _converter(scale)
    reply: dict[str, Any] = await converter.call(module, function, *arguments, seconds=_MAX_SECONDS)
    return reply


@functools.cache
def _converter(scale: int) -> Converter:
    return Converter(scale * _MEMORY_BYTES, scale * _MAX_REPLY_BYTES)
