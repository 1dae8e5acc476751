"""The text of a PDF."""

import io
import logging

from cyclops.toolkit import CancellationToken, ToolError

# Without a handler, Python would print pypdf's remarks on every untidy file.
logging.getLogger("pypdf").addHandler(logging.NullHandler())


def pdf_text(data: bytes, max_chars: int, cancellation: CancellationToken) -> tuple[str, bool]:
    """The text of its pages, and whether that was cut at `max_chars`."""
    try:
        import pypdf
    except ImportError:
        raise ToolError(
            "The response is a PDF (application/pdf). To read PDFs, the operator must install "
            "cyclops-tools-web[pdf]."
        ) from None
    pages: list[str] = []
    size = 0
    try:
        for page in pypdf.PdfReader(io.BytesIO(data)).pages:
            if size > max_chars or cancellation.is_cancelled:
                break
            pages.append(page.extract_text().strip())
            size += len(pages[-1])
    except pypdf.errors.FileNotDecryptedError:
        raise ToolError("This PDF needs a password, so it cannot be read.") from None
    except Exception as error:  # On a damaged file, pypdf raises nearly any type.
        raise ToolError(f"This PDF cannot be read: {error}") from None
    if not size:
        raise ToolError("This PDF holds no text. It may be a scan.")
    text = "\n\n".join(pages)
    return text[:max_chars], len(text) > max_chars
