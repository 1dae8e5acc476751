"""The files of a workspace that are worth a model's attention."""

import heapq
import os
import stat
from collections.abc import Collection, Iterator
from typing import NamedTuple

from cyclops.toolkit import CancellationToken, ToolDefinitionError
from cyclops.toolkit._workspace.folder import Folder
from cyclops.toolkit._workspace.ignore import SKIP_DIRS, Ignore, inherited_rules, rules_in
from cyclops.toolkit._workspace.jail import Jail, Root, is_git
from cyclops.toolkit._workspace.text import SNIFFED_BYTES
from cyclops.toolkit._workspace.tracked import TrackedFiles
from cyclops.tools.workspace._files import (
    require_file,
    require_text,
    stop_if_cancelled,
)

_MAX_DEPTH = 100
_MAX_NAMED = 10


class Listing(NamedTuple):
    """The regular files of one folder, which stays open until the walk moves on."""

    folder: Folder
    path: str
    """From the root: empty, or ending in a slash."""
    names: list[str]
    skipped: list[str]
    """The files and folders that the walk passes over. A folder ends in a slash."""


class Tree:
    def __init__(self, root: Root, skip_dirs: Collection[str]) -> None:
        if isinstance(skip_dirs, str):
            raise ToolDefinitionError(f"skip_dirs is a list of names, such as [{skip_dirs!r}].")
        self._jail, self._skipped = Jail(root), frozenset(skip_dirs)
        self.root = self._jail.root
        # The default names are a guess, which git can overrule. An operator's own are not.
        self._skipped_even_if_tracked = frozenset() if skip_dirs is SKIP_DIRS else self._skipped

    def is_text_file(self, path: str) -> bool:
        """Whether it is a text file. Raises for a binary one, where "no match" would mislead."""
        with self._jail.locate(path) as place:
            if not stat.S_ISREG(place.folder.stat(place.name).st_mode):
                return False
            with os.fdopen(place.folder.open(place.name), "rb") as file:
                require_text(place, file.read(SNIFFED_BYTES) or b"")
            return True

    def walk(self, path: str, token: CancellationToken) -> Iterator[Listing]:
        """Yield the folders in order of name. `path` itself is entered even if it is ignored."""
        with self._jail.locate(path) as place:
            parts = place.resolved.relative_to(self._jail.root).parts
            if not stat.S_ISDIR(place.folder.stat(place.name).st_mode):
                require_file(place)
                yield Listing(place.folder, _as_prefix(parts[:-1]), [place.name], [])
                return
            with place.folder.child(place.name) as folder:
                rules, tracked = (
                    inherited_rules(self.root, place.resolved),
                    TrackedFiles(self.root),
                )
                yield from self._walk(folder, _as_prefix(parts), rules, tracked, token)

    def _walk(
        self,
        folder: Folder,
        path: str,
        ignore: Ignore | None,
        tracked: TrackedFiles,
        token: CancellationToken,
    ) -> Iterator[Listing]:
        """With no `ignore`, the folder would have been skipped, and only tracked files count."""
        stop_if_cancelled(token)
        entries = [entry for entry in folder.entries() if entry.name != ".git"]
        files = sorted([entry.name for entry in entries if entry.is_file(follow_symlinks=False)])
        folders = sorted([entry.name for entry in entries if entry.is_dir(follow_symlinks=False)])
        if ignore is not None and ".gitignore" in files:
            ignore = ignore.extended(rules_in(folder, ".gitignore"))
        kept, skipped = [] if ignore is None else ignore.keep(files, are_folders=False), []
        if len(kept) < len(files):
            ignored = {*files}.difference(kept)
            skipped = sorted(name for name in ignored if not tracked.has_file(path + name))
            kept = sorted({*files}.difference(skipped))
        unignored = set() if ignore is None else {*ignore.keep(folders, are_folders=True)}
        children: list[tuple[str, Ignore | None]] = []
        for name in folders:
            if is_git(name) or self._is_git_folder(path, name):
                continue
            is_barred = path.count("/") >= _MAX_DEPTH or name in self._skipped_even_if_tracked
            if (
                ignore is not None
                and name in unignored
                and name not in self._skipped
                and not is_barred
            ):
                children.append((name, ignore.inside(name)))
            elif not is_barred and tracked.has_files_in(path + name):
                children.append((name, None))
            else:
                skipped.append(f"{name}/")
        yield Listing(folder, path, kept, skipped)
        for name, rules in children:
            try:
                with folder.child(name) as child:
                    yield from self._walk(child, f"{path}{name}/", rules, tracked, token)
            except OSError:
                yield Listing(folder, path, [], [f"{name}/"])

    def _is_git_folder(self, path: str, name: str) -> bool:
        git = self._jail.git_folder
        return name == git.name and self._jail.root / path / name == git


def skipped_note(paths: list[str]) -> str:
    """Name the skipped paths, so that the model does not take an empty result to be complete."""
    if not paths:
        return ""
    shallowest = heapq.nsmallest(_MAX_NAMED, paths, key=lambda path: path.count("/", 0, -1))
    more = f" and {len(paths) - _MAX_NAMED:,} more" if len(paths) > _MAX_NAMED else ""
    return f"\n[Skipped: {', '.join(shallowest)}{more}. Give one as the path to look in it.]"


def _as_prefix(parts: tuple[str, ...]) -> str:
    return "".join(f"{part}/" for part in parts)
