"""Converting HTML and PDF in worker processes: a small input can need gigabytes, or minutes."""

import base64
import functools
import json
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from cyclops.toolkit import ToolError
from cyclops.toolkit._addons import OutOfMemory, ReplyTooLarge, WorkerDied, WorkerPool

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
    if find_spec("pypdf") is None:
        raise ToolError(
            "The response is a PDF (application/pdf). To read PDFs, the operator must install "
            "cyclops-tools-web[pdf]."
        )
    encoded = base64.b64encode(data).decode()
    reply = await _call(len(data) / _USUAL_PDF_BYTES, "pdf_text", "read", encoded, max_chars)
    return reply["text"][:max_chars], len(reply["text"]) > max_chars


async def _call(size: float, module: str, function: str, *arguments: object) -> dict[str, Any]:
    """`size` is over 1 only where the operator has raised a limit, and the caps then grow too."""
    scale = 1
    while scale < size:
        scale *= 2
    try:
        reply: dict[str, Any] = await _pool(scale).call([module, function, arguments], _MAX_SECONDS)
    except (OutOfMemory, ReplyTooLarge, WorkerDied):  # Native code aborts when memory runs out.
        raise ToolError(
            f"This document cannot be converted within {scale * _MEMORY_BYTES // _MIB:,} MiB of "
            "memory. It may be nested very deeply, or hold a very large table."
        ) from None
    if "refusal" in reply:
        raise ToolError(reply["refusal"])
    return reply


@functools.cache
def _pool(scale: int) -> WorkerPool:
    # Only absolute entries: the current folder may hold files that a model wrote.
    search_path = [str(entry) for entry in sys.path if Path(entry).is_absolute()]
    return WorkerPool(
        Path(__file__).with_name("_worker") / "main.py",
        [json.dumps(search_path)],
        memory_bytes=scale * _MEMORY_BYTES,
        max_reply_bytes=scale * _MAX_REPLY_BYTES,
    )
