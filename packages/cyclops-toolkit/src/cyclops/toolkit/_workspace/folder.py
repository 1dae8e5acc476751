"""An open folder, whose entries are reached without following links.

A running check can swap a folder for a link after a path was vetted. A descriptor is immune to
that. Windows has none for folders, so there the path stands in.
"""

import os
from pathlib import Path
from typing import NamedTuple, Self

_HAS_DESCRIPTORS = os.open in os.supports_dir_fd
# Without O_NONBLOCK, opening a pipe would wait for its other end.
_SAFE_FLAGS = sum(
    getattr(os, flag, 0) for flag in ("O_NOFOLLOW", "O_NONBLOCK", "O_NOCTTY", "O_BINARY")
)
READ = os.O_RDONLY | _SAFE_FLAGS
CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | _SAFE_FLAGS


class Folder(NamedTuple):
    """An open folder. Pass `prefix + name` and `dir_fd=fd` to the functions of `os`."""

    fd: int | None
    prefix: str = ""

    @staticmethod
    def at(path: Path) -> "Folder":
        return Folder(None).child(str(path))

    def child(self, name: str) -> "Folder":
        if _HAS_DESCRIPTORS:
            return Folder(self.open(name, READ | os.O_DIRECTORY))
        return Folder(None, self.prefix + name + os.sep)

    def open(self, name: str, flags: int = READ, mode: int = 0o666) -> int:
        return os.open(self.prefix + name, flags, mode, dir_fd=self.fd)

    def stat(self, name: str) -> os.stat_result:
        return os.lstat(self.prefix + name, dir_fd=self.fd)

    def remove(self, name: str) -> None:
        os.unlink(self.prefix + name, dir_fd=self.fd)

    def entries(self) -> list[os.DirEntry[str]]:
        with os.scandir(self.prefix if self.fd is None else self.fd) as entries:
            return list(entries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.fd is not None:
            os.close(self.fd)
