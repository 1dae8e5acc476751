"""Times the knowledge graph at two sizes: python scripts/bench/memory.py [URL URL]

The URLs are of two empty PostgreSQL databases.
"""

import asyncio
import random
import sqlite3
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import numpy as np
import psycopg

from cyclops.memory import (
    Entity,
    Fact,
    MemoryStore,
    Relationship,
    open_store,
)
from cyclops.memory._search.words import query_words

sys.path.append(str(Path(__file__).parents[1] / "eval"))
from sample_facts import write_facts

SIZES, DIMENSIONS, ENTITIES, TAGS, REPEATS = (10_000, 100_000), 384, 200, 50, 100


Job = Callable[[int], Awaitable[object]]


async def medians(jobs: list[Job]) -> list[float]:
    """Milliseconds for each job. They take turns, so that a busy machine slows all alike."""
    times: list[list[float]] = [[] for _ in jobs]
    for n in range(REPEATS):
        for job, samples in zip(jobs, times, strict=True):
            start = time.perf_counter()
            await job(n)
            samples.append((time.perf_counter() - start) * 1000)
    return list(map(statistics.median, times))


def bare_search(url: str, questions: list[list[str]]) -> Job:
    """The engine's own ranked query and the ten rows, with no filter, thread or record."""
    connection: Any
    if url.startswith("sqlite"):
        connection, operator = sqlite3.connect(url.removeprefix("sqlite:///")), " OR "
        best = (
            "SELECT rowid AS seq, -bm25(cyclops_words) AS score FROM cyclops_words "
            "WHERE cyclops_words MATCH ?"
        )
    else:
        connection, operator = psycopg.connect(url, autocommit=True), " | "
        connection.execute("ANALYZE")  # As autovacuum does within a minute of a bulk load.
        best = (
            "SELECT seq, ts_rank(words, query) AS score "
            "FROM cyclops_words, to_tsquery('cyclops_text', %s) query WHERE words @@ query"
        )
    statement = (
        f"SELECT record, embedding FROM ({best} ORDER BY score DESC LIMIT 10) AS best "
        "JOIN cyclops_records USING (seq)"
    )

    async def search(n: int) -> object:
        return connection.execute(statement, [operator.join(questions[n])]).fetchall()

    return search


async def fill(url: str, graph: MemoryStore, size: int) -> dict[str, Job]:
    """Write `size` facts, and return the jobs to time on them."""
    matrix = np.random.default_rng(0).standard_normal((size, DIMENSIONS), np.float32)
    queries = matrix[:REPEATS].tolist()
    rows = write_facts(per_person=25, people=size // 25)
    texts = [row["question"] for row in random.Random(0).sample(rows, REPEATS)]

    def fact(n: int) -> Fact:
        about, tags = [f"e{n % ENTITIES}"], [f"t{n % TAGS}"]
        return Fact(
            content=rows[n]["fact"], tags=tags, entity_ids=about, embedding=matrix[n].tolist()
        )

    async def bare(n: int) -> object:
        scores = matrix @ matrix[n]
        top = np.argpartition(scores, -10)[-10:]
        return top[np.argsort(-scores[top])]

    for n in range(ENTITIES):
        await graph.put_entity(Entity(id=f"e{n}", name=f"Entity {n}"))
        link = Relationship(source_id=f"e{n}", target_id=f"e{n // 2}", relation_type="in")
        await graph.put_relationship(link)
    for at in range(0, size, 1000):
        await graph.put_facts(map(fact, range(at, at + 1000)))
    return {
        "bare numpy": bare,
        "embedding": lambda n: graph.retrieve(embedding=queries[n], limit=10, min_similarity=0),
        "bare words": bare_search(url, list(map(query_words, texts))),
        "words": lambda n: graph.retrieve(query=texts[n], limit=10),
        "fused": lambda n: graph.retrieve(
            query=texts[n], embedding=queries[n], limit=10, min_similarity=0
        ),
        "tag": lambda n: graph.retrieve(tags=[f"t{n % TAGS}"], limit=10),
        "entity": lambda n: graph.retrieve(entity_ids=[f"e{n}"], limit=10),
        "write": lambda n: graph.put_fact(fact(n)),
    }


async def report_speed(small_url: str, large_url: str) -> None:
    print(f"{small_url.partition(':')[0]:12}{SIZES[0]:>9}{SIZES[1]:>9}  large/small")
    with open_store(small_url) as small, open_store(large_url) as large:
        graphs = [
            await fill(small_url, small.graph(), SIZES[0]),
            await fill(large_url, large.graph(), SIZES[1]),
        ]
        names = ["bare numpy", "embedding", "bare words", "words", "fused"]
        searches = [await medians([jobs[name] for name in names]) for jobs in graphs]
        rows = dict(zip(names, zip(*searches, strict=True), strict=True))
        for name in ("tag", "entity", "write"):
            rows[name] = tuple(await medians([jobs[name] for jobs in graphs]))
    for name, (at_small, at_large) in rows.items():
        print(f"{name:12}{at_small:9.2f}{at_large:9.2f}{at_large / at_small:9.2f}")
    for name, bases in [
        ("embedding", ["bare numpy"]),
        ("words", ["bare words"]),
        ("fused", ["words", "embedding"]),
    ]:
        ratios = [rows[name][n] / sum(rows[base][n] for base in bases) for n in range(2)]
        print(f"{'':12}{ratios[0]:9.2f}{ratios[1]:9.2f}  {name} / {' + '.join(bases)}")


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        await report_speed(f"sqlite:///{folder}/small.db", f"sqlite:///{folder}/large.db")
    if sys.argv[1:]:
        await report_speed(*sys.argv[1:])


asyncio.run(main())
