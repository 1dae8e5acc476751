"""Ranking one collection's passages by their words and by their embeddings."""

import json
import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from cyclops.core import ConfigurationError
from cyclops.memory._database.driver import Sql
from cyclops.memory._documents.rows import Collection, count_passages, label_of
from cyclops.memory._documents.types import Passage
from cyclops.memory._search.fusion import FUSION_DEPTH, Scores, fuse
from cyclops.memory._search.pgvector import Pgvector, RowFilter, has_few_rows
from cyclops.memory._search.text_index import PASSAGE_WORDS, TsvectorIndex, text_index
from cyclops.memory._search.vector_table import normalized, read_vectors, within
from cyclops.memory._search.word_sample import WordSample
from cyclops.memory._search.words import query_characters, query_words

if TYPE_CHECKING:
    from cyclops.memory._search.vector_table import Matrix

MAX_WHERE_VALUES = 1000
MAX_CACHED_COLLECTIONS = 8
_CACHED_SAMPLES = 32


class _Embeddings(NamedTuple):
    """A collection's embeddings, as they were at one revision."""

    revision: int
    seqs: Any
    matrix: "Matrix"


class Query(NamedTuple):
    text: str
    embedding: Sequence[float] | None
    label_groups: list[list[str]]  # A document must have a label of each group.
    limit: int


def label_groups(where: Mapping[str, Any] | None) -> list[list[str]]:
    problem = ConfigurationError(
        f"where= takes a dict of up to {MAX_WHERE_VALUES:,} values, such as "
        '{"team": "sales", "year": [2024, 2025]}. Each is a text, a number, a bool or None.'
    )
    if not isinstance(where, Mapping | None):
        raise problem
    groups = []
    for key, wanted in (where or {}).items():
        values = wanted if isinstance(wanted, list | tuple | set | frozenset) else [wanted]
        is_plain = all(isinstance(value, str | int | float | None) for value in values)
        if not (isinstance(key, str) and is_plain):
            raise problem
        groups.append([label_of(key, value) for value in values])
    if sum(map(len, groups)) > MAX_WHERE_VALUES:
        raise problem
    return groups


class PassageSearch:
    """A store's passage search. Without pgvector, it caches recent collections' embeddings."""

    def __init__(self, pgvector: Pgvector) -> None:
        self.pgvector = pgvector
        self._lock = threading.Lock()
        self._matrices: dict[int, _Embeddings] = {}
        # Each sample is kept with the collection's `next_passage` when it was taken.
        self._samples: dict[int, tuple[int, WordSample]] = {}

    def search(self, sql: Sql, name: str, collection: Collection, query: Query) -> list[Passage]:
        for _ in range(3):  # A document may be replaced between the ranking and the reading.
            best = self._rank(sql, collection, query)
            passages = _read_passages(sql, name, best)
            if len(passages) == len(best):
                break
            self.forget(collection)
        return passages

    def forget(self, collection: Collection) -> None:
        with self._lock:
            self._matrices.pop(collection.number, None)

    def _rank(self, sql: Sql, collection: Collection, query: Query) -> Scores:
        depth = query.limit + (FUSION_DEPTH if query.embedding else 0)
        by_words = self._by_words(sql, collection, query, depth)
        if not by_words:
            depth = query.limit  # There is no other ranking to fuse with.
        cosines: Scores = {}
        if query.embedding and collection.dimensions:
            vector = normalized(query.embedding)
            in_database = self.pgvector.can_search(sql, len(vector))
            search = self._in_database if in_database else self._in_memory
            nearest, others = search(sql, collection, query, vector, depth, by_words)
            cosines = {seq: cosine for seq, cosine in nearest.items() if cosine > 0} | others
        return dict(list(fuse(by_words, cosines).items())[: query.limit])

    def _by_words(self, sql: Sql, collection: Collection, query: Query, limit: int) -> Scores:
        index, values = text_index(sql, PASSAGE_WORDS), list[str]()
        condition = f"AND {within(collection.seqs, f'w.{index.key}')}"
        if query.label_groups:
            select, values = _matching_passages(collection, query)
            condition += f" AND EXISTS ({select} AND p.seq = w.{index.key})"

        def best_of(ranking: str, word_values: list[Any]) -> Scores:
            best = f"{ranking} ORDER BY score DESC, seq LIMIT ?"
            return dict(sql.rows(best, *word_values, *values, limit))

        for words in query_words(query.text, collection.languages), query_characters(query.text):
            if not words:
                continue
            if isinstance(index, TsvectorIndex) and (
                shortlist := self._sample_of(sql, collection).shortlist(words)
            ):
                found = best_of(*index.ranking(words, condition, shortlist))
                if len(found) == limit:  # Otherwise, passages with commoner words are needed too.
                    return found
            if found := best_of(*index.ranking(words, condition)):
                return found
        return {}

    def _sample_of(self, sql: Sql, collection: Collection) -> WordSample:
        """The collection's cached sample, which is renewed once a tenth of its passages are new."""
        taken_at, sample = self._samples.get(collection.number, (0, None))
        if sample is None or collection.next_passage - taken_at > sample.total / 10:
            taken_at = collection.next_passage
            sample = WordSample(sql, collection.seqs, count_passages(sql, collection))
        with self._lock:
            # This moves it to the end, so the least recently used is evicted first.
            self._samples.pop(collection.number, None)
            self._samples[collection.number] = taken_at, sample
            if len(self._samples) > _CACHED_SAMPLES:
                del self._samples[next(iter(self._samples))]
        return sample

    def _in_database(
        self,
        sql: Sql,
        collection: Collection,
        query: Query,
        vector: "Matrix",
        limit: int,
        by_words: Scores,
    ) -> tuple[Scores, Scores]:
        row_filter = RowFilter()
        if query.label_groups:
            select, values = _matching_passages(collection, query)
            is_few = has_few_rows(sql, select, *values)
            row_filter = RowFilter(f"AND v.seq IN ({select})", tuple(values), is_few)
        return self.pgvector.search(sql, collection.seqs, vector, row_filter, limit, by_words)

    def _in_memory(
        self,
        sql: Sql,
        collection: Collection,
        query: Query,
        vector: "Matrix",
        limit: int,
        by_words: Scores,
    ) -> tuple[Scores, Scores]:
        """The cosines of the nearest passages, and of those that were found by words."""
        import numpy as np

        with self._lock:
            cached = self._matrices.pop(collection.number, None)
            if cached is None or cached.revision != collection.revision:
                cached = None  # The old matrix is freed before the new one is read.
                found, matrix = read_vectors(sql, collection.seqs, len(vector))
                cached = _Embeddings(collection.revision, np.array(found, np.int64), matrix)
            self._matrices[collection.number] = cached
            if len(self._matrices) > MAX_CACHED_COLLECTIONS:
                del self._matrices[next(iter(self._matrices))]
        _, seqs, matrix = cached
        cosines = np.minimum(matrix @ vector, 1)
        if query.label_groups:
            select, values = _matching_passages(collection, query)
            passing = np.isin(seqs, [seq for (seq,) in sql.rows(select, *values)])
            seqs, cosines = seqs[passing], cosines[passing]

        def scores(rows: Any) -> Scores:
            return dict(zip(seqs[rows].tolist(), cosines[rows].tolist(), strict=True))

        top = (
            np.argpartition(cosines, -limit)[-limit:] if len(seqs) > limit else np.arange(len(seqs))
        )
        return scores(top[np.argsort(-cosines[top])]), scores(np.isin(seqs, list(by_words)))


def _matching_passages(collection: Collection, query: Query) -> tuple[str, list[str]]:
    """A SELECT of the seqs whose documents pass `where`, and its values."""
    select = f"SELECT p.seq FROM cyclops_passages p WHERE {within(collection.seqs, 'p.seq')}"
    for group in query.label_groups:
        select += (
            " AND EXISTS (SELECT 1 FROM cyclops_document_labels WHERE document = p.document "
            f"AND label IN ({', '.join('?' * len(group))}))"
        )
    return select, [label for group in query.label_groups for label in group]


def _read_passages(sql: Sql, name: str, scores: Scores) -> list[Passage]:
    """Read the passages. The name is checked, as SQLite may reuse a cleared collection's number."""
    if not scores:
        return []
    rows = sql.rows(
        "SELECT p.seq, text, id, title, headings, page, metadata FROM cyclops_passages p "
        "JOIN cyclops_documents d ON d.seq = p.document "
        f"WHERE p.seq IN ({', '.join('?' * len(scores))}) "
        "AND collection = (SELECT seq FROM cyclops_collections WHERE name = ?)",
        *(*scores, name),
    )
    best = max(scores.values())
    found = {
        seq: Passage(
            text=text,
            document_id=id,
            title=title,
            heading=["", *json.loads(headings)][-1],
            page=page,
            score=scores[seq] / best if best else 1.0,
            metadata=json.loads(metadata),
        )
        for seq, text, id, title, headings, page, metadata in rows
    }
    return [found[seq] for seq in scores if seq in found]
