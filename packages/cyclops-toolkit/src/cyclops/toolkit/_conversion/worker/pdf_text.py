"""The text of a PDF."""

import base64
import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import pypdfium2  # type: ignore[import-untyped]

NO_TEXT = "This PDF holds no text. It may be a scan."
# PDFium joins a word that is hyphenated at the end of a line, and leaves one of these in it.
_HYPHENATION_MARK = re.compile("[\x02\ufffe]")
_ENCRYPTED = (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY)


def read(encoded: str, max_chars: int) -> dict[str, Any]:
    """The text of its pages, up to the one that passes `max_chars`."""

    def joined(pdf: Any) -> dict[str, Any]:
        pages: list[str] = []
        size = 0
        for text in page_texts(pdf):
            pages.append(text or f"[Page {len(pages) + 1} has no text. It may be a scan.]")
            if (size := size + len(text)) > max_chars:
                break
        return {"text": "\n\n".join(pages)[: max_chars + 1]} if size else {"refusal": NO_TEXT}

    return with_pdf(base64.b64decode(encoded), joined)


def with_pdf(data: bytes, use: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
    """Open the PDF and return `use(pdf)`, or a refusal if it cannot be read."""
    try:
        with contextlib.closing(pypdfium2.PdfDocument(data)) as pdf:
            return use(pdf)
    except pypdfium2.PdfiumError as error:
        if error.err_code in _ENCRYPTED:
            return {"refusal": "This PDF needs a password, so it cannot be read."}
        return {"refusal": "This PDF is damaged, so it cannot be read."}


def page_texts(pdf: Any) -> Iterator[str]:
    for page in pdf:
        with contextlib.closing(page):
            text = page.get_textpage().get_text_range()
        yield _HYPHENATION_MARK.sub("", text).replace("\r\n", "\n").strip()
