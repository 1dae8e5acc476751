"""How often memory_search finds the right fact: python scripts/eval/memory.py [URL]

The facts are the 40 patterns of data/fact_patterns.tsv, filled in for 100 people. Patterns
and questions are model-written and model-labelled. The URL is of an empty PostgreSQL database.
"""

import asyncio
import itertools
import random
import sys
from collections import Counter

from sample_facts import read_table, write_facts

from cyclops.memory import Fact, local_embedder, open_store

FACTS_EACH, QUERIES = 30, 300
Questions = dict[str, list[tuple[str, str]]]  # By kind: a query, and the fact that answers it.


def facts_and_questions() -> tuple[list[str], Questions]:
    rows, loose = write_facts(FACTS_EACH), read_table("paraphrases.tsv")
    sample = random.Random(1).sample
    people, ids = ([row for row in rows if ("#" in row["values"]) == is_id] for is_id in (0, 1))
    questions = {
        "A name, in the fact's words": [
            (r["question"], r["fact"]) for r in sample(people, QUERIES)
        ],
        "A name, in other words": [(r["paraphrase"], r["fact"]) for r in sample(people, QUERIES)],
        "An id": [(r["paraphrase"], r["fact"]) for r in sample(ids, QUERIES // 3)],
        "No name, in other words": [(r["query"], r["fact"]) for r in loose],
    }
    facts = [row["fact"] for row in rows + loose] + [row["distractor"] for row in loose]
    return facts, questions


async def main(url: str = "sqlite:///:memory:") -> None:
    (facts, questions), embed = facts_and_questions(), local_embedder()
    hits: Counter[tuple[str, str, int]] = Counter()
    with open_store(url) as store:
        graph = store.graph()
        await graph.put_facts(Fact(content=text) for text in facts)
        await graph.embed_missing(embed)
        for kind, pairs in questions.items():
            for query, answer in pairs:
                vector = await embed(query)
                for way, text, embedding in [
                    ("words", query, None),
                    ("embedding", None, vector),
                    ("fused", query, vector),
                ]:
                    result = await graph.retrieve(
                        query=text, embedding=embedding, limit=10, min_similarity=0.2
                    )
                    for row, top in itertools.product((kind, "All"), (1, 10)):
                        hits[row, way, top] += answer in [f.content for f in result.facts[:top]]
    sizes = {kind: len(pairs) for kind, pairs in questions.items()}
    print(f"{len(facts)} facts. Share found first, and among 10, by words | embedding | fused")
    for kind, size in (sizes | {"All": sum(sizes.values())}).items():
        shares = [
            f"{hits[kind, way, 1] / size:.2f} {hits[kind, way, 10] / size:.2f}"
            for way in ("words", "embedding", "fused")
        ]
        print(f"{kind:30}{size:4}  {' | '.join(shares)}")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
