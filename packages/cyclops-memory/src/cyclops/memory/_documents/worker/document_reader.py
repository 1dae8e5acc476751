"""A file as its title and passages. Every format but PDF and plain text is read as Markdown."""

import base64
import io
import json
import re
import zipfile
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

MAX_PAGES = 20_000
MAX_TEXT_CHARS = 64_000_000
MAX_DOCX_XML_BYTES = 64 * 2**20

_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"  # Word keeps an encrypted file in its old container.
_DOCX_STYLES = "p[style-name='Title'] => h1:fresh"
_ATTACHMENT = re.compile(r"(^|/)(media|embeddings|fonts)/")
_OUTSIDE_LINK = re.compile(r"\s*(https?|mailto):", re.IGNORECASE)
_PERMALINK_SIGNS = ("¶", "§", "#")

Reply = dict[str, Any]


def read(kind: str, path: str | None, encoded: str | None) -> Reply:
    """Return the `title` and the `passages`, as [page, headings, text], or else a `refusal`.

    A blank text or Markdown file has no passages.
    """
    try:
        data = Path(path).read_bytes() if path else base64.b64decode(encoded or "")
    except OSError as error:
        return {"refusal": f"It cannot be read: {error.strerror}."}
    # In the other formats, a lack of text may mean images, scripts or a download that was cut off.
    may_be_blank = kind in ("markdown", "text")
    if not (data or may_be_blank):
        return {"refusal": "It is empty."}
    if data.startswith(b"%PDF-"):  # A download often has the wrong ending.
        kind = "pdf"
    readers = {"pdf": _pdf, "docx": _docx, "html": _html, "markdown": _text, "text": _text}
    reply = readers[kind](data)
    if "refusal" in reply:
        return reply
    splitter = import_module("document_splitter")
    if len(reply.get("text", "")) > MAX_TEXT_CHARS:
        return _too_much_text()
    if kind == "text":
        reply["sections"] = [(None, [], reply.pop("text"))]
    elif kind != "pdf":
        title, reply["sections"] = splitter.markdown_sections(reply.pop("text"))
        reply["title"] = reply.get("title") or title
    reply["passages"] = splitter.split(reply.pop("sections"), kind not in ("pdf", "text"))
    return reply if reply["passages"] or may_be_blank else {"refusal": "It holds no text."}


def _text(data: bytes) -> Reply:
    try:
        text = data.decode(json.detect_encoding(data))  # UTF-8, or whatever its BOM says.
    except UnicodeDecodeError:
        return {"refusal": "It is not UTF-8 text. Save it as UTF-8."}
    if "\0" in text:
        return {"refusal": "It holds binary data, not text."}
    return {"text": text.replace("\r\n", "\n").replace("\r", "\n")}


def _html(data: bytes) -> Reply:
    from w3lib.encoding import html_to_unicode

    html = html_to_unicode(None, data)[1]
    if "\0" in html or html.count("\ufffd") > data.count("\ufffd".encode()):
        return {"refusal": "It is not text in the charset that it declares. Save it as UTF-8."}
    return _markdown_of(html)


def _markdown_of(html: str, prepare: Callable[[Any], None] = lambda page: None) -> Reply:
    page_text, title = import_module("page_text"), ""

    def content_of(page: Any) -> list[Any]:
        nonlocal title
        title = page.findtext("head/title") or ""
        prepare(page)
        region: list[Any] = page_text.without_navigation(page)
        _drop_local_links(page)
        return region

    reply: Reply = page_text.convert_region(html, "markdown", "", content_of)
    return reply | {"title": title}


def _drop_local_links(page: Any) -> None:
    """Turn local links and images into their text, since a passage's reader cannot follow them."""
    for link in list(page.iter("a")):
        if not _OUTSIDE_LINK.match(link.get("href", "")):
            link.tag = "span"
            if not len(link) and (link.text or "").strip() in _PERMALINK_SIGNS:
                link.text = None
    for image in page.iter("img"):
        image.tag, image.text = "span", re.sub(r"[\x00-\x1f\ufffe\uffff]", "", image.get("alt", ""))


def _docx(data: bytes) -> Reply:
    import mammoth  # type: ignore[import-untyped]

    if data.startswith(_OLE_SIGNATURE):
        return {"refusal": "It needs a password, or is an old .doc. Save it as a plain .docx."}
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        parts = [entry for entry in archive.infolist() if not _ATTACHMENT.search(entry.filename)]
        if sum(part.file_size for part in parts) > MAX_DOCX_XML_BYTES:
            return {"refusal": f"It unpacks to over {MAX_DOCX_XML_BYTES // 2**20} MiB of XML."}
        html = mammoth.convert_to_html(
            _archive_with_only(parts, archive),
            style_map=_DOCX_STYLES,
            include_embedded_style_map=False,
            convert_image=mammoth.images.img_element(lambda image: {}),
        ).value
    except MemoryError:
        raise
    except Exception:  # On a damaged file, these libraries raise nearly any type.
        return {"refusal": "It is damaged, or is not a Word document."}
    return _markdown_of(html, _inline_notes)


def _inline_notes(page: Any) -> None:
    """Move footnotes into the text, because the [1] that mammoth leaves reads like a citation."""
    notes = {f"#{item.get('id')}": item for item in page.iter("li") if item.get("id")}
    for link in page.xpath("//sup/a[@href]"):
        if (note := notes.get(link.get("href"))) is not None:
            link.getparent().tag = "span"
            link.text = f" ({' '.join(note.text_content().removesuffix('↑').split())})"
    for note in notes.values():
        note.drop_tree()


def _archive_with_only(parts: list[zipfile.ZipInfo], archive: zipfile.ZipFile) -> io.BytesIO:
    """Copy only the measured parts, so that XML named as an image cannot get past the limit."""
    copy = io.BytesIO()
    with zipfile.ZipFile(copy, "w") as output:
        for part in parts:
            with archive.open(part) as source:
                output.writestr(part.filename, source.read(part.file_size))
    return copy


def _pdf(data: bytes) -> Reply:
    pdf_text, splitter = import_module("pdf_text"), import_module("document_splitter")

    def read_pages(pdf: Any) -> Reply:
        if len(pdf) > MAX_PAGES:
            return {"refusal": f"It has {len(pdf):,} pages, and the limit is {MAX_PAGES:,}."}
        pages, size = [], 0
        for text in pdf_text.page_texts(pdf):
            pages.append(text)
            if (size := size + len(text)) > MAX_TEXT_CHARS:
                return _too_much_text()
        if not size:
            return {"refusal": pdf_text.NO_TEXT}
        return {
            "title": _decoded(lambda: pdf.get_metadata_value("Title")),
            "pages": len(pages),
            "scanned": [n + 1 for n, text in enumerate(pages) if not text and _has_image(pdf[n])],
            "sections": splitter.page_sections(pages, _bookmarks(pdf)),
        }

    reply: Reply = pdf_text.with_pdf(data, read_pages)
    return reply


def _bookmarks(pdf: Any) -> list[tuple[int, int, str]]:
    """The page index, level and title of each bookmark."""
    found = []
    for bookmark in pdf.get_toc():
        destination = bookmark.get_dest()
        index = destination.get_index() if destination else None
        if index is not None and (title := _decoded(bookmark.get_title)):
            found.append((index, bookmark.level, title))
    return found


def _decoded(get_text: Any) -> str:
    """Read a title. One that is not valid UTF-16 is left out, rather than failing the file."""
    try:
        return str(get_text()).replace("\0", "").strip()
    except UnicodeDecodeError:
        return ""


def _has_image(page: Any) -> bool:
    from pypdfium2.raw import FPDF_PAGEOBJ_IMAGE  # type: ignore[import-untyped]

    return any(True for _ in page.get_objects([FPDF_PAGEOBJ_IMAGE]))


def _too_much_text() -> Reply:
    return {"refusal": f"It has over {MAX_TEXT_CHARS:,} characters of text. Add it in parts."}
