"""A download as text, handed to the model a part at a time."""

import json
from dataclasses import dataclass
from typing import Any

from cyclops.toolkit import ToolDefinitionError, ToolError, run_in_thread
from cyclops.toolkit._addons import MAX_RESULT_CHARS, clean_text, require_positive
from cyclops.tools.web._converter import Mode, convert_page, pdf_text
from cyclops.tools.web._download import Download
from cyclops.tools.web._secrets import Secrets

PAGE_CHARS = 50_000
_LOST_CHARACTERS = "Some bytes are not valid in the text's charset. \ufffd stands for them."


@dataclass(frozen=True)
class Document:
    url: str
    status: int
    content_type: str
    text: str
    cut_at: int | None
    notes: list[str]

    def whole(self, offset: int) -> dict[str, Any]:
        """The whole text, for a script. Raises if it was cut, as a script would not notice."""
        if self.cut_at is not None:
            raise ToolError(
                f"The request was done, with status {self.status}, but its reply is over "
                f"{self.cut_at:,} bytes, so a script cannot have all of it. Ask for less, or ask "
                "the user to raise max_response_bytes."
            )
        return self.part(offset, None)

    def part(self, offset: int, max_chars: int | None) -> dict[str, Any]:
        """The tool's result for the text from `offset` on."""
        total = len(self.text)
        if offset and offset >= total:
            raise ToolError(f"offset {offset} is past the end: there are {total} characters.")
        size = max_chars or total
        while True:
            result = self._result(offset, min(offset + size, total))
            # The toolkit cuts a result by its size as JSON, so shrink the part until it fits.
            if max_chars is None or size < 1000:
                return result
            if len(json.dumps(result, ensure_ascii=False)) <= MAX_RESULT_CHARS:
                return result
            size = min(size, MAX_RESULT_CHARS) * 3 // 4

    def _result(self, start: int, end: int) -> dict[str, Any]:
        result: dict[str, Any] = {
            "url": self.url,
            "status": self.status,
            "content_type": self.content_type,
            "body": self.text[start:end],
            "truncated": end < len(self.text) or self.cut_at is not None,
        }
        notes = self.notes
        if end < len(self.text):
            result |= {"next_offset": end, "total_chars": len(self.text)}
        elif self.cut_at is not None:
            notes = [
                *notes,
                f"The rest is past the limit of {self.cut_at:,} bytes and is not read.",
            ]
        return result | ({"note": " ".join(notes)} if notes else {})


async def to_document(
    download: Download, secrets: Secrets, extract: Mode | None = None, whole_page: bool = False
) -> Document:
    cut, notes = download.cut, []
    if download.kind == "pdf":
        text, cut = await pdf_text(download.data, download.limit)
    else:
        text, is_damaged = await run_in_thread(lambda: _decoded(download))
        notes += [_LOST_CHARACTERS] * is_damaged
    if extract and download.kind == "html":
        # Close any script that the size limit cut through, or its code would be read as text.
        html = text + "</script></style>" * cut
        page = await convert_page(html, extract, download.url, whole_page)
        text = page["text"]
        if page.get("refresh"):
            notes.append(f"The page redirects to {page['refresh']}. Fetch that to read it.")
        elif not text and page.get("frames"):
            notes.append(f"The page only shows others in frames: {', '.join(page['frames'])}")
        elif not text and not cut:
            notes.append("The page has no text. It may need JavaScript, which is not run.")
    return Document(
        secrets.hide(download.url),
        download.status,
        secrets.hide(download.content_type),
        await run_in_thread(lambda: secrets.hide(clean_text(text), cut=cut)),
        download.limit if cut else None,
        [secrets.hide(note) for note in notes],
    )


def require_counts(**limits: int | None) -> None:
    """Refuse limits that are set to anything but a whole number above zero."""
    for name, value in limits.items():
        if value is not None:
            require_positive(**{name: value})
            if not isinstance(value, int):
                raise ToolDefinitionError(f"{name} must be a whole number, not {value!r}.")


def _decoded(download: Download) -> tuple[str, bool]:
    """The text, and whether characters were lost in reading it."""
    from w3lib.encoding import html_to_unicode

    declared = download.content_type
    if "json" in declared and "charset" not in declared.lower():
        declared += "; charset=utf-8"  # A <meta> tag inside a JSON string declares nothing.
    text = html_to_unicode(declared, download.data)[1]
    # The size limit may have split the last character.
    replaced = text.count("\ufffd", 0, len(text) - download.cut)
    return text, replaced > download.data.count("\ufffd".encode())
