"""Facts about invented people, for the evaluation and the benchmark of memory."""

import csv
import itertools
import random
from pathlib import Path

FIRST_NAMES = "Amara Bruno Chen Dalia Emeka Farid Greta Hiro Ines Jonas Kavya Liam Marta Nils Omar"
LAST_NAMES = "Okafor Lindqvist Moreau Tanaka Haddad Novak Reyes"
PEOPLE = 100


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
