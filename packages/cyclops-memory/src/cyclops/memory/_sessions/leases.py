"""Leases, by which a live run keeps other writers out of its session.

A session is leased while its last entry names a worker that is alive. So a run takes and releases
its lease by writing its first and last entries. A worker is one process's use of one database. It
stays alive by renewing its row of `cyclops_workers`, by the database's clock, which all share.
"""

import asyncio
import contextlib
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from cyclops.memory._database.database import Database
from cyclops.memory._database.driver import Sql, StoreError
from cyclops.memory._sessions.entries import (
    WORKER_IS_ALIVE,
    EntryRow,
    SharedCommits,
    insert_entries,
)
from cyclops.memory._sessions.processes import has_ended, this_process
from cyclops.toolkit import CancellationToken
from cyclops.toolkit._addons import log

LEASE_S, RENEW_EVERY_S = 14.0, 3.0
_RELEASE_WAIT_S = 3
_HOUR_MS = 3_600_000
LAST_POSITION = "(SELECT MAX(position) FROM cyclops_entries WHERE session_id = ?)"


class Worker:
    """A thread renews its row, so that a tool which blocks the event loop loses no lease."""

    def __init__(self, database: Database) -> None:
        self.id = f"{this_process()}/{uuid.uuid4().hex[:8]}"
        self.leases: dict[str, Lease] = {}  # By session. They keep this process's own runs apart.
        self._database = database
        self._users: set[object] = set()  # It is renewed while it has any.
        self._unreleased: set[str] = set()  # Sessions whose release has not reached the database.
        self._lock = threading.Lock()
        self._is_renewing = False
        self._renewed_at = -LEASE_S
        self.commits = SharedCommits(database, self.insert)

    def stay_alive_for(self, user: object) -> None:
        with self._lock:
            self._users.add(user)
            if not self._is_renewing:
                threading.Thread(
                    target=self._keep_renewing, name="cyclops-leases", daemon=True
                ).start()
                self._is_renewing = True

    def forget(self, user: object) -> None:
        self._users.discard(user)

    @property
    def needs_renewal(self) -> bool:
        return time.monotonic() - self._renewed_at > RENEW_EVERY_S * 2

    def renew(self, sql: Sql) -> None:
        """Call `note_renewal` once this is committed."""
        sql("DELETE FROM cyclops_workers WHERE expires_at < {now_ms} - ?", _HOUR_MS)
        sql(
            "INSERT INTO cyclops_workers VALUES (?, {now_ms} + ?) "
            "ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at",
            *(self.id, int(LEASE_S * 1000)),
        )

    def note_renewal(self, began_at: float) -> None:
        self._renewed_at = began_at

    def insert(
        self,
        sql: Sql,
        rows: Sequence[EntryRow],
        in_same_commit: Callable[[Sql], None] | None = None,
    ) -> bool:
        """Whether all were inserted. A lease that they take is valid from the same commit on."""
        began_at = time.monotonic()
        renews = self.needs_renewal and any(row.lease_holder for row in rows)
        if not (renews or in_same_commit):
            return insert_entries(sql, rows)
        with sql.transaction():
            if renews:
                self.renew(sql)
            are_inserted = insert_entries(sql, rows)
            if are_inserted and in_same_commit:
                in_same_commit(sql)
        if renews:
            self.note_renewal(began_at)
        return are_inserted

    def start_release(self, session_id: str) -> Future[None] | None:
        """For a lease that no last entry has released. A failure is tried again at each renewal."""
        self._unreleased.add(session_id)
        with contextlib.suppress(StoreError, RuntimeError):  # The store or Python is shutting down.
            return self._database.submit(self._release_all)
        return None

    def _release_all(self, sql: Sql) -> None:
        for id in list(self._unreleased):
            if id not in self.leases:
                sql(
                    "UPDATE cyclops_entries SET worker = NULL "
                    f"WHERE session_id = ? AND position = {LAST_POSITION} AND worker = ?",
                    *(id, id, self.id),
                )
            self._unreleased.discard(id)

    def _keep_renewing(self) -> None:
        def work(sql: Sql) -> None:
            began_at = time.monotonic()
            with sql.transaction():
                self.renew(sql)
            self.note_renewal(began_at)
            self._release_all(sql)

        while True:
            time.sleep(RENEW_EVERY_S)
            with self._lock:
                if not self._users:
                    self._is_renewing = False
                    return
            try:
                # This is not waited for, so that a stalled connection cannot delay the next one.
                self._database.submit(work).add_done_callback(_log_failure)
            except (StoreError, RuntimeError) as error:
                log.debug("Leases were not renewed: %s", error)


class Lease:
    """One run's use of a session. Without a `worker` it keeps nobody out."""

    def __init__(self, session_id: str, worker: Worker | None, token: CancellationToken) -> None:
        self.session_id, self.worker, self.token = session_id, worker, token
        self.is_ending = False  # Core sets it before the run's last entry, which then releases it.
        self.has_written = self.may_be_in_database = False

    async def release(self) -> None:
        """A failure is not raised: the run has its outcome, and the lease lapses by itself."""
        if (worker := self.leave()) and self.may_be_in_database:
            self.may_be_in_database = False
            if releasing := worker.start_release(self.session_id):
                waiting = asyncio.wrap_future(releasing)
                waiting.add_done_callback(lambda done: done.cancelled() or done.exception())
                await asyncio.wait([waiting], timeout=_RELEASE_WAIT_S)

    def leave(self) -> Worker | None:
        """Let this process's other runs in."""
        worker, self.worker = self.worker, None
        if worker is not None:
            worker.forget(self)
            if worker.leases.get(self.session_id) is self:
                del worker.leases[self.session_id]
        return worker


def live_holder(sql: Sql, session_id: str) -> str | None:
    """The worker that has the lease. One whose process has ended on this machine loses it now."""
    query = (
        "SELECT worker FROM cyclops_entries "
        f"WHERE session_id = ? AND position = {LAST_POSITION} AND {WORKER_IS_ALIVE}"
    )
    holders: list[str] = [holder for (holder,) in sql.rows(query, session_id, session_id)]
    return next((holder for holder in holders if not remove_if_ended(sql, holder)), None)


def remove_if_ended(sql: Sql, worker_id: str) -> bool:
    if is_over := has_ended(worker_id.rpartition("/")[0]):
        sql("DELETE FROM cyclops_workers WHERE id = ?", worker_id)
    return is_over


def _log_failure(renewal: Future[None]) -> None:
    if error := renewal.exception():
        log.warning("The leases on sessions may lapse, since they were not renewed. %s", error)
