"""Compares the recall of document search with LangChain's splitter and a stemmed BM25.

    apt-get download maint-guide{,-de,-ru,-ja} debian-faq{,-de,-ru,-ja}
    for package in *.deb; do dpkg -x $package manuals; done
    uv run --with bm25s,langchain-text-splitters scripts/eval/documents.py manuals [POSTGRESQL_URL]

Each language's collection holds Debian's New Maintainers' Guide and its FAQ. The questions on the
guide, in data/manual_questions.tsv, are model-written and model-labelled. Those on the FAQ are its
own headings, by its authors and translators, and are taken out of the text before it is added.
"""

import asyncio
import csv
import re
import shutil
import sys
import tempfile
import unicodedata
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import bm25s
import lxml.html
import Stemmer
from langchain_text_splitters import RecursiveCharacterTextSplitter

from cyclops.memory import open_store
from cyclops.memory._documents.files import _converter

LANGUAGES = ("en", "de", "ru", "ja")
BUDGETS = (2000, 5000)  # Characters of returned text.
SPLITS = ((4000, 200), (1000, 200), (500, 0))  # Size and overlap. The first is LangChain's default.
SHINGLE = 12

Question = tuple[str, list[str]]  # With the paragraphs that answer it.
Search = Callable[[str], list[str]]
Hits = dict[str, dict[str, list[list[bool]]]]  # By set of questions, system, question and budget.


def guide_folder(root: Path, language: str) -> Path:
    return root / f"usr/share/doc/maint-guide{'' if language == 'en' else f'-{language}'}"


def guide_questions(root: Path, language: str) -> list[Question]:
    questions = []
    with Path(__file__).with_name("data").joinpath("manual_questions.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            path = guide_folder(root, language) / f"html/{row['chapter']}.{language}.html"
            paragraphs = lxml.html.parse(path).xpath("//p[not(ancestor::*[@class='footnotes'])]")
            questions.append((row[language], [paragraphs[int(row["paragraph"])].text_content()]))
    return questions


def write_faq(root: Path, language: str, folder: Path) -> list[Question]:
    """Only the number is left of each heading, and the tables of contents go."""
    questions = []
    source = root / "usr/share/doc/debian/FAQ" / ("" if language == "en" else language)
    for path in sorted(source.glob(f"*.{language}.html")):
        if path.name.startswith("index."):
            continue
        page = lxml.html.parse(path)
        for contents in page.xpath("//div[@class='toc']"):
            contents.drop_tree()
        for section in page.xpath("//div[@class='section']"):
            heading = section.xpath(".//*[@class='title']")[0]
            number, question = heading.text_content().split(None, 1)
            heading[:], heading.text = [], number
            paragraphs = [
                p.text_content() for p in section.xpath("./p | ./div[@class!='section']//p")
            ]
            answers = [text for text in paragraphs if len(letters(text)) >= 40]
            if answers and question.strip().endswith(("?", "？", "か。")):
                questions.append((question, answers))
        for link in page.xpath("//a[@class='xref']"):  # These quote other headings.
            link[:], link.text = [], ""
        page.write(folder / f"faq-{path.name}", encoding="utf-8", method="html")
    return questions


def letters(text: str) -> str:
    text = re.sub(r"\]\([^)]*\)", "", unicodedata.normalize("NFKC", text))
    return re.sub(r"[\W_]", "", text).casefold()


def shingles(text: str) -> set[str]:
    plain = letters(text)
    return {plain[start : start + SHINGLE] for start in range(len(plain) - SHINGLE + 1)}


def is_found(answers: list[str], returned: list[str], budget: int) -> bool:
    """Whether the first `budget` characters hold at least half of a paragraph that answers."""
    seen = shingles("\n".join(returned)[:budget])
    return any(2 * len(wanted & seen) >= len(wanted) for wanted in map(shingles, answers))


async def whole_texts(folder: Path) -> list[str]:
    """From Cyclops's own readers, so that only the splitting and the search differ."""
    import pypdfium2

    texts = []
    for path in sorted(folder.iterdir()):
        if path.suffix == ".pdf":  # LangChain's loaders give a PDF page by page.
            pages = [page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(path)]
            texts += [re.sub("[\r\x02\ufffe]", "", page) for page in pages]
        else:
            html = path.read_text()
            texts.append(
                (await _converter().call("document_reader", "_markdown_of", html, seconds=60))[
                    "text"
                ]
            )
    return texts


def baseline(texts: list[str], language: str, size: int, overlap: int) -> Search:
    """bm25s with its stop words and Snowball's stems. Japanese goes by pairs of characters."""
    splitter = RecursiveCharacterTextSplitter(chunk_size=size, chunk_overlap=overlap)
    chunks = [chunk for text in texts for chunk in splitter.split_text(text)]

    def pairs(run: re.Match[str]) -> str:
        return f" {' '.join(map(''.join, pairwise(run[0])))} "

    def tokens(texts: list[str]) -> list[list[str]]:
        spaced = [re.sub("[\u3041-\u30ff\u4e00-\u9fff]+", pairs, text) for text in texts]
        stemmed = "en" if language == "ja" else language
        options = {"stopwords": stemmed, "stemmer": Stemmer.Stemmer(stemmed)}
        return bm25s.tokenize(spaced, return_ids=False, show_progress=False, **options)

    index = bm25s.BM25()
    index.index(tokens(chunks), show_progress=False)
    return lambda text: list(
        index.retrieve(tokens([text]), corpus=chunks, k=40, show_progress=False).documents[0]
    )


async def compare(root: Path, language: str, form: str, urls: list[str], folder: Path) -> Hits:
    sets = {f"guide as {form}": guide_questions(root, language)}
    faq = write_faq(root, language, folder)
    if form == "HTML":
        sets["FAQ"] = faq
    pattern = f"html/*.{language}.html" if form == "HTML" else "*.pdf"
    for path in guide_folder(root, language).glob(pattern):
        shutil.copy(path, folder)
    asked = [question for questions in sets.values() for question, _ in questions]
    results = {}
    for url in urls:
        with open_store(url) as store:
            documents = store.documents(f"{language} {form}", language=language)
            await documents.clear()
            await documents.add(folder)
            results[url.partition(":")[0]] = {
                text: [f"{p.heading}\n{p.text}" for p in await documents.search(text, limit=40)]
                for text in asked
            }
    texts = await whole_texts(folder)
    for size, overlap in SPLITS:
        search = baseline(texts, language, size, overlap)
        results[f"{size}/{overlap}"] = {text: search(text) for text in asked}
    return {
        name: {
            system: [
                [is_found(answers, returned[text], budget) for budget in BUDGETS]
                for text, answers in questions
            ]
            for system, returned in results.items()
        }
        for name, questions in sets.items()
    }


def report(title: str, by_system: dict[str, list[list[bool]]]) -> None:
    cells = []
    for system, hits in by_system.items():
        shares = [f"{sum(column) / len(hits):.2f}" for column in zip(*hits, strict=True)]
        cells.append(f"{system} {', '.join(shares)}")
    print(f"{title:18}{len(hits):4}  {' | '.join(cells)}", flush=True)


async def main() -> None:
    print(f"Recall within {' and '.join(map(str, BUDGETS))} characters")
    urls = ["sqlite:///:memory:", *sys.argv[2:]]
    for language in LANGUAGES:
        hits: Hits = {}
        for form in ("HTML", "PDF"):
            with tempfile.TemporaryDirectory() as folder:
                hits |= await compare(Path(sys.argv[1]), language, form, urls, Path(folder))
        for name, by_system in hits.items():
            report(f"{language} {name}", by_system)
        pooled = {name: [hit for part in hits.values() for hit in part[name]] for name in by_system}
        report(f"{language} all", pooled)


asyncio.run(main())
