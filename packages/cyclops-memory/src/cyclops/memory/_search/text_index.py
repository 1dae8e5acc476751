"""The full-text indexes: FTS5 on SQLite, and a tsvector with GIN on PostgreSQL."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from cyclops.memory._database.driver import Sql

FACT_WORDS, PASSAGE_WORDS = "cyclops_words", "cyclops_passage_words"
_CONTEXT_WEIGHT = 0.5  # A word in a row's context counts half as much as one in its content.


class Shortlist(NamedTuple):
    """Only the rows that have every word of one of the `groups` are ranked."""

    groups: list[tuple[str, ...]]
    total: int  # The number of rows that are searched.
    # The estimated number of rows for each word of which only some rows are ranked.
    estimates: dict[str, int]


class Fts5Index:
    key = "rowid"
    set_up: tuple[str, ...] = ()

    def __init__(self, table: str) -> None:
        self.table = table
        self.create = (
            f"CREATE VIRTUAL TABLE {table} USING fts5(content, context, tokenize = 'porter ascii')",
        )
        self.upsert = f"INSERT OR REPLACE INTO {table} (rowid, content, context) VALUES (?, ?, ?)"
        # FTS5 only marks a deleted row's words, until it merges the segments that hold them.
        self.purge = f"INSERT INTO {table} ({table}) VALUES ('optimize')"

    def ranking(self, words: Sequence[str], condition: str) -> tuple[str, list[Any]]:
        """A SELECT of `seq` and `score`, and the values that come before the condition's."""
        return (
            f"SELECT rowid AS seq, -bm25({self.table}, 1, {_CONTEXT_WEIGHT}) AS score "
            f"FROM {self.table} w WHERE {self.table} MATCH ? {condition}",
            [" OR ".join(f'"{word}"' for word in words)],
        )


class TsvectorIndex:
    key = "seq"
    # The built-in "english" would drop Will, IT and Don as stop words.
    set_up: tuple[str, ...] = (
        "DROP TEXT SEARCH DICTIONARY IF EXISTS cyclops_stem CASCADE",
        "CREATE TEXT SEARCH DICTIONARY cyclops_stem (TEMPLATE = snowball, LANGUAGE = english)",
        "CREATE TEXT SEARCH CONFIGURATION cyclops_text (COPY = pg_catalog.simple)",
        "ALTER TEXT SEARCH CONFIGURATION cyclops_text "
        "ALTER MAPPING FOR asciiword WITH cyclops_stem",
    )
    purge = "SELECT 1"  # PostgreSQL's vacuum removes deleted words by itself.

    def __init__(self, table: str) -> None:
        self.table = table
        self.create = (
            f"CREATE TABLE {table} (seq BIGINT PRIMARY KEY, words TSVECTOR NOT NULL)",
            # Every search reads the whole list of pending entries, whose default size is 4 MB.
            f"CREATE INDEX {table.removesuffix('s')}_index ON {table} USING GIN (words) "
            "WITH (gin_pending_list_limit = 64)",
        )
        self.upsert = (
            f"INSERT INTO {table} VALUES (?, setweight(to_tsvector('cyclops_text', ?), 'A') || "
            "to_tsvector('cyclops_text', ?)) ON CONFLICT (seq) DO UPDATE SET words = excluded.words"
        )

    def ranking(
        self, words: Sequence[str], condition: str, shortlist: Shortlist | None = None
    ) -> tuple[str, list[Any]]:
        """Compute BM25, because ts_rank does not know how rare a word is.

        Rarity is counted among the matches, in the one pass that reads them. With no shortlist,
        they are taken to be a quarter of all rows: counting those would cost more than the search.
        """
        word, numbers = "plainto_tsquery('cyclops_text', ?)", range(len(words))
        weights = f"'{{{{{_CONTEXT_WEIGHT}, 0, 0, 1}}}}'"
        # @@ is several times cheaper than ts_rank, and most rows have only a few of the words.
        rank = f"CASE WHEN words @@ {word} THEN ts_rank({weights}, words, {word}) ELSE 0 END"
        ranks = ", ".join(f"{rank} AS rank{n}" for n in numbers)
        groups = shortlist.groups if shortlist else [(text,) for text in words]
        estimates = shortlist.estimates if shortlist else {}
        searched = f"GREATEST({shortlist.total}, COUNT(*))" if shortlist else "4 * COUNT(*)"
        rarities = ", ".join(
            f"ln(({searched} + 4) / (GREATEST(COUNT(*) FILTER (WHERE rank{n} > 0), "
            f"{estimates.get(words[n], 0)}) + 0.5::float8)) AS rarity{n}"
            for n in numbers
        )
        total = " + ".join(f"rank{n} * rarity{n}" for n in numbers)
        return (
            f"""WITH matches AS MATERIALIZED (
                SELECT seq, length(words) AS size, {ranks} FROM {self.table} w
                WHERE words @@ ({" || ".join([word] * len(groups))}) {condition}),
            overall AS MATERIALIZED (SELECT AVG(size)::float8 AS mean, {rarities} FROM matches)
            SELECT seq, ({total}) / (0.6 + 0.4 * size / mean) AS score FROM matches, overall""",
            [*(value for value in words for _ in range(2)), *map(" ".join, groups)],
        )


def text_index(sql: Sql, table: str = FACT_WORDS) -> Fts5Index | TsvectorIndex:
    return Fts5Index(table) if sql.engine == "sqlite" else TsvectorIndex(table)
