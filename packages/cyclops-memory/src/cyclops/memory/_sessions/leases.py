"""Leases, by which a live run keeps other writers out of its session.

A lease is a row of `cyclops_values` in the empty namespace, which no program can name, so it needs
no change of schema. Its entry is the expiry in milliseconds, a space and the holder. Times are the
database's own, since workers' clocks differ.
"""

import asyncio
import contextlib
import threading
import time
import uuid
from concurrent.futures import Future
from functools import partial

from cyclops.memory._database.database import Database
from cyclops.memory._database.driver import Sql, StoreError
from cyclops.memory._records.rows import placeholders
from cyclops.toolkit._addons import log

LEASE_S, RENEW_EVERY_S = 14.0, 3.0
_RELEASE_WAIT_S = 3
_BATCH = 500
# The expiry is compared as text, because the query planner may also apply a cast to the entries
# of other namespaces, which are not numbers.
_IS_LIVE = "substr(cyclops_values.entry, 1, 13) > CAST({now_ms} AS TEXT)"
_HOLDER = "substr(cyclops_values.entry, 15)"
_ENTRY = "CAST({now_ms} + ? AS TEXT) || ' ' || "
LEASED_BY_ANOTHER = (  # Its parameters are the session's id and the caller's holder name.
    "EXISTS (SELECT 1 FROM cyclops_values "
    f"WHERE namespace = '' AND key = ? AND {_IS_LIVE} AND {_HOLDER} <> ?)"
)


class Leases:
    """The leases that this process has taken in one database.

    A thread renews them, so that a tool or hook which blocks the event loop does not lose one.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._session_by_holder: dict[str, str] = {}
        self._lock = threading.Lock()
        self._is_renewing = False

    async def take(self, session_id: str) -> str | None:
        """Take the lease and return the holder's name, or `None` if another run has it."""
        holder = uuid.uuid4().hex
        taking = self._database.submit(lambda sql: _take(sql, session_id, holder))
        try:
            if not await asyncio.wrap_future(taking):
                return None
        except asyncio.CancelledError:  # The statement may still take the lease.
            taking.add_done_callback(lambda _: self._start_release(session_id, holder))
            raise
        with self._lock:
            self._session_by_holder[holder] = session_id
            if not self._is_renewing:
                threading.Thread(target=self._renew_all, name="cyclops-leases", daemon=True).start()
                self._is_renewing = True
        return holder

    async def release(self, session_id: str, holder: str) -> None:
        """A failure is not raised: the run has its outcome, and the lease lapses by itself."""
        with self._lock:
            del self._session_by_holder[holder]
        if releasing := self._start_release(session_id, holder):
            waiting = asyncio.wrap_future(releasing)
            waiting.add_done_callback(lambda done: done.cancelled() or done.exception())
            await asyncio.wait([waiting], timeout=_RELEASE_WAIT_S)

    def _start_release(self, session_id: str, holder: str) -> Future[object] | None:
        statement = f"DELETE FROM cyclops_values WHERE namespace = '' AND key = ? AND {_HOLDER} = ?"
        with contextlib.suppress(StoreError, RuntimeError):  # The store or Python is shutting down.
            return self._database.submit(lambda sql: sql(statement, session_id, holder).rowcount)
        return None

    def _renew_all(self) -> None:
        while True:
            time.sleep(RENEW_EVERY_S)
            with self._lock:
                leases = list(self._session_by_holder.items())
                if not leases:
                    self._is_renewing = False
                    return
            try:
                # This is not waited for, so that a stalled connection cannot delay the next one.
                self._database.submit(partial(_renew, leases)).add_done_callback(_log_failure)
            except (StoreError, RuntimeError) as error:
                log.debug("Leases were not renewed: %s", error)


def delete_lease(sql: Sql, session_id: str) -> None:
    sql("DELETE FROM cyclops_values WHERE namespace = '' AND key = ?", session_id)


def _take(sql: Sql, session_id: str, holder: str) -> bool:
    statement = (
        f"INSERT INTO cyclops_values (namespace, key, entry) VALUES ('', ?, {_ENTRY} ?) "
        f"ON CONFLICT (namespace, key) DO UPDATE SET entry = excluded.entry WHERE NOT {_IS_LIVE}"
    )
    return bool(sql(statement, session_id, int(LEASE_S * 1000), holder).rowcount)


def _renew(leases: list[tuple[str, str]], sql: Sql) -> None:
    for start in range(0, len(leases), _BATCH):
        holders, ids = zip(*leases[start : start + _BATCH], strict=True)
        sql(
            f"UPDATE cyclops_values SET entry = {_ENTRY} {_HOLDER} WHERE namespace = '' "
            f"AND key IN ({placeholders(ids)}) AND {_HOLDER} IN ({placeholders(holders)})",
            *(int(LEASE_S * 1000), *ids, *holders),
        )


def _log_failure(renewal: Future[None]) -> None:
    if error := renewal.exception():
        log.warning("Exclusive sessions may lapse, since their leases were not renewed. %s", error)
