"""Times the knowledge graph at two sizes: python scripts/bench_memory.py [EMPTY_POSTGRES_URL]

Then it measures recall at 5 of the local embedder on scripts/data/paraphrases.tsv.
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


async def medians(jobs: dict[str, Callable[[int], Awaitable[object]]]) -> dict[str, float]:
    """Milliseconds for each job. They take turns, so that a busy machine slows all alike."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for n in range(REPEATS):
        for name, job in jobs.items():
            start = time.perf_counter()
            await job(n)
            times[name].append((time.perf_counter() - start) * 1000)
    return {name: statistics.median(each) for name, each in times.items()}


async def measure(graph: MemoryStore, start: int, size: int) -> dict[str, float]:
    matrix = np.random.default_rng(0).standard_normal((size, DIMENSIONS), np.float32)
    queries = matrix[:REPEATS].tolist()

    def fact(n: int) -> Fact:
        about, tags = [f"e{n % ENTITIES}"], [f"t{n % TAGS}"]
        return Fact(content=f"Fact {n}", tags=tags, entity_ids=about, embedding=matrix[n].tolist())

    async def bare(n: int) -> object:
        scores = matrix @ matrix[n]
        top = np.argpartition(scores, -10)[-10:]
        return top[np.argsort(-scores[top])]

    for at in range(start, size, 1000):
        await graph.put_facts(map(fact, range(at, at + 1000)))
    searches = {
        "bare numpy": bare,
        "embedding": lambda n: graph.retrieve(embedding=queries[n], limit=10, min_similarity=0),
    }
    look_ups: dict[str, Callable[[int], Awaitable[object]]] = {
        "tag": lambda n: graph.retrieve(tags=[f"t{n % TAGS}"], limit=10),
        "entity": lambda n: graph.retrieve(entity_ids=[f"e{n}"], limit=10),
        "write": lambda n: graph.put_fact(fact(n)),
    }
    return await medians(searches) | await medians(look_ups)


async def report_speed(url: str) -> None:
    with open_store(url) as store:
        graph = store.graph()
        for n in range(ENTITIES):
            await graph.put_entity(Entity(id=f"e{n}", name=f"Entity {n}"))
            link = Relationship(source_id=f"e{n}", target_id=f"e{n // 2}", relation_type="in")
            await graph.put_relationship(link)
        small, large = await measure(graph, 0, SIZES[0]), await measure(graph, *SIZES)
    print(f"{url.partition(':')[0]:12}{SIZES[0]:>9}{SIZES[1]:>9}  large/small")
    for name in small:
        print(f"{name:12}{small[name]:9.2f}{large[name]:9.2f}{large[name] / small[name]:9.2f}")
    ratios = (each["embedding"] / each["bare numpy"] for each in (small, large))
    print("to numpy    " + "".join(f"{ratio:9.2f}" for ratio in ratios))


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
        for url in (f"sqlite:///{folder}/bench.db", *sys.argv[1:]):
            await report_speed(url)
    await report_recall()


asyncio.run(main())
