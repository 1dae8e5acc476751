"""How often memory_search finds the right fact: python scripts/eval_memory.py [URL]

The facts are the 40 patterns of scripts/data/fact_patterns.tsv, filled in for 100 people. Patterns
and questions are model-written and model-labelled. The URL is of an empty PostgreSQL database.
"""

import asyncio
import csv
import itertools
import random
import sys
from collections import Counter
from pathlib import Path

from cyclops.memory import Fact, local_embedder, open_store

FIRST_NAMES = "Amara Bruno Chen Dalia Emeka Farid Greta Hiro Ines Jonas Kavya Liam Marta Nils Omar"
LAST_NAMES = "Okafor Lindqvist Moreau Tanaka Haddad Novak Reyes"
PEOPLE, FACTS_EACH, QUERIES = 100, 30, 300
Questions = dict[str, list[tuple[str, str]]]  # By kind: a query, and the fact that answers it.


def read_table(name: str) -> list[dict[str, str]]:
    with (Path(__file__).parent / "data" / name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def write_facts(per_person: int, people: int = PEOPLE) -> list[dict[str, str]]:
    """Each has its `fact`, a `question` in the fact's words, and a `paraphrase` in others."""
    chance, patterns = random.Random(0), read_table("fact_patterns.tsv")
    names = [" ".join(pair) for pair in itertools.product(FIRST_NAMES.split(), LAST_NAMES.split())]
    numbers, rows = itertools.count(1000), []
    for who in itertools.islice(itertools.cycle(names), people):
        for pattern in chance.sample(patterns, per_person):
            value = chance.choice(pattern["values"].split("|")).replace("#", str(next(numbers)))
            rows.append({key: text.format(who=who, x=value) for key, text in pattern.items()})
    return rows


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
