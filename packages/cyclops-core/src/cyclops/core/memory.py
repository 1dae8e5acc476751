"""Key-value memory, which tools reach as `context.memory`."""

import json
import os
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cyclops.core._data.errors import ConfigurationError
from cyclops.toolkit import CyclopsError, run_in_thread
from cyclops.toolkit._addons import flush_to_disk, log

__all__ = ["FileStorage", "InMemoryStorage", "Memory"]

_Entries = dict[str, dict[str, Any]]
_MAX_FILE_BYTES = 256 * 2**20
_LOCK_WAIT_S = 60


class Memory(ABC):
    """A key-value store. Implement the four methods for a backend of your own."""

    @abstractmethod
    async def store(self, key: str, value: Any, metadata: dict[str, Any] | None = None) -> None:
        """Write a value, replacing any under that key."""

    @abstractmethod
    async def retrieve(self, key: str) -> Any:
        """The value, or `None` if the key is absent."""

    @abstractmethod
    async def list_keys(self) -> list[str]:
        """All keys."""

    @abstractmethod
    async def clear(self) -> None:
        """Delete everything."""


class InMemoryStorage(Memory):
    """A dict. It is gone when the process ends."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    async def store(self, key: str, value: Any, metadata: dict[str, Any] | None = None) -> None:
        self._values[key] = value

    async def retrieve(self, key: str) -> Any:
        return self._values.get(key)

    async def list_keys(self) -> list[str]:
        return list(self._values)

    async def clear(self) -> None:
        self._values.clear()


class FileStorage(Memory):
    """One JSON file of up to 256 MiB, which several processes may share. Writes are atomic."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        self._cached: tuple[object, _Entries] = None, {}
        self._current()

    async def store(self, key: str, value: Any, metadata: dict[str, Any] | None = None) -> None:
        entry = as_json_entry(key, value, metadata)
        await run_in_thread(lambda: self._locked(lambda: self._write(self._read() | {key: entry})))

    async def retrieve(self, key: str) -> Any:
        entry = (await run_in_thread(self._current)).get(key)
        return None if entry is None else json.loads(json.dumps(entry["value"]))

    async def list_keys(self) -> list[str]:
        return list(await run_in_thread(self._current))

    async def clear(self) -> None:
        def delete() -> None:
            self._read()  # A file that is not ours is set aside, not deleted.
            self.path.unlink(missing_ok=True)

        await run_in_thread(lambda: self._locked(delete))

    def _current(self) -> _Entries:
        """Read the entries without the lock, so that it works in a read-only folder."""
        try:
            stat = self.path.stat()
            version = stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size
            if version != self._cached[0]:
                self._cached = version, self._parse()
        except FileNotFoundError:
            return {}
        except (ValueError, RecursionError):
            entries: _Entries = self._locked(self._read)
            return entries
        return self._cached[1]

    def _parse(self) -> _Entries:
        if not self.path.is_file() and self.path.exists():
            raise CyclopsError(
                f"{self.path} is not a file. FileStorage needs the path of a JSON file."
            )
        if self.path.stat().st_size > _MAX_FILE_BYTES:
            raise CyclopsError(f"{self.path} is over 256 MiB. Use a database for this much.")
        data = self.path.read_bytes()
        entries = json.loads(data) if data.strip() else {}
        if not isinstance(entries, dict) or not all(
            isinstance(entry, dict) and "value" in entry for entry in entries.values()
        ):
            raise ValueError("it is not an object of entries that each have a value")
        return entries

    def _read(self) -> _Entries:
        try:
            return self._parse()
        except FileNotFoundError:
            return {}
        except (ValueError, RecursionError) as error:
            aside = self.path.with_name(f"{self.path.name}.unreadable-{os.urandom(4).hex()}")
            self.path.rename(aside)
            log.warning("Cannot read %s (%s). It is kept as %s", self.path, error, aside.name)
            return {}

    def _write(self, entries: _Entries) -> None:
        # A lone surrogate becomes the `\udXXX` escape that JSON has for it.
        data = json.dumps(entries, indent=2, ensure_ascii=False).encode(errors="backslashreplace")
        if len(data) > _MAX_FILE_BYTES:
            raise ConfigurationError(f"{self.path} would be over 256 MiB. Nothing was stored.")
        prefix = f".{self.path.name}.writing-"
        # We hold the lock, so a killed writer left any temporary file.
        for stale in self.path.parent.iterdir():
            if stale.name.startswith(prefix):
                stale.unlink(missing_ok=True)
        descriptor, name = tempfile.mkstemp(prefix=prefix, dir=self.path.parent)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(data)
                flush_to_disk(file)
            if self.path.exists():
                shutil.copymode(self.path, name)
            Path(name).replace(self.path)
        finally:
            Path(name).unlink(missing_ok=True)

    def _locked(self, work: Callable[[], Any]) -> Any:
        from filelock import FileLock

        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path.with_name(f".{self.path.name}.lock"), timeout=_LOCK_WAIT_S):
            return work()


def as_json_entry(key: str, value: Any, metadata: dict[str, Any] | None) -> dict[str, Any]:
    """A private copy of the entry. Refuses what would not come back from JSON as it went in."""

    def require_text_keys(node: Any) -> None:
        if isinstance(node, dict) and not all(isinstance(name, str) for name in node):
            raise TypeError("keys must be text")
        for child in (
            node.values()
            if isinstance(node, dict)
            else node
            if isinstance(node, list | tuple)
            else ()
        ):
            require_text_keys(child)

    entry = {"key": key, "value": value, "metadata": metadata or {}}
    try:
        copied: dict[str, Any] = json.loads(json.dumps(entry, allow_nan=False))
        require_text_keys({key: entry})
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigurationError(
            f"The entry {key!r} has no JSON form: {error}. Nothing was stored."
        ) from None
    return copied
