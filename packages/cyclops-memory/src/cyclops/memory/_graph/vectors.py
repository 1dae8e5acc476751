"""The embeddings of a graph as one matrix, kept in step with the database."""

import json
import threading
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cyclops.memory._database.driver import Sql
from cyclops.memory._records.rows import Filter, has_scope, labels_of, to_microseconds
from cyclops.memory._records.types import Fact
from cyclops.memory._search.vector_table import checked_query, normalized

_BATCH = 2000
_SCOPED = "scoped"  # The label of facts that have a scope. It is not stored in the database.


class Vectors:
    """Rows are only appended, so a changed or deleted fact leaves a dead row until a reload."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reset()

    def _reset(self) -> None:
        self._revision = 0
        self._matrix: NDArray[np.float32] = np.empty((0, 0), np.float32)
        self._seqs, self._starts, self._ends = array("q"), array("q"), array("q")
        self._row_of: dict[int, int] = {}
        self._rows_by_label: defaultdict[str, array[int]] = defaultdict(lambda: array("q"))

    def load(self, sql: Sql) -> None:
        with self._lock:
            self._catch_up(sql)

    def search(
        self,
        sql: Sql,
        embedding: Sequence[float],
        matching: Filter,
        limit: int,
        min_score: float,
        also: Iterable[int] = (),
    ) -> dict[int, float]:
        """The cosines of the most similar facts by seq, the best first, and then of `also`."""
        with self._lock:
            self._catch_up(sql)
            if not self._row_of:
                return {}
            query = checked_query(embedding, self._matrix.shape[1])
            scores = self._top_scores(query, matching, limit, min_score)
            others = [seq for seq in also if seq in self._row_of and seq not in scores]
            cosines = self._matrix[[self._row_of[seq] for seq in others]] @ query
            return scores | dict(zip(others, np.minimum(cosines, 1).tolist(), strict=True))

    def _top_scores(
        self, query: NDArray[np.float32], matching: Filter, limit: int, min_score: float
    ) -> dict[int, float]:
        matrix, rows = self._matrix[: len(self._seqs)], np.flatnonzero(self._filter_mask(matching))
        # Copying rows out costs more than multiplying them, so it pays only for a few.
        scores = matrix[rows] @ query if len(rows) < len(matrix) // 4 else (matrix @ query)[rows]
        top = np.argpartition(scores, -limit)[-limit:] if len(rows) > limit else range(len(rows))
        ranked = sorted(((float(scores[i]), self._seqs[rows[i]]) for i in top), reverse=True)
        return {seq: min(score, 1.0) for score, seq in ranked if score >= min_score}

    def _filter_mask(self, matching: Filter) -> NDArray[np.bool_]:
        assert matching.at is not None
        at = to_microseconds(matching.at)
        passing = (np.asarray(self._starts) <= at) & (at < np.asarray(self._ends))
        for group in matching.groups:
            has_one = np.zeros_like(passing)
            for label in self._rows_by_label.keys() & group:
                has_one[np.frombuffer(self._rows_by_label[label], np.int64)] = True
            passing &= has_one
        for excluded in (matching.without, _SCOPED if matching.unscoped_only else None):
            if excluded and excluded in self._rows_by_label:
                passing[np.frombuffer(self._rows_by_label[excluded], np.int64)] = False
        return passing

    def _catch_up(self, sql: Sql) -> None:
        ((revision,),) = sql.rows("SELECT graph_revision FROM cyclops_schema")
        if revision == self._revision:
            return
        if revision < self._revision or len(self._seqs) > 2 * len(self._row_of) + _BATCH:
            self._reset()  # The database was restored from a backup, or most rows are dead.
        changes = sql(
            "SELECT seq, valid_from, valid_until, record, embedding FROM cyclops_records "
            "WHERE revision > ?",
            self._revision,
        )
        while batch := changes.fetchmany(_BATCH):
            if not self._apply_changes(batch):
                changes.close()
                self._reset()
                self._catch_up(sql)
                return
        self._revision = revision

    def _apply_changes(self, batch: list[Any]) -> bool:
        """Add changed rows to the matrix. False if their embeddings have another size."""
        for seq, *_ in batch:
            if (row := self._row_of.pop(seq, None)) is not None:
                self._ends[row] = self._starts[row]
        if not (batch := [row for row in batch if row[-1] is not None]):
            return True
        added = np.frombuffer(b"".join(row[-1] for row in batch), "<f4").reshape(len(batch), -1)
        used, needed = len(self._seqs), len(self._seqs) + len(batch)
        if used and added.shape[1] != self._matrix.shape[1]:
            return False
        if needed > len(self._matrix):
            grown = np.empty((needed * 2, added.shape[1]), np.float32)
            grown[:used] = self._matrix[:used].reshape(used, added.shape[1])
            self._matrix = grown
        self._matrix[used:needed] = normalized(added)
        for row, (seq, start, end, record, _) in enumerate(batch, used):
            self._row_of[seq] = row
            self._seqs.append(seq)
            self._starts.append(start)
            self._ends.append(end)
            fields = json.loads(record)
            for label in labels_of(Fact, fields):
                self._rows_by_label[label].append(row)
            if has_scope(fields):
                self._rows_by_label[_SCOPED].append(row)
        return True
