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
from cyclops.memory._sessions.entries import EntryRow, Saving
from cyclops.memory._sessions.leases import Lease, Worker, live_holder
from cyclops.memory._sessions.listing import delete_session
from cyclops.toolkit import CancellationToken
from cyclops.toolkit._addons import PerProcess, call_soon, log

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
        row = EntryRow(
            *(self.id, position, saved_at, _digest(entry), entry),
            *(worker.id if keeps_lease else None, _digest(after), self.takes_over, worker.id),
        )
        await self._write(worker, row, self._along_with(position, entry), lease)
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

    async def _write(
        self,
        worker: Worker,
        row: EntryRow,
        along: Callable[[Sql], None] | None,
        lease: Lease | None,
    ) -> None:
        """A run under way waits out an outage, since it may hold a result that nobody else has."""
        timeout, has_warned = self._database.driver.timeout, False
        patience = _DEFAULT_PATIENCE_S if math.isinf(timeout) else timeout * _TIMEOUTS_OF_PATIENCE
        deadline = time.monotonic() + patience
        shares_commit = along is None and worker.commits.takes(row)
        while True:
            saving = worker.commits.add(row) if shares_commit else self._start(worker, row, along)
            try:
                with contextlib.suppress(asyncio.CancelledError):  # It comes only after the end.
                    await saving
                if saving.result():
                    return
                shares_commit = False  # By itself, the row shows whether it was left out, and why.
            except Outage as outage:
                is_patient = lease and lease.has_written and not lease.token.is_cancelled
                if not is_patient or time.monotonic() > deadline:
                    raise
                if not has_warned:
                    log.warning("A save is tried again for up to %g s. %s", patience, outage)
                    has_warned = True
                await asyncio.sleep(_RETRY_EVERY_S)

    def _start(self, worker: Worker, row: EntryRow, along: Callable[[Sql], None] | None) -> Saving:
        def insert(sql: Sql) -> bool:
            if worker.insert(sql, [row], along):
                return True
            is_there = (
                "SELECT 1 FROM cyclops_entries "
                "WHERE session_id = ? AND position = ? AND saved_at = ? AND digest = ?"
            )
            if sql.rows(is_there, *row[:4]):  # An earlier try was saved, but its answer was lost.
                return True
            if live_holder(sql, self.id) not in (None, worker.id) and not self.takes_over:
                raise self._busy_error()
            if worker.insert(sql, [row], along):  # The holder may have been found dead just now.
                return True
            raise SessionConflict(
                f"Session {self.id!r} has been changed elsewhere since this agent read it."
            ).with_remedy("load", " Call load() to read what was saved.")

        saving = Saving()
        self._database.submit(insert).add_done_callback(
            lambda writing: call_soon(saving.get_loop(), lambda: saving.end_like(writing))
        )
        return saving

    def _busy_error(self) -> SessionBusy:
        return SessionBusy(
            f"Another run is using session {self.id!r}. Nothing was saved. Try again when it has "
            "ended. If its process has died on another machine, that is within 15 seconds."
        )


def _digest(entry: str) -> int:
    return int.from_bytes(hashlib.sha256(entry.encode()).digest()[:7])
