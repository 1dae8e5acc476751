"""A workspace's files before and after each call that may change them, in one SQLite file.

It is apart from any repository, so it works outside one and never touches the user's.
"""

import contextlib
import functools
import hashlib
import os
import sqlite3
import stat
import threading
import time
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_data_path

from cyclops.cli._undo.tree import (
    UNSAVED,
    Found,
    Stamp,
    Version,
    change_times_in,
    differences,
    stamp_of,
)
from cyclops.toolkit._workspace.folder import READ
from cyclops.toolkit._workspace.jail import Jail
from cyclops.toolkit._workspace.secret_files import KEY_NAME, SecretFiles, is_key
from cyclops.toolkit._workspace.tracked import TrackedFiles

_MAX_FILE_BYTES = 64 * 2**20
_MAX_NEW_BYTES = 2**30
_KEPT_DAYS, _DAY_S = 30, 86_400
# A file can be written twice within one tick of its file system's clock, and keep its stamp.
_FINE_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, mode, size, changed, inode, content);
CREATE TABLE IF NOT EXISTS contents (digest TEXT PRIMARY KEY, data BLOB);
CREATE TABLE IF NOT EXISTS changes (
    id INTEGER PRIMARY KEY, prompt, time, path, old_mode, old_content, new_mode, new_content,
    is_certain
);
CREATE INDEX IF NOT EXISTS changes_by_prompt ON changes (prompt);
CREATE TABLE IF NOT EXISTS calls (id INTEGER PRIMARY KEY AUTOINCREMENT, prompt, process);
CREATE TABLE IF NOT EXISTS ended_calls (began_ns, ended_ns);
CREATE TABLE IF NOT EXISTS pruned (time);
"""


class Change(NamedTuple):
    """All that the agent did to one path. None stands for a path that does not exist."""

    path: str
    before: Version | None
    after: Version | None
    now: Version | None
    is_shared: bool
    """Whether someone else has, or may have, changed it too since the agent first did."""


class History:
    """The record of one workspace's changes. Its methods block, so call them on a thread.

    Without `is_saved`, the record is a temporary file.
    """

    def __init__(
        self, root: Path, allow_files: Collection[str], databases: Collection[Path], is_saved: bool
    ) -> None:
        self.root, self._is_saved = root, is_saved
        self.change_count = 0
        self._secrets = SecretFiles(Jail(root), allow_files)
        self._data_folder = user_data_path("cyclops", appauthor=False).resolve()
        own = [path for path in (*databases, self._data_folder) if path.is_relative_to(root)]
        self._skipped = {".git", *(path.relative_to(root).as_posix() for path in own)}
        self._lock = threading.Lock()
        self._database: sqlite3.Connection | None = None
        self._start_by_own_call: dict[int, int] = {}
        self._loaded_at: int | None = None
        self._stamps: dict[str, Stamp] = {}
        self._versions: dict[str, Version] = {}

    def begin_call(self, prompt: str) -> int:
        """Start a call. What changes until `end_call` is the agent's work for this prompt."""
        with self._transaction() as database:
            self._record(database)
            row = prompt, os.getpid()
            call = database.execute("INSERT INTO calls VALUES (NULL, ?, ?)", row).lastrowid or 0
            self._start_by_own_call[call] = time.time_ns()
            return call

    def end_call(self, call: int) -> None:
        with self._transaction() as database:
            self._record(database)
            database.execute("DELETE FROM calls WHERE id = ?", [call])
            if began := self._start_by_own_call.pop(call, None):
                database.execute("INSERT INTO ended_calls VALUES (?, ?)", [began, time.time_ns()])

    def changes_for(self, prompts: Collection[str]) -> list[Change]:
        """The prompts' changes, sorted by path, so that a folder comes before its contents."""
        with self._transaction() as database:
            self._record(database)
            query = "SELECT * FROM changes WHERE prompt = ?"
            rows = sorted(row for prompt in prompts for row in database.execute(query, [prompt]))
            merged: dict[str, Change] = {}
            for _, _, _, name, old_mode, old, new_mode, new, is_certain in rows:
                path = os.fsdecode(name)
                before = Version(old_mode, old) if old_mode else None
                after = Version(new_mode, new) if new_mode else None
                first = merged.get(path) or Change(path, before, before, None, False)
                is_shared = first.is_shared or first.after != before or not is_certain
                merged[path] = Change(
                    path, first.before, after, self._versions.get(path), is_shared
                )
        return [
            change._replace(is_shared=change.is_shared or change.now != change.after)
            for _, change in sorted(merged.items())
            if change.before != change.after
        ]

    def with_folders_checked(self, changes: list[Change]) -> list[Change]:
        """Mark as shared each new opaque folder that has a file which no call wrote.

        Undo removes such a folder whole, and has no copy of what the user has put into it.
        """
        with self._transaction() as database:
            calls = database.execute("SELECT began_ns, ended_ns FROM ended_calls").fetchall()

        @functools.cache
        def is_during_a_call(changed: int) -> bool:
            return any(began - _tick_at(changed) <= changed <= ended for began, ended in calls)

        earlier_versions = {change.before for change in changes}
        checked = []
        for change in changes:
            now = change.now
            is_removed = now and now.is_folder and not now.is_saved and now not in earlier_versions
            times = change_times_in(self.root / change.path) if is_removed else ()
            is_shared = change.is_shared or not all(map(is_during_a_call, times))
            checked.append(change._replace(is_shared=is_shared))
        return checked

    def forget(self, prompt: str) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM changes WHERE prompt = ?", [prompt])

    def bytes_of(self, version: Version) -> bytes:
        with self._transaction() as database:
            query = "SELECT data FROM contents WHERE digest = ?"
            return zlib.decompress(database.execute(query, [version.content]).fetchone()[0])

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            self._database = database = self._database or self._open()
            database.execute("BEGIN IMMEDIATE")
            try:
                with database:
                    yield database
            except BaseException:
                self._loaded_at = None
                raise

    def _open(self) -> sqlite3.Connection:
        name = ""  # SQLite's name for a temporary file.
        if self._is_saved:
            folder = self._data_folder / "undo"
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            _delete_unused(folder)
            name = str(folder / f"{hashlib.sha256(os.fsencode(self.root)).hexdigest()[:32]}.db")
        database = sqlite3.connect(name, timeout=60, isolation_level=None, check_same_thread=False)
        database.executescript(_SCHEMA)
        _prune(database)
        return database

    def _record(self, database: sqlite3.Connection) -> None:
        """Save what has changed, as the work of the calls that are running, if any are."""
        self._load(database)
        calls = database.execute("SELECT id, prompt, process FROM calls").fetchall()
        dead = [[id] for id, _, process in calls if not self._is_running(id, process)]
        database.executemany("DELETE FROM calls WHERE id = ?", dead)
        prompts = {prompt for _, prompt, _ in calls}
        # After a crash, the call's changes cannot be told from those that the user made later.
        is_certain = len(prompts) == 1 and not dead
        for path, before, after in self._save_differences(database):
            self.change_count += bool(prompts)
            row = time.time(), os.fsencode(path), *(before or (0, "")), *(after or (0, ""))
            database.executemany(
                "INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
                [(prompt, *row, is_certain) for prompt in prompts],
            )

    def _is_running(self, call: int, process: int) -> bool:
        # In a container, an earlier process may have had our id. On Windows, `os.kill` would end
        # the process.
        if process == os.getpid() or os.name == "nt":
            return call in self._start_by_own_call
        try:
            os.kill(process, 0)
        except OSError:
            return False
        return True

    def _load(self, database: sqlite3.Connection) -> None:
        """Load the recorded files again if another process has written to the database."""
        (data_version,) = database.execute("PRAGMA data_version").fetchone()
        if data_version == self._loaded_at:
            return
        self._stamps, self._versions, self._loaded_at = {}, {}, data_version
        for name, mode, size, changed, inode, content in database.execute("SELECT * FROM files"):
            if (path := os.fsdecode(name)) not in self._skipped:
                self._stamps[path] = mode, size, changed, inode
                self._versions[path] = Version(mode, content)

    def _save_differences(
        self, database: sqlite3.Connection
    ) -> Iterator[tuple[str, Version | None, Version | None]]:
        began, room, tracked = time.time_ns(), _MAX_NEW_BYTES, TrackedFiles(self.root)
        found = differences(self.root, self._stamps, self._versions, self._skipped, tracked)
        # The smallest come first, so that large data files cannot crowd out the source.
        for path, now in sorted(found.items(), key=_size_of):
            before, after = self._versions.pop(path, None), None
            if now is None:
                self._stamps.pop(path, None)
                database.execute("DELETE FROM files WHERE path = ?", [os.fsencode(path)])
            else:
                room -= now.status.st_size
                after = self._save(database, path, now, room >= 0, tracked)
                mode, size, changed, inode = stamp_of(now.status)
                if changed >= began - _tick_at(changed):
                    changed = 0  # It may change again within this tick, so it is read next time.
                stamp = mode, size, changed, inode
                self._stamps[path], self._versions[path] = stamp, after
                row = os.fsencode(path), *stamp, after.content
                database.execute("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)", row)
            if before != after:
                yield path, before, after

    def _save(
        self,
        database: sqlite3.Connection,
        path: str,
        found: Found,
        has_room: bool,
        tracked: TrackedFiles,
    ) -> Version:
        status = found.status
        if stat.S_ISDIR(status.st_mode):
            return Version(status.st_mode, f"{UNSAVED}{status.st_ino}" if found.is_opaque else "")
        data = None
        if has_room and status.st_size <= _MAX_FILE_BYTES:
            with contextlib.suppress(OSError):
                data = self._read_unless_secret(path, status, tracked)
        if data is None:
            identity = f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"
            return Version(status.st_mode, UNSAVED + identity)
        digest = hashlib.sha256(data).hexdigest()
        if not database.execute("SELECT 1 FROM contents WHERE digest = ?", [digest]).fetchone():
            database.execute("INSERT INTO contents VALUES (?, ?)", [digest, zlib.compress(data, 1)])
        return Version(status.st_mode, digest)

    def _read_unless_secret(
        self, path: str, status: os.stat_result, tracked: TrackedFiles
    ) -> bytes | None:
        file = self.root / path
        if stat.S_ISLNK(status.st_mode):
            return os.readlink(os.fsencode(file))  # noqa: PTH115 - Path would tidy the target.
        if not stat.S_ISREG(status.st_mode) or self._secrets.is_secret_at(path, tracked):
            return None
        with os.fdopen(os.open(file, READ), "rb") as opened:
            data = opened.read()
        is_private_key = is_key(data) or KEY_NAME.fullmatch(file.name)
        is_secret = is_private_key and not (
            self._secrets.is_allowed(path) or tracked.has_file(path)
        )
        return None if is_secret else data


def _tick_at(time_ns: int) -> int:
    """The precision of a file's timestamp. A round value suggests a coarse clock, as on FAT."""
    return _FINE_TICK_NS if time_ns % 10**7 else _COARSE_TICK_NS


def _size_of(item: tuple[str, Found | None]) -> int:
    return item[1].status.st_size if item[1] else 0


def _prune(database: sqlite3.Connection) -> None:
    now = time.time()
    oldest = now - _KEPT_DAYS * _DAY_S
    if database.execute("SELECT 1 FROM pruned WHERE time > ?", [now - _DAY_S]).fetchone():
        return
    database.executescript(f"""
        BEGIN IMMEDIATE;
        DELETE FROM changes WHERE prompt IN (
            SELECT prompt FROM changes GROUP BY prompt HAVING max(time) < {oldest}
        );
        DELETE FROM contents WHERE digest NOT IN (
            SELECT content FROM files
            UNION SELECT old_content FROM changes UNION SELECT new_content FROM changes
        );
        DELETE FROM ended_calls WHERE ended_ns < {oldest} * 1e9;
        DELETE FROM pruned;
        INSERT INTO pruned VALUES ({now});
        COMMIT;
    """)


def _delete_unused(folder: Path) -> None:
    """Delete the records of the workspaces whose changes have all expired."""
    for database in folder.glob("*.db"):
        with contextlib.suppress(OSError):
            files = list(folder.glob(f"{database.name}*"))
            last_used = max((file.stat().st_mtime for file in files), default=0)
            for file in files if last_used < time.time() - _KEPT_DAYS * _DAY_S else ():
                file.unlink()
