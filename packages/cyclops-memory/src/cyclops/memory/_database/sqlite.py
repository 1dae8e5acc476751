"""SQLite, in WAL mode."""

import contextlib
import math
import sqlite3
import time
from pathlib import Path
from typing import Literal

from cyclops.memory._database.driver import LOCK_WAIT_S, StoreError

_OLDEST_VERSION = (3, 35)  # The first with RETURNING.


class SqliteDriver:
    engine: Literal["sqlite", "postgresql"] = "sqlite"

    def __init__(self, path: str) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_VERSION:
            raise StoreError(
                f"A store needs SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}."
                " Use a newer build of Python, or PostgreSQL."
            )
        self.is_in_memory = path == ":memory:"
        self.locks_per_process = not self.is_in_memory
        self.timeout = math.inf
        self.name = path if self.is_in_memory else str(Path(path).expanduser().absolute())
        self.connections = 1 if self.is_in_memory else 4
        self.errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError)
        self.dialect = {
            "parameter": "?",
            "begin": "BEGIN IMMEDIATE",
            "serial": "INTEGER PRIMARY KEY",
            "name": "TEXT",
            "bytes": "BLOB",
            "vector": "BLOB",
            "clustered": "WITHOUT ROWID",
            "lock_against_delete": "",
            "tables": "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')",
            "now_ms": "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)",
            "lock_schema": "SELECT 1",
            # A transaction has the whole database to itself.
            "lock_name": "SELECT ?",
            "lock_rows": "",
            "lock_free_rows": "",
            "tenant": "substr(session_id, 1, instr(session_id, '/'))",
        }

    def connect(self) -> sqlite3.Connection:
        if not self.is_in_memory and not (path := Path(self.name)).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                path.touch(0o600, exist_ok=False)
        connection = sqlite3.connect(
            self.name, timeout=LOCK_WAIT_S, isolation_level=None, check_same_thread=False
        )
        try:
            # The record that a tool has started has to outlive a power cut, too.
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA fullfsync = ON")  # On macOS, fsync stops short of the disk.
            # Syncing a log that is being overwritten costs half as much as syncing one that grows,
            # so start it over after 128 pages, and not after the usual 1,000.
            connection.execute("PRAGMA wal_autocheckpoint = 128")
            # Overwrite deleted rows, so that erased data cannot be recovered from the file.
            connection.execute("PRAGMA secure_delete = ON")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def is_usable(self, connection: sqlite3.Connection) -> bool:
        return True

    def is_out_of_space(self, error: Exception) -> bool:
        """A quota or a limit on the file's size shows only as a failed write."""
        name = getattr(error, "sqlite_errorname", None)
        return name in ("SQLITE_FULL", "SQLITE_IOERR_WRITE")

    def configure_database(self, connection: sqlite3.Connection) -> None:
        deadline = time.monotonic() + LOCK_WAIT_S
        while True:  # SQLite's busy timeout does not cover a change of journal mode.
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
