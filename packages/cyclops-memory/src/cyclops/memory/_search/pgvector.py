"""Searching embeddings in PostgreSQL, with pgvector.

Each large collection, and a large graph, has an HNSW index of its own. In a shared index, other
collections' passages would crowd out the ones that are looked for.
"""

import contextlib
import math
import threading
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from cyclops.memory._database.driver import Driver, Sql
from cyclops.memory._search.fusion import Scores
from cyclops.memory._search.vector_table import as_array, within
from cyclops.toolkit._addons import log

if TYPE_CHECKING:
    from cyclops.memory._search.vector_table import Matrix

MAX_EXACT_ROWS = 5000
MAX_INDEXED_DIMENSIONS = 4000
_CANDIDATES = 100  # HNSW's ef_search. More is slower, and misses less.
_RETRY_BUILD_AFTER_S = 60

_SCHEMA_OF_EXTENSION = """
    SELECT CAST(CAST(extnamespace AS regnamespace) AS TEXT) FROM pg_extension
    WHERE extname = 'vector' AND has_schema_privilege(extnamespace, 'USAGE')
    AND CAST(string_to_array(extversion, '.') AS INTEGER[]) >= ARRAY[0, 8]"""
_IS_OFFERED = "SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"
_IS_VALID = "SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass(?)"
_ANY_BUILD = "SELECT 1 FROM pg_stat_progress_create_index WHERE datname = current_database()"


class RowFilter(NamedTuple):
    """An extra condition on the row `v`. With `is_few`, so few rows pass that no index is used."""

    condition: str = ""
    values: tuple[Any, ...] = ()
    is_few: bool = False


def has_few_rows(sql: Sql, select: str, *values: Any) -> bool:
    count = f"SELECT COUNT(*) FROM ({select} LIMIT {MAX_EXACT_ROWS + 1}) AS some_rows"
    return bool(sql.rows(count, *values)[0][0] <= MAX_EXACT_ROWS)


class Pgvector:
    """What this process knows of a database's extension and indexes."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._schema: str | None = None  # Empty if the extension cannot be used.
        self._built: set[str] = set()
        self._tried_at: dict[str, float] = {}

    def can_search(self, sql: Sql, dimensions: int) -> bool:
        if sql.engine != "postgresql" or dimensions > MAX_INDEXED_DIMENSIONS:
            return False
        if self._schema is None:
            if not sql.rows(_SCHEMA_OF_EXTENSION) and sql.rows(_IS_OFFERED):
                with contextlib.suppress(*self._driver.errors):  # Most roles may not do this.
                    sql("CREATE EXTENSION IF NOT EXISTS vector WITH SCHEMA public")
            self._schema = next((name for (name,) in sql.rows(_SCHEMA_OF_EXTENSION)), "")
        return bool(self._schema)

    def search(
        self,
        sql: Sql,
        seqs: range,
        query: "Matrix",
        row_filter: RowFilter,
        limit: int,
        also: Iterable[int] = (),
    ) -> tuple[Scores, Scores]:
        """The cosines of the nearest rows, the best first, and those of the rows in `also`."""
        array, size = as_array(query), len(query)
        rows = f"FROM cyclops_vectors v WHERE {_rows_of(seqs, size)}"
        product = self._product("vector", size)
        narrowed = f"{rows} {row_filter.condition}"
        found = []
        if not row_filter.is_few and self.has_index(sql, seqs, size):
            # Sorting is turned off because the planner may not know yet how many rows there are.
            # An iterative scan goes on past rows that are dead or fail the condition.
            found = sql.rows_with_settings(
                "SET LOCAL enable_sort = off; SET LOCAL jit = off; "
                f"SET LOCAL hnsw.ef_search = {max(_CANDIDATES, limit)}; "
                "SET LOCAL hnsw.iterative_scan = relaxed_order",
                f"SELECT seq, {self._product('halfvec', size)} AS product {narrowed} "
                "ORDER BY product LIMIT ?",
                *(array, *row_filter.values, limit),
            )
        if len(found) < limit:
            found = sql.rows(
                f"SELECT seq, {product} AS product {narrowed} ORDER BY product, seq DESC LIMIT ?",
                *(array, *row_filter.values, limit),
            )
        nearest, others = _cosines(found), []
        if missing := [seq for seq in also if seq not in nearest]:
            others = sql.rows(f"SELECT seq, {product} {rows} AND seq = ANY(?)", array, missing)
        return nearest, _cosines(others)

    def has_index(self, sql: Sql, seqs: range, dimensions: int) -> bool:
        """Whether the index is ready. If it is needed but missing, this starts to build it."""
        name = _index_name(seqs, dimensions)
        if name in self._built or sql.rows(_IS_VALID, name) == [(True,)]:
            self._built.add(name)
            return True
        rows = _rows_of(seqs, dimensions)
        has_waited = time.monotonic() - self._tried_at.get(name, -math.inf) > _RETRY_BUILD_AFTER_S
        if has_waited and not has_few_rows(sql, f"SELECT 1 FROM cyclops_vectors WHERE {rows}"):
            self._tried_at[name] = time.monotonic()
            if not sql.rows(_ANY_BUILD):  # Two builds on one table can deadlock.
                schema = self._schema
                # An index that is not valid, and is not being built, is left from a failed build.
                is_left_over = sql.rows(_IS_VALID, name) == [(False,)]
                self._in_background(
                    f"REINDEX INDEX CONCURRENTLY {name}"
                    if is_left_over
                    else f"CREATE INDEX CONCURRENTLY IF NOT EXISTS {name} ON cyclops_vectors USING "
                    f"hnsw (CAST(embedding AS {schema}.halfvec({dimensions})) "
                    f"{schema}.halfvec_ip_ops) WHERE {rows}"
                )
        return False

    def drop_index(self, sql: Sql, seqs: range, dimensions: int) -> None:
        name = _index_name(seqs, dimensions)
        self._built.discard(name)
        if sql.engine == "postgresql" and sql.rows(_IS_VALID, name):
            self._in_background(f"DROP INDEX CONCURRENTLY IF EXISTS {name}")

    def _product(self, type: str, dimensions: int) -> str:
        """The negative of the product of a row's embedding and a parameter."""
        sized = f"{self._schema}.{type}({dimensions})"
        parameter = f"CAST(CAST(? AS REAL[]) AS {sized})"
        return f"CAST(embedding AS {sized}) OPERATOR({self._schema}.<#>) {parameter}"

    def _in_background(self, statement: str) -> None:
        """Start a statement. The server finishes it even if this process exits."""

        def work() -> None:
            try:
                with contextlib.closing(self._driver.connect()) as connection:
                    connection.silence_limit = math.inf
                    connection.execute(statement)
            except self._driver.errors as error:
                log.warning("Cannot update the vector indexes of %s: %s", self._driver.name, error)

        threading.Thread(target=work, name="cyclops-index", daemon=True).start()


def _rows_of(seqs: range, dimensions: int) -> str:
    return f"{within(seqs)} AND dimensions = {dimensions}"


def _index_name(seqs: range, dimensions: int) -> str:
    return f"cyclops_nearest_{seqs.start // len(seqs)}_{dimensions}"


def _cosines(rows: list[Any]) -> Scores:
    return {seq: min(-product, 1.0) for seq, product in sorted(rows, key=lambda row: row[1])}
