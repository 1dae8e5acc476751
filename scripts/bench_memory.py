"""Times the knowledge graph at two sizes: python scripts/bench_memory.py [URL URL]

The URLs are of two empty PostgreSQL databases. Then it measures recall at 5 of the local embedder
on scripts/data/paraphrases.tsv, whose 50 queries are model-written and model-labelled.
"""

import asyncio
import csv
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import numpy as np

from cyclops.memory import (
    Entity,
    Fact,
    InMemoryMemoryStore,
    MemoryStore,
    Relationship,
    local_embedder,
    memory_search_tool,
    open_store,
)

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


async def fill(graph: MemoryStore, size: int) -> dict[str, Job]:
    """Write `size` facts, and return the jobs to time on them."""
    matrix = np.random.default_rng(0).standard_normal((size, DIMENSIONS), np.float32)
    queries = matrix[:REPEATS].tolist()

    def fact(n: int) -> Fact:
        about, tags = [f"e{n % ENTITIES}"], [f"t{n % TAGS}"]
        return Fact(content=f"Fact {n}", tags=tags, entity_ids=about, embedding=matrix[n].tolist())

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
        "tag": lambda n: graph.retrieve(tags=[f"t{n % TAGS}"], limit=10),
        "entity": lambda n: graph.retrieve(entity_ids=[f"e{n}"], limit=10),
        "write": lambda n: graph.put_fact(fact(n)),
    }


async def report_speed(small_url: str, large_url: str) -> None:
    print(f"{small_url.partition(':')[0]:12}{SIZES[0]:>9}{SIZES[1]:>9}  large/small")
    with open_store(small_url) as small, open_store(large_url) as large:
        graphs = [await fill(small.graph(), SIZES[0]), await fill(large.graph(), SIZES[1])]
        searches = [await medians([jobs["bare numpy"], jobs["embedding"]]) for jobs in graphs]
        rows = dict(zip(["bare numpy", "embedding"], zip(*searches, strict=True), strict=True))
        for name in ("tag", "entity", "write"):
            rows[name] = tuple(await medians([jobs[name] for jobs in graphs]))
    for name, (at_small, at_large) in rows.items():
        print(f"{name:12}{at_small:9.2f}{at_large:9.2f}{at_large / at_small:9.2f}")
    print("to numpy    " + "".join(f"{ours / bare:9.2f}" for bare, ours in searches))


async def report_recall() -> None:
    with (Path(__file__).parent / "data" / "paraphrases.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    graph, embed = InMemoryMemoryStore(), local_embedder()
    await graph.put_facts(Fact(content=row[key]) for row in rows for key in ("fact", "distractor"))
    await graph.embed_missing(embed)
    for name, search in {
        "default": memory_search_tool(store=graph, embed=embed),
        "min_similarity=0.5": memory_search_tool(store=graph, embed=embed, min_similarity=0.5),
    }.items():
        hits = 0
        for row in rows:
            found = await search.execute(query=row["query"], limit=5)
            hits += row["fact"] in [fact["content"] for fact in found["facts"]]
        print(f"recall at 5, {name}: {hits} of {len(rows)}")


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        await report_speed(f"sqlite:///{folder}/small.db", f"sqlite:///{folder}/large.db")
    if sys.argv[1:]:
        await report_speed(*sys.argv[1:])
    await report_recall()


asyncio.run(main())
