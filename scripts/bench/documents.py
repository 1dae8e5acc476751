"""Times adding and searching documents.

python scripts/bench/documents.py again FOLDER    Add a folder twice, such as Python's HTML manual.
python scripts/bench/documents.py growth PDF      Add 1,000 and 10,000 pages, copied from a PDF.
python scripts/bench/documents.py pgvector FOLDER URL [COLLECTIONS]
                                                  Search 200,000 passages in an empty database.
"""

import asyncio
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path
from typing import Any

import psutil

from cyclops import FileContent
from cyclops.memory import open_store

PASSAGES, DIMENSIONS, PER_DOCUMENT, QUERIES = 200_000, 384, 1000, 100


def cpu_seconds() -> float:
    """Of this process and its workers."""
    me = psutil.Process()
    return sum(sum(process.cpu_times()[:2]) for process in [me, *me.children()])


def peak_megabytes(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1000


async def add_again(folder: str) -> None:
    with tempfile.TemporaryDirectory() as place, open_store(f"sqlite:///{place}/d.db") as store:
        times = []
        for _ in range(2):
            wall, cpu = time.perf_counter(), cpu_seconds()
            result = await store.documents().add(folder)
            times.append((time.perf_counter() - wall, cpu_seconds() - cpu))
            print(f"{len(result.added)} added: {times[-1][0]:.2f} s, {times[-1][1]:.2f} s of CPU")
    print(
        "again / first: {:.2%}, and {:.2%} of CPU".format(
            *(b / a for a, b in zip(*times, strict=True))
        )
    )


async def add_once(path: str) -> None:
    with tempfile.TemporaryDirectory() as place, open_store(f"sqlite:///{place}/d.db") as store:
        me, cpu = psutil.Process(), cpu_seconds()
        await store.documents().add(path)
        workers = max(map(peak_megabytes, me.children()))
        print(json.dumps([cpu_seconds() - cpu, peak_megabytes(me), workers]))


def growth(source: str) -> None:
    """Each size is added by a new process: as one PDF, and as a folder with a file a page."""
    import pypdfium2

    original = pypdfium2.PdfDocument(source)
    texts = [page.get_textpage().get_text_range() for page in original]
    for form in ("one.pdf", "folder"):
        for pages in (1000, 10_000):
            with tempfile.TemporaryDirectory() as place:
                path, indexes = Path(place, form), [n % len(original) for n in range(pages)]
                if form == "folder":
                    path.mkdir()
                    for n, index in enumerate(indexes):
                        (path / f"{n}.txt").write_text(texts[index] or "Blank")
                else:
                    pdf = pypdfium2.PdfDocument.new()
                    pdf.import_pages(original, indexes)
                    pdf.save(path)
                said = subprocess.check_output([sys.executable, __file__, "add", path])
            print(
                "{:8}{:6} pages: {:5.1f} s of CPU, {:4.0f} MB, worker {:4.0f} MB".format(
                    form, pages, *json.loads(said)
                )
            )


def embedder() -> Any:
    """A model would take hours. This has 500 topics in 48 dimensions, and noise in all."""
    import numpy as np

    generator = np.random.default_rng(0)
    topics, spread = generator.normal(size=(500, 48)), generator.normal(size=(48, DIMENSIONS))

    async def embed(text: str) -> list[float]:
        own = np.random.default_rng(zlib.crc32(text.encode()))
        place = topics[own.integers(len(topics))] + own.normal(size=48)
        return (place @ spread + 2 * own.normal(size=DIMENSIONS)).tolist()

    return embed


async def paragraphs_of(folder: str) -> list[str]:
    texts = [path.read_text() for path in sorted(Path(folder).rglob("*.txt"))]
    paragraphs = [" ".join(part.split()) for text in texts for part in text.split("\n\n")]
    return [text for text in paragraphs if 200 < len(text) < 550 and text[0].isalpha()]


async def fill(folder: str, url: str, collections: int) -> None:
    import psycopg

    paragraphs, choice = await paragraphs_of(folder), random.Random(0).choice
    with open_store(url) as store:
        for start in range(0, PASSAGES, PER_DOCUMENT):
            sections = [f"# p{n}\n{choice(paragraphs)}" for n in range(start, start + PER_DOCUMENT)]
            file = FileContent("\n\n".join(sections).encode(), "text/markdown", f"{start}.md")
            await store.documents(f"c{start // PER_DOCUMENT % collections}").add(file)
        with psycopg.connect(url, autocommit=True) as connection:
            for number in range(collections):
                await store.documents(f"c{number}", embed=embedder()).search("a")
                built = "SELECT 1 FROM pg_index WHERE indisvalid AND indexrelid = to_regclass(%s)"
                name = f"cyclops_nearest_{number + 1}_{DIMENSIONS}"
                while not connection.execute(built, [name]).fetchall():
                    await asyncio.sleep(1)
            connection.execute("VACUUM ANALYZE")


async def search(folder: str, url: str) -> None:
    """The bare queries have the same settings, and also read their ten passages."""
    import psycopg

    from cyclops.memory._search.pgvector import _CANDIDATES
    from cyclops.memory._search.words import query_words

    embed, vectors = embedder(), dict[str, list[float]]()
    sentences = random.Random(1).sample(await paragraphs_of(folder), QUERIES)
    questions = [" ".join(text.split()[:10]) for text in sentences]
    wordless = [f"q{n}z" for n in range(QUERIES)]  # No passage has it, so only meaning ranks.
    for text in [*questions, *wordless]:
        vectors[text] = await embed(text)

    async def look_up(text: str) -> list[float]:
        return vectors[text]

    connection = psycopg.connect(url, autocommit=True, prepare_threshold=None)
    connection.execute(f"SET hnsw.ef_search = {_CANDIDATES}")
    rows = f"seq >= {2**36} AND seq < {2**37}"
    nearest = (
        f"SELECT headings, text FROM (SELECT seq FROM cyclops_vectors WHERE {rows} AND "
        f"dimensions = {DIMENSIONS} "
        f"ORDER BY embedding::{{0}}({DIMENSIONS}) <#> %s::{{0}} LIMIT 10) AS best "
        "JOIN cyclops_passages USING (seq)"
    )
    ranked = (
        "SELECT text FROM (SELECT seq FROM cyclops_passage_words, to_tsquery('cyclops_text', %s) q "
        f"WHERE words @@ q AND {rows} ORDER BY ts_rank(words, q) DESC LIMIT 10) AS best "
        "JOIN cyclops_passages USING (seq)"
    )

    async def bare(statement: str, value: str) -> list[Any]:
        return connection.execute(statement, [value]).fetchall()

    with open_store(url) as store:
        documents = store.documents("c0", embed=look_up)
        jobs = {
            "bare vector": lambda n: bare(nearest.format("halfvec"), str(vectors[wordless[n]])),
            "meaning": lambda n: documents.search(wordless[n], limit=10),
            "bare words": lambda n: bare(ranked, " | ".join(query_words(questions[n]))),
            "words and meaning": lambda n: documents.search(questions[n], limit=10),
        }
        times: dict[str, list[float]] = {name: [] for name in jobs}
        for n in [*range(QUERIES)] * 2:  # The first round warms the server's cache.
            for name in random.Random(len(times["meaning"])).sample(list(jobs), len(jobs)):
                start = time.perf_counter()
                await jobs[name](n)
                times[name].append((time.perf_counter() - start) * 1000)
        found = 0
        for text in wordless:
            exact = await bare(nearest.format("vector"), str(vectors[text]))
            headings = {passage.heading for passage in await documents.search(text, limit=10)}
            found += len(headings & {json.loads(row[0])[0] for row in exact})
    ms = {name: statistics.median(samples[QUERIES:]) for name, samples in times.items()}
    print(", ".join(f"{name} {value:.1f} ms" for name, value in ms.items()))
    print(f"meaning / bare vector: {ms['meaning'] / ms['bare vector']:.2f}")
    print(f"words and meaning / bare vector: {ms['words and meaning'] / ms['bare vector']:.2f}")
    both = ms["bare vector"] + ms["bare words"]
    print(f"words and meaning / both bare queries: {ms['words and meaning'] / both:.2f}")
    print(f"{found / QUERIES / 10:.1%} of the exact top ten")
    print(f"{peak_megabytes(psutil.Process()):.0f} MB at most")


match sys.argv[1:]:
    case ["again", folder]:
        asyncio.run(add_again(folder))
    case ["add", path]:
        asyncio.run(add_once(path))
    case ["growth", source]:
        growth(source)
    case ["pgvector", folder, url, *collections]:
        asyncio.run(fill(folder, url, int(*collections or [1])))
        print(f"Filled, with {peak_megabytes(psutil.Process()):.0f} MB at most", flush=True)
        subprocess.run([sys.executable, __file__, "search", folder, url], check=True)
    case ["search", folder, url]:
        asyncio.run(search(folder, url))
    case _:
        sys.exit(__doc__)
