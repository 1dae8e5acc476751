"""A pool of connections that keeps working after a database outage or a fork."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from cyclops.memory._database.driver import Driver, Outage, Sql, StoreError
from cyclops.toolkit._addons import PerProcess, WeakRegistry, process_key

T = TypeVar("T")


class ConnectionPool:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._idle: list[Sql] = []
        self._inherited: list[Sql] = []
        self._last_outage = -math.inf
        _pools.add(self)

    def run(self, work: Callable[[Sql], T], queued_at: float) -> T:
        driver = self._driver
        # Work that was queued before an outage fails at once. Otherwise each call in a long
        # queue would wait for its own timeout, one after the other.
        if queued_at < min(self._last_outage, time.monotonic() - driver.timeout):
            raise Outage(f"Cannot use the store {driver.name}: it does not answer.")
        began_at = time.monotonic()
        try:
            with _fork_guard.get():
                return self._run_on_connection(work)
        except driver.errors as error:
            cause = " ".join(str(error).split())
            is_outage = driver.engine == "postgresql" and self._last_outage >= began_at
            is_outage |= driver.is_out_of_space(error)
            message = f"Cannot use the store {driver.name}: {cause}"
            raise (Outage if is_outage else StoreError)(message) from None
        except (UnicodeDecodeError, RecursionError) as error:
            problem = f"The store {driver.name} is damaged: {type(error).__name__}."
            raise StoreError(problem, retryable=False) from None

    def close_idle(self) -> None:
        while sql := self._pop_idle():
            sql.connection.close()

    def release_idle(self) -> None:
        """Close the idle connections, unless that would lose an in-memory database."""
        if not self._driver.is_in_memory:
            self.close_idle()

    def has_inherited_connections_to(self, name: str) -> bool:
        connections = [*self._idle, *self._inherited] if name == self._driver.name else []
        return any(sql.process != process_key() for sql in connections)

    def _run_on_connection(self, work: Callable[[Sql], T]) -> T:
        sql = None
        try:
            sql = self._acquire()
            return work(sql)
        except self._driver.errors:
            if sql is None or not self._driver.is_usable(sql.connection):
                self._last_outage = time.monotonic()
                # The idle connections go to the same server, so they are probably broken too.
                self.release_idle()
            raise
        finally:
            if sql is not None:
                self._idle.append(sql)

    def _acquire(self) -> Sql:
        driver = self._driver
        while sql := self._pop_idle():
            if driver.is_usable(sql.connection):
                return sql
            sql.connection.close()
        if driver.locks_per_process and any(
            pool.has_inherited_connections_to(driver.name) for pool in _pools
        ):
            raise StoreError(
                f"{driver.name} was in use when this process was forked without Python's fork "
                "hooks, so writes could be lost. Use the store only after the fork."
            )
        return Sql(driver)

    def _pop_idle(self) -> Sql | None:
        """Skips a parent process's connections, which a fork in native code leaves here."""
        with contextlib.suppress(IndexError):
            while (sql := self._idle.pop()).process != process_key():
                if self._driver.is_in_memory:
                    break
                self._inherited.append(sql)
            return sql
        return None


class _ForkGuard:
    """Makes a fork wait for the statements under way, and closes every connection before it.

    SQLite tracks its file locks in the process's memory. A child that inherits that record takes
    no locks of its own, even on a new connection, and the parent's exit deletes its writes.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._running = self._forks = 0

    def __enter__(self) -> None:
        with self._changed:
            while self._forks:
                self._changed.wait()
            self._running += 1

    def __exit__(self, *error: object) -> None:
        with self._changed:
            self._running -= 1
            if self._forks:
                self._changed.notify_all()

    def before_fork(self) -> None:
        with self._changed:
            self._forks += 1
            self._changed.wait_for(lambda: not self._running)
        for pool in _pools:
            pool.release_idle()

    def after_fork(self) -> None:
        with self._changed:
            self._forks -= 1
            self._changed.notify_all()


_pools: WeakRegistry[ConnectionPool] = WeakRegistry()
_fork_guard = PerProcess(_ForkGuard)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _fork_guard.get().before_fork(),
        after_in_parent=lambda: _fork_guard.get().after_fork(),
    )
