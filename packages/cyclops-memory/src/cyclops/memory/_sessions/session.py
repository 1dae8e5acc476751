"""Saved conversations: one append-only log of entries for each."""

import asyncio
import contextlib
import hashlib
import math
import time
from collections.abc import Callable

from cyclops.core import SessionBusy, SessionConflict, StoreError
from cyclops.memory._database.database import (
    Database,
    require_name,
    require_storable,
)
from cyclops.memory._database.driver import Outage, Sql
from cyclops.memory._sessions.leases import WORKER_IS_ALIVE, Lease, Worker, live_holder
from cyclops.memory._sessions.listing import delete_session
from cyclops.toolkit import CancellationToken
from cyclops.toolkit._addons import PerProcess, log

# An append is one statement, so that a frozen process keeps no lock. Checking the previous entry's
# digest stops a writer whose session was deleted and has been started again.
_APPEND = f"""
    INSERT INTO cyclops_entries (session_id, position, saved_at, digest, entry, worker)
    SELECT ?, ?, ?, ?, ?, ? WHERE ? OR EXISTS (
        SELECT 1 FROM cyclops_entries WHERE session_id = ? AND position = ? AND digest = ?
        AND (? OR worker IS NULL OR worker = ? OR NOT {WORKER_IS_ALIVE}) {{lock_against_delete}})
    ON CONFLICT DO NOTHING"""
_TIMEOUTS_OF_PATIENCE = 3  # How long a run under way waits out an outage, in the store's timeouts.
_DEFAULT_PATIENCE_S = 90  # SQLite has no timeout.
_RETRY_EVERY_S = 0.5


class Session:
    """One conversation's entries. Implements core's `SessionLog`."""

    takes_over = False  # Whether it writes even while another run has the lease.

    def __init__(
        self, database: Database, id: str, worker: PerProcess[Worker], exclusive: bool = True
    ) -> None:
        self._database, self._worker, self._is_exclusive = database, worker, exclusive
        self.id = require_name(id, "A session id")

    async def read(self) -> list[str]:
        query = (
            "SELECT position, digest, entry FROM cyclops_entries WHERE session_id = ? ORDER BY 1"
        )

        def work(sql: Sql) -> list[str]:
            rows = sql.rows(query, self.id)
            for expected, (position, digest, entry) in enumerate(rows):
                if position != expected or not isinstance(entry, str) or digest != _digest(entry):
                    cause = "it is missing" if position != expected else "it has been changed"
                    problem = f"The session is damaged at entry {expected}: {cause}."
                    raise StoreError(f"{problem} Restore or delete {self.id!r}.", retryable=False)
            return [entry for _, _, entry in rows]

        return await self._database.run(work)

    async def append(
        self, position: int, entry: str, after: str, lease: Lease | None = None
    ) -> None:
        require_storable(entry, "One step of the conversation")
        worker, saved_at = self._worker.get(), time.time_ns() // 1000
        if worker.leases.get(self.id, lease) is not lease and not self.takes_over:
            raise self._busy_error()
        keeps_lease = bool(lease and lease.worker and not lease.is_ending)
        if lease is not None:
            lease.may_be_in_database |= keeps_lease
        row = self.id, position, saved_at, _digest(entry), entry, worker.id if keeps_lease else None
        along = self._along_with(position, entry)

        def write(sql: Sql) -> None:
            began_at, renews = time.monotonic(), keeps_lease and worker.needs_renewal
            with sql.transaction() if renews or along else contextlib.nullcontext():
                if renews:
                    worker.renew(sql)
                self._insert(sql, row, after)
                if along:
                    along(sql)
            if renews:
                worker.note_renewal(began_at)

        await self._write(write, lease)
        if lease is not None:
            lease.has_written, lease.may_be_in_database = True, keeps_lease
            if not keeps_lease:
                lease.leave()

    async def delete(self) -> bool:
        existed = await self._database.run(lambda sql: delete_session(sql, self.id))
        self._worker.get().leases.pop(self.id, None)
        return existed

    def _lease_for_run(self, token: CancellationToken) -> Lease | None:
        """Core calls this before each run. The database learns of it with the first entry."""
        worker = self._worker.get()
        lease = Lease(self.id, worker if self._is_exclusive else None, token)
        if self._is_exclusive:
            if self.takes_over:
                worker.leases[self.id] = lease
            elif worker.leases.setdefault(self.id, lease) is not lease:
                raise self._busy_error()
            worker.stay_alive_for(lease)
        return lease

    def _along_with(self, position: int, entry: str) -> Callable[[Sql], None] | None:
        """For a subclass: work that belongs in the same transaction as this entry."""

    async def _write(self, write: Callable[[Sql], None], lease: Lease | None) -> None:
        """A run under way waits out an outage, since it may hold a result that nobody else has."""
        timeout, has_warned = self._database.driver.timeout, False
        patience = _DEFAULT_PATIENCE_S if math.isinf(timeout) else timeout * _TIMEOUTS_OF_PATIENCE
        deadline = time.monotonic() + patience
        while True:
            writing = asyncio.wrap_future(self._database.submit(write))
            while not writing.done():
                # A shutdown cancels every task, but the run has to learn whether this was saved.
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.wait([writing])
            try:
                return writing.result()
            except Outage as outage:
                is_patient = lease and lease.has_written and not lease.token.is_cancelled
                if not is_patient or time.monotonic() > deadline:
                    raise
                if not has_warned:
                    log.warning("A save is tried again for up to %g s. %s", patience, outage)
                    has_warned = True
            await asyncio.sleep(_RETRY_EVERY_S)

    def _insert(
        self, sql: Sql, row: tuple[str, int, int, int, str, str | None], after: str
    ) -> None:
        position, own = row[1], self._worker.get().id
        before = position == 0, self.id, position - 1, _digest(after), self.takes_over, own
        if sql(_APPEND, *row, *before).rowcount:
            return
        is_there = (
            "SELECT 1 FROM cyclops_entries "
            "WHERE session_id = ? AND position = ? AND saved_at = ? AND digest = ?"
        )
        if sql.rows(is_there, *row[:4]):  # An earlier try was saved, but its answer was lost.
            return
        if live_holder(sql, self.id) not in (None, own) and not self.takes_over:
            raise self._busy_error()
        # The holder may have been found dead just now.
        if not sql(_APPEND, *row, *before).rowcount:
            raise SessionConflict(
                f"Session {self.id!r} has been changed elsewhere since this agent read it."
            ).with_remedy("load", " Call load() to read what was saved.")

    def _busy_error(self) -> SessionBusy:
        return SessionBusy(
            f"Another run is using session {self.id!r}. Nothing was saved. Try again when it has "
            "ended. If its process has died on another machine, that is within 15 seconds."
        )


def _digest(entry: str) -> int:
    return int.from_bytes(hashlib.sha256(entry.encode()).digest()[:7])
