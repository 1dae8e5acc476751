"""Comparing a workspace with the last record of it."""

import contextlib
import os
import stat
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from cyclops.toolkit import CyclopsError
from cyclops.toolkit._workspace.ignore import is_only_virtual_environment
from cyclops.toolkit._workspace.tracked import TrackedFiles

_MAX_ENTRIES = 200_000
# A repository, installed packages and caches are noted only as a whole, without their contents.
_OPAQUE_NAMES = frozenset(
    {".git", ".hg", ".svn", "node_modules", "site-packages", "__pycache__", ".tox", ".nox"}
)
_OPAQUE_MARKERS = frozenset({"CACHEDIR.TAG", "conda-meta"})
UNSAVED = "unsaved:"

Stamp = tuple[int, int, int, int]


class TooManyFiles(CyclopsError):
    """The workspace is too large to record."""


class Version(NamedTuple):
    """A file, link or folder at one time."""

    mode: int
    content: str
    """The digest of the saved bytes, empty for a folder, or `UNSAVED` and an identity."""

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_saved(self) -> bool:
        return not self.content.startswith(UNSAVED)


class Found(NamedTuple):
    status: os.stat_result
    is_opaque: bool = False


def stamp_of(status: os.stat_result) -> Stamp:
    """Values that change whenever a file, or a folder's list of names, does."""
    # The inode is cut to fit a column of SQLite. On Windows, st_ctime is when the file was made.
    changed = max(status.st_ctime_ns, status.st_mtime_ns) if os.name == "nt" else status.st_ctime_ns
    return status.st_mode, status.st_size, changed, status.st_ino % 2**63


def differences(
    root: Path,
    stamps: Mapping[str, Stamp],
    versions: Mapping[str, Version],
    skip: Collection[str],
    tracked: TrackedFiles,
) -> dict[str, Found | None]:
    """The paths whose stamp is new or has changed, and with None, those that are gone."""
    prefix, found = f"{root}{os.sep}", dict[str, Found | None]()
    unlisted_folders = [""]
    for path, stamp in stamps.items():
        try:
            status = os.lstat(prefix + path)
        except (FileNotFoundError, NotADirectoryError):
            found[path] = None
            continue
        except PermissionError:
            continue
        if stamp_of(status) != stamp:
            found[path] = Found(status)
            if stat.S_ISDIR(status.st_mode):
                unlisted_folders.append(path)
    new_count = 0
    while unlisted_folders:
        folder = unlisted_folders.pop()
        try:
            names = os.listdir(prefix + folder)  # noqa: PTH208
        except OSError:
            continue
        if folder and _is_opaque(folder, names, versions.get(folder), tracked):
            found[folder] = Found(os.lstat(prefix + folder), is_opaque=True)
            continue
        for path, status in _new_entries(prefix, folder, names, stamps, skip):
            found[path] = Found(status)
            new_count += 1
            if stat.S_ISDIR(status.st_mode):
                unlisted_folders.append(path)
        if len(stamps) + new_count > _MAX_ENTRIES:
            raise TooManyFiles(f"it has over {_MAX_ENTRIES:,} files")
    return found | dict.fromkeys(_under_replaced_folders(found, versions))


def _is_opaque(folder: str, names: list[str], known: Version | None, tracked: TrackedFiles) -> bool:
    """Whether the folder is recorded only as a whole, without its contents."""
    # A known folder keeps its kind, or adding a CACHEDIR.TAG would hide all changes beside it.
    if known and known.is_folder:
        return not known.is_saved
    if "pyvenv.cfg" in names:
        # Some people keep their project's source in the folder of its virtual environment.
        is_generated = is_only_virtual_environment(names)
    else:
        has_marker = not _OPAQUE_MARKERS.isdisjoint(names)
        is_generated = has_marker or folder.rpartition("/")[2] in _OPAQUE_NAMES
    return is_generated and not tracked.has_files_in(folder)


def change_times_in(top: Path) -> Iterator[int]:
    """When each file under this folder last changed, in nanoseconds. Caches are left out."""
    for folder, subfolders, files in os.walk(top):
        is_tagged_cache = "CACHEDIR.TAG" in files and "pyvenv.cfg" not in files
        if is_tagged_cache or Path(folder).name in ("__pycache__", ".cache"):
            subfolders.clear()
            continue
        for name in files:
            with contextlib.suppress(OSError):
                yield stamp_of(Path(folder, name).lstat())[2]


def _new_entries(
    prefix: str, folder: str, names: list[str], known: Collection[str], skip: Collection[str]
) -> Iterator[tuple[str, os.stat_result]]:
    for name in names:
        path = f"{folder}/{name}" if folder else name
        if path in known or path in skip:
            continue
        try:
            status = os.lstat(prefix + path)
        except OSError:
            continue
        if stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
            yield path, status


def _under_replaced_folders(
    found: Mapping[str, Found | None], versions: Mapping[str, Version]
) -> list[str]:
    """The paths under folders that are now links or files. They count as deleted."""
    replaced = tuple(
        f"{path}/"
        for path, now in found.items()
        if now
        and not stat.S_ISDIR(now.status.st_mode)
        and path in versions
        and versions[path].is_folder
    )
    return [path for path in {*versions, *found} if path.startswith(replaced)] if replaced else []
