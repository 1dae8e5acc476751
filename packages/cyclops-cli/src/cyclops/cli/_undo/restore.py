"""Putting files back as they were."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Sequence
from pathlib import Path

from cyclops.cli._undo.history import Change, History
from cyclops.cli._undo.tree import Version
from cyclops.toolkit import CyclopsError
from cyclops.toolkit._workspace.confinement import remove_stand_in


def restore(history: History, changes: Sequence[Change]) -> list[str]:
    """Undo the changes, and return the paths that it left alone. It is safe to run again."""
    wanted = {change.path: change for change in changes if change.now != change.before}
    # What has no saved copy can still be moved back, if the agent only moved it.
    unsaved_now = {c.now: path for path, c in wanted.items() if c.now and not c.now.is_saved}
    moves, left = dict[str, str](), list[str]()
    for path, change in wanted.items():
        if change.before and not change.before.is_saved:
            if change.now is None and change.before in unsaved_now:
                moves[path] = unsaved_now.pop(change.before)
            else:
                left.append(path)
    # If a file with no saved copy is missing, the agent may have moved it into a new file or folder
    # that has no copy either, so those are kept. So is a new repository, which may have the user's
    # commits.
    has_lost_something = any(wanted[path].now is None for path in left)
    left += [path for path in unsaved_now.values() if has_lost_something or _is_git(path)]
    special_paths = {*left, *moves, *moves.values()}
    plain = [change for path, change in wanted.items() if path not in special_paths]
    try:
        _apply(history, plain, moves, left)
        remove_stand_in(history.root)
    except OSError as error:
        raise CyclopsError(
            f"Cannot restore {error.filename}: {error.strerror}. Fix that, and undo again."
        ) from None
    return sorted(set(left))


def _apply(history: History, changes: list[Change], moves: dict[str, str], left: list[str]) -> None:
    root = history.root
    for change in reversed(changes):
        if change.now and not _is_same_kind(change.now, change.before):
            _remove(_path_without_links(root, change.path), change.now)
    for change in changes:
        if change.before and change.before.is_folder:
            _path_without_links(root, change.path).mkdir(parents=True, exist_ok=True)
    for path, source in moves.items():
        _path_without_links(root, path).parent.mkdir(parents=True, exist_ok=True)
        _path_without_links(root, source).rename(root / path)
    # A file comes before its folder, which may be new, or may have been read-only.
    for change in reversed(changes):
        place, before = _path_without_links(root, change.path), change.before
        if before is None:
            if change.now and change.now.is_folder and place.is_dir():
                _remove(place, change.now)
        elif before.is_folder:
            place.chmod(stat.S_IMODE(before.mode))
        elif place.is_dir() and not place.is_symlink():
            left.append(change.path)
        else:
            _write(place, before, history.bytes_of(before))


def _is_git(path: str) -> bool:
    return path.rpartition("/")[2] == ".git"


def _is_same_kind(now: Version, before: Version | None) -> bool:
    return before is not None and now.is_folder == before.is_folder and now.is_saved


def _path_without_links(root: Path, path: str) -> Path:
    """The full path. Raises if a folder on it is now a link, which could lead anywhere."""
    place = root / path
    if place.parent.resolve() != place.parent:
        raise OSError(errno.ELOOP, "a folder on its path is now a link", path)
    return place


def _remove(place: Path, version: Version) -> None:
    if not version.is_folder:
        place.unlink(missing_ok=True)
    elif not version.is_saved:
        shutil.rmtree(place)
    elif not any(place.iterdir()):  # Otherwise it holds something of the user's.
        place.rmdir()


def _write(place: Path, version: Version, data: bytes) -> None:
    """Write through a temporary file, so that a crash leaves no partial file."""
    place.parent.mkdir(parents=True, exist_ok=True)
    draft = place.with_name(f".cyclops-{secrets.token_hex(8)}")
    try:
        if stat.S_ISLNK(version.mode):
            draft.symlink_to(os.fsdecode(data))
        else:
            draft.touch(mode=0o600, exist_ok=False)
            draft.write_bytes(data)
            draft.chmod(stat.S_IMODE(version.mode))
        draft.replace(place)
    finally:
        draft.unlink(missing_ok=True)
