"""The full-text index of facts: FTS5 on SQLite, and a tsvector with GIN on PostgreSQL."""

from collections.abc import Sequence
from typing import Any

from cyclops.memory._database.driver import Sql
from cyclops.memory._records.words import indexed_words

_CONTEXT_WEIGHT = 0.5  # A word in a fact's context counts half as much as one in its content.


class Fts5Index:
    create = (
        "CREATE VIRTUAL TABLE cyclops_words "
        "USING fts5(content, context, tokenize = 'porter ascii')",
    )
    key = "rowid"
    upsert = "INSERT OR REPLACE INTO cyclops_words (rowid, content, context) VALUES (?, ?, ?)"
    # FTS5 only marks a deleted row's words, until it merges the segments that hold them.
    purge = "INSERT INTO cyclops_words (cyclops_words) VALUES ('optimize')"

    def ranking(self, words: Sequence[str], condition: str) -> tuple[str, list[Any]]:
        """A SELECT of `seq` and `score`, and the values that come before the condition's."""
        return (
            f"SELECT rowid AS seq, -bm25(cyclops_words, 1, {_CONTEXT_WEIGHT}) AS score "
            f"FROM cyclops_words w WHERE cyclops_words MATCH ? {condition}",
            [" OR ".join(f'"{word}"' for word in words)],
        )


class TsvectorIndex:
    # The built-in "english" would drop Will, IT and Don as stop words.
    create = (
        "DROP TEXT SEARCH DICTIONARY IF EXISTS cyclops_stem CASCADE",
        "CREATE TEXT SEARCH DICTIONARY cyclops_stem (TEMPLATE = snowball, LANGUAGE = english)",
        "CREATE TEXT SEARCH CONFIGURATION cyclops_text (COPY = pg_catalog.simple)",
        "ALTER TEXT SEARCH CONFIGURATION cyclops_text "
        "ALTER MAPPING FOR asciiword WITH cyclops_stem",
        "CREATE TABLE cyclops_words (seq BIGINT PRIMARY KEY, words TSVECTOR NOT NULL)",
        # Every search reads the whole list of pending entries, whose default size is 4 MB.
        "CREATE INDEX cyclops_word_index ON cyclops_words USING GIN (words) "
        "WITH (gin_pending_list_limit = 64)",
    )
    key = "seq"
    upsert = (
        "INSERT INTO cyclops_words VALUES (?, setweight(to_tsvector('cyclops_text', ?), 'A') "
        "|| to_tsvector('cyclops_text', ?)) ON CONFLICT (seq) DO UPDATE SET words = excluded.words"
    )
    purge = "SELECT 1"  # PostgreSQL's vacuum removes deleted words by itself.

    def ranking(self, words: Sequence[str], condition: str) -> tuple[str, list[Any]]:
        """BM25 from parts, since ts_rank knows how often a fact has a word but not how rare it is.

        Rarity is counted among the matches, in the one pass that reads them. They are taken to be
        a quarter of all facts: counting those would cost more than the search.
        """
        word, numbers = "plainto_tsquery('cyclops_text', ?)", range(len(words))
        weights = f"'{{{{{_CONTEXT_WEIGHT}, 0, 0, 1}}}}'"
        # @@ is several times cheaper than ts_rank, and most facts have only a few of the words.
        rank = f"CASE WHEN words @@ {word} THEN ts_rank({weights}, words, {word}) ELSE 0 END"
        ranks = ", ".join(f"{rank} AS rank{n}" for n in numbers)
        rarities = ", ".join(
            f"ln(4 * (COUNT(*) + 1) / (COUNT(*) FILTER (WHERE rank{n} > 0) + 0.5::float8)) "
            f"AS rarity{n}"
            for n in numbers
        )
        total = " + ".join(f"rank{n} * rarity{n}" for n in numbers)
        return (
            f"""WITH matches AS MATERIALIZED (
                SELECT seq, length(words) AS size, {ranks} FROM cyclops_words w
                WHERE words @@ ({" || ".join([word] * len(words))}) {condition}),
            overall AS MATERIALIZED (SELECT AVG(size)::float8 AS mean, {rarities} FROM matches)
            SELECT seq, ({total}) / (0.6 + 0.4 * size / mean) AS score FROM matches, overall""",
            [*(value for value in words for _ in range(2)), *words],
        )


def text_index(sql: Sql) -> Fts5Index | TsvectorIndex:
    return Fts5Index() if sql.engine == "sqlite" else TsvectorIndex()


def index_fact(sql: Sql, seq: int, content: str, context: str | None) -> None:
    sql(text_index(sql).upsert, seq, indexed_words(content), indexed_words(context or ""))
