"""Ranking facts by their embeddings: in the database if it has pgvector, or else in memory."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from cyclops.memory._database.driver import Sql
from cyclops.memory._records.rows import Filter, placeholders, sql_condition
from cyclops.memory._search.fusion import Scores
from cyclops.memory._search.pgvector import Pgvector, RowFilter, has_few_rows
from cyclops.memory._search.vector_table import GRAPH_SEQS, checked_query

if TYPE_CHECKING:
    from cyclops.memory._graph.vectors import Vectors


class VectorSearch(NamedTuple):
    pgvector: Pgvector
    in_memory: "Callable[[], Vectors]"

    def prepare(self, sql: Sql) -> None:
        if dimensions := self._dimensions_in_database(sql):
            self.pgvector.has_index(sql, GRAPH_SEQS, dimensions)
        else:
            self.in_memory().load(sql)

    def search(
        self,
        sql: Sql,
        embedding: Sequence[float],
        matching: Filter,
        limit: int,
        min_score: float,
        also: Iterable[int],
    ) -> Scores:
        """The cosines of the most similar facts by seq, the best first, and then of `also`."""
        if not (dimensions := self._dimensions_in_database(sql)):
            return self.in_memory().search(sql, embedding, matching, limit, min_score, also)
        query, (condition, values) = checked_query(embedding, dimensions), sql_condition(matching)
        labelled = "SELECT 1 FROM cyclops_labels WHERE label IN ({})"
        row_filter = RowFilter(
            f"AND EXISTS (SELECT 1 FROM cyclops_records r WHERE r.seq = v.seq {condition})",
            tuple(values),
            any(has_few_rows(sql, labelled.format(placeholders(g)), *g) for g in matching.groups),
        )
        nearest, others = self.pgvector.search(sql, GRAPH_SEQS, query, row_filter, limit, also)
        kept = {seq for seq, cosine in nearest.items() if cosine >= min_score} | {*also}
        return {seq: cosine for seq, cosine in (nearest | others).items() if seq in kept}

    def _dimensions_in_database(self, sql: Sql) -> int | None:
        """The size of the graph's embeddings, if it has any and pgvector can search them."""
        if sql.engine != "postgresql":
            return None
        dimensions: int | None = sql.rows("SELECT MAX(dimensions) FROM cyclops_records")[0][0]
        return dimensions if dimensions and self.pgvector.can_search(sql, dimensions) else None
