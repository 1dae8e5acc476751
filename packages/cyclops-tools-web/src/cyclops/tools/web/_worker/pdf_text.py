"""The text of a PDF."""

import base64
import io

import pypdf


def read(encoded: str, max_chars: int) -> dict[str, str]:
    """The text of its pages, up to the one that passes `max_chars`."""
    pages: list[str] = []
    size = 0
    try:
        for page in pypdf.PdfReader(io.BytesIO(base64.b64decode(encoded))).pages:
            if size > max_chars:
                break
            text = page.extract_text().strip()
            pages.append(text or f"[Page {len(pages) + 1} has no text. It may be a scan.]")
            size += len(text)
    except pypdf.errors.FileNotDecryptedError:
        return {"refusal": "This PDF needs a password, so it cannot be read."}
    except MemoryError:
        raise
    except Exception as error:  # On a damaged file, pypdf raises nearly any type.
        return {"refusal": f"This PDF cannot be read: {error}"}
    if not size:
        return {"refusal": "This PDF holds no text. It may be a scan."}
    return {"text": "\n\n".join(pages)[: max_chars + 1]}
