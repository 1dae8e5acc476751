"""Inserting entries. On SQLite, those that wait at the same time share one commit."""

import asyncio
import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from cyclops.memory._database.database import Database
from cyclops.memory._database.driver import Sql, StoreError
from cyclops.toolkit._addons import call_soon

# For a query on a table that has a column `worker`.
WORKER_IS_ALIVE = (
    "EXISTS (SELECT 1 FROM cyclops_workers w WHERE w.id = worker AND expires_at > {now_ms})"
)
_ROWS_IN_A_COMMIT = 256
_LONGEST_SHARED_ENTRY = 2**16  # A long one would delay the others, and could fail them all.


class EntryRow(NamedTuple):
    session_id: str
    position: int
    saved_at: int
    digest: int
    entry: str
    lease_holder: str | None
    previous_digest: int
    takes_over: bool
    writer: str


def insert_entries(sql: Sql, rows: Sequence[EntryRow]) -> bool:
    """Whether all were inserted. One that has missed an entry, or meets a lease, is left out."""
    values = [value for row in rows for value in row]
    return bool(sql(_insert_statement(len(rows)), *values).rowcount == len(rows))


@functools.cache
def _insert_statement(count: int) -> str:
    """It is one statement, so that a frozen process keeps no lock.

    The columns are the fields of `EntryRow`. Checking the previous entry's digest stops a writer
    whose session was deleted and has been started again.
    """
    return f"""
        INSERT INTO cyclops_entries (session_id, position, saved_at, digest, entry, worker)
        SELECT column1, column2, column3, column4, column5, column6
        FROM (VALUES {", ".join(["(?, ?, ?, ?, ?, ?, ?, ?, ?)"] * count)}) AS new_entries
        WHERE column2 = 0 OR EXISTS (
            SELECT 1 FROM cyclops_entries
            WHERE session_id = column1 AND position = column2 - 1 AND digest = column7
            AND (column8 OR worker IS NULL OR worker = column9 OR NOT {WORKER_IS_ALIVE})
            {{lock_against_delete}})
        ON CONFLICT DO NOTHING"""


class Saving(asyncio.Future[bool]):
    """A shutdown cancels every task, but a run has to learn whether its entry was saved."""

    def cancel(self, msg: Any = None) -> bool:
        return False

    def end_like(self, writing: Future[bool]) -> None:
        if error := writing.exception():
            self.set_exception(error)
        else:
            self.set_result(writing.result())


class SharedCommits:
    """While one commit waits for the disk, the rows for the next one gather."""

    def __init__(
        self, database: Database, insert: Callable[[Sql, Sequence[EntryRow]], bool]
    ) -> None:
        self._database, self._insert = database, insert
        self._waiting: list[tuple[EntryRow, Saving]] = []
        self._lock = threading.Lock()
        self._is_committing = False

    def takes(self, row: EntryRow) -> bool:
        """PostgreSQL shares commits by itself, and there one locked row would stall the rest."""
        return self._database.driver.engine == "sqlite" and len(row.entry) <= _LONGEST_SHARED_ENTRY

    def add(self, row: EntryRow) -> Saving:
        """The result is false if any row of that commit was left out, which may be this one."""
        saving = Saving()
        with self._lock:
            self._waiting.append((row, saving))
            was_committing, self._is_committing = self._is_committing, True
        if not was_committing:
            self._start_commit()
        return saving

    def _start_commit(self) -> None:
        batch: list[tuple[EntryRow, Saving]] = []

        def take_batch() -> list[EntryRow]:
            """This is called as late as can be, so that more rows have gathered."""
            with self._lock:
                if not batch:
                    batch.extend(self._waiting[:_ROWS_IN_A_COMMIT])
                    del self._waiting[:_ROWS_IN_A_COMMIT]
            return [row for row, _ in batch]

        def end(writing: Future[bool]) -> None:
            take_batch()  # A failure may have come before any rows were taken.
            by_loop: dict[asyncio.AbstractEventLoop, list[Saving]] = {}
            for _, saving in batch:
                by_loop.setdefault(saving.get_loop(), []).append(saving)
            with self._lock:
                has_more = self._is_committing = bool(self._waiting)
            for loop, savings in by_loop.items():
                call_soon(loop, functools.partial(_end_all, savings, writing))
            if has_more:
                self._start_commit()

        try:
            writing = self._database.submit(lambda sql: self._insert(sql, take_batch()))
        except (StoreError, RuntimeError) as error:  # The store or Python is shutting down.
            writing = Future()
            writing.set_exception(error)
        writing.add_done_callback(end)


def _end_all(savings: list[Saving], writing: Future[bool]) -> None:
    for saving in savings:
        saving.end_like(writing)
