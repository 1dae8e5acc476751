"""SQLite, in WAL mode."""

import contextlib
import sqlite3
import time
from pathlib import Path

from cyclops.memory._database import LOCK_WAIT_S


class SqliteDriver:
    def __init__(self, path: str) -> None:
        self._in_memory = path == ":memory:"
        self.name = path if self._in_memory else str(Path(path).expanduser().absolute())
        self.connections = 1 if self._in_memory else 4
        self.errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError)
        self.dialect = {
            "parameter": "?",
            "begin": "BEGIN IMMEDIATE",
            "serial": "INTEGER PRIMARY KEY",
            "name": "TEXT",
            "bytes": "BLOB",
            "clustered": "WITHOUT ROWID",
            "lock_against_delete": "",
            "tables": "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')",
            "lock_schema": "SELECT 1",
        }

    def connect(self) -> sqlite3.Connection:
        if not self._in_memory and not (path := Path(self.name)).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                path.touch(0o600, exist_ok=False)
        connection = sqlite3.connect(
            self.name, timeout=LOCK_WAIT_S, isolation_level=None, check_same_thread=False
        )
        try:
            # The record that a tool has started has to outlive a power cut, too.
            connection.execute("PRAGMA synchronous = FULL")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def is_usable(self, connection: sqlite3.Connection) -> bool:
        return True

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
