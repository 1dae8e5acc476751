"""Files as programs save them, and files that cannot be read.

LibreOffice 7.4 saved one document as each of files/handbook.*. It has two pages, a footnote, a
table, a text box (which the HTML lacks), and a tracked change that deletes the word "twenty".
"""

import io
import zipfile
from pathlib import Path

import pypdf
import pytest

from cyclops.memory import DocumentError, open_store
from cyclops.toolkit import FileContent

FILES = Path(__file__).with_name("files")
PDF, DOCX = ((FILES / f"handbook.{ending}").read_bytes() for ending in ("pdf", "docx"))
MARKDOWN = "# Guide\n\n## Café *hours*\n\nIt opens\nat nine.\n\n```\n# no heading\n```\n"


@pytest.fixture
def documents():
    with open_store("sqlite:///:memory:") as store:
        yield store.documents()


@pytest.fixture
def add(documents, tmp_path):
    async def write_and_add(name, data):
        (tmp_path / name).write_bytes(data)
        await documents.add(tmp_path / name)

    return write_and_add


def changed_pdf(change):
    writer, output = pypdf.PdfWriter(io.BytesIO(PDF)), io.BytesIO()
    change(writer)
    writer.write(output)
    return output.getvalue()


def blank_pdf(pages):
    import pypdfium2

    pdf, output = pypdfium2.PdfDocument.new(), io.BytesIO()
    for _ in range(pages):
        pdf.new_page(10, 10).close()
    pdf.save(output)
    return output.getvalue()


def zip_bomb(part="word/document.xml"):
    """The handbook, with its text in that part and followed by 65 MiB of spaces."""
    output, original = io.BytesIO(), zipfile.ZipFile(io.BytesIO(DOCX))
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(part, original.read("word/document.xml") + b" " * (65 * 2**20))
        links = original.read("_rels/.rels").replace(b"word/document.xml", part.encode())
        archive.writestr("_rels/.rels", links)
        archive.writestr("word/footnotes.xml", original.read("word/footnotes.xml"))
    return output.getvalue()


@pytest.mark.parametrize(("ending", "page"), [("pdf", 2), ("docx", None), ("html", None)])
async def test_a_passage_has_its_title_heading_and_page(documents, ending, page):
    await documents.add(FILES / f"handbook.{ending}")
    (found,) = await documents.search("hotel")
    assert (found.title, found.heading, found.page) == ("Staff handbook", "Expenses", page)
    assert "form_7 (travel)" in found.text and "140 €" in found.text
    assert (await documents.search("zurich"))[0].heading == "Holiday"


async def test_word_files_have_their_notes_in_place_and_no_deleted_text(documents):
    await documents.add(FileContent.from_path(FILES / "handbook.docx"))
    (found,) = await documents.search("apprentices")
    assert (
        found.text == "Staff in Zürich get 27 days of holiday a year. (Apprentices get five more.)"
    )
    assert (await documents.search("receipt"))[0].text.count("receipt") == 1


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")]
)
async def test_markdown_is_the_same_however_it_is_saved(documents, add, encoding, newline):
    await add("a.md", MARKDOWN.replace("\n", newline).encode(encoding))
    (found,) = await documents.search("opens")
    assert (found.title, found.heading) == ("Guide", "Café hours")
    assert found.text == "It opens\nat nine.\n\n```\n# no heading\n```"


async def test_html_is_read_in_its_charset_without_menus_and_scripts(documents, add):
    page = (
        '<meta charset="windows-1251"><nav><a href="/">menu</a></nav><script>secret()</script>'
        "<h2>Отпуск<a href='#a'>¶</a></h2><p>28 <a href='b.html'>дней</a>"
    )
    await add("a.htm", page.encode("cp1251"))
    (found,) = await documents.search("дней")
    assert (found.heading, found.text) == ("Отпуск", "28 дней")
    assert await documents.search("menu secret") == []


async def test_splitting_loses_no_word_and_repeats_a_tables_header(documents, add):
    words = [f"w{n}x" for n in range(4000)]
    await add("a.txt", " ".join(words).encode())
    found = await documents.search("a", limit=100)  # The file's name finds them all.
    assert sorted(word for passage in found for word in passage.text.split()) == sorted(words)
    assert max(len(passage.text) for passage in found) <= 500
    rows = "".join(f"| item{n} | {n} |\n" for n in range(200))
    await add("b.md", f"| Item | Price |\n|---|---|\n{rows}".encode())
    assert (await documents.search("item199"))[0].text.startswith("| Item | Price |\n")
    await add("b.md", f"| Item | Price | \n|---|---| \n{rows}".encode())
    assert (await documents.search("item199"))[0].text.startswith("| Item | Price | \n")


async def test_a_pdf_that_only_forbids_editing_is_read_whatever_its_name(documents, add):
    await add("download.txt", changed_pdf(lambda pdf: pdf.encrypt("", "owner")))
    assert (await documents.search("hotel"))[0].page == 2


@pytest.mark.parametrize(
    ("name", "make", "reason"),
    [
        ("scan.pdf", lambda: blank_pdf(1), "may be a scan"),
        ("long.pdf", lambda: blank_pdf(20_001), "the limit is 20,000"),
        ("locked.pdf", lambda: changed_pdf(lambda pdf: pdf.encrypt("secret")), "needs a password"),
        ("cut.pdf", lambda: PDF[:2000], "damaged"),
        ("cut.docx", lambda: DOCX[:2000], "damaged"),
        ("locked.docx", lambda: b"\xd0\xcf\x11\xe0" + bytes(600), "needs a password"),
        ("bomb.docx", zip_bomb, "unpacks to over 64 MiB"),
        ("hidden.docx", lambda: zip_bomb("word/media/a.png"), "damaged"),
        ("old.txt", lambda: "Café".encode("cp1252"), "Save it as UTF-8"),
        ("empty.md", bytes, "no text"),
        ("empty.pdf", bytes, "empty"),
        ("app.html", lambda: b"<script>draw()</script>", "no text"),
        ("old.rtf", lambda: rb"{\rtf1 Hello}", "Only PDF"),
    ],
)
async def test_a_file_that_cannot_be_read_is_named(documents, add, name, make, reason):
    with pytest.raises(DocumentError, match=f"{name}: .*{reason}"):
        await add(name, make())
    assert await documents.list() == []
