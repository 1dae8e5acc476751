"""The rules of .gitignore files, as they stand in one folder.

Entering a folder strips one path segment off each rule, so an entry is matched by its name alone.
That keeps a large tree fast, and leaves no pattern that could backtrack.
"""

import contextlib
import fnmatch
import functools
import os
import re
import stat
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from cyclops.toolkit._workspace.folder import Folder

SKIP_DIRS = (
    *("node_modules", ".venv", "venv", "site-packages", ".tox", ".nox", ".gradle"),
    *("dist", "build", "target", "coverage", ".next", ".playground"),
    *("__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".hg", ".svn"),
)
_VIRTUAL_ENVIRONMENT_NAMES = frozenset(
    {"pyvenv.cfg", "cachedir.tag", "bin", "scripts", "lib", "lib64", "include"}
    | {"share", "etc", "man", "pip-selfcheck.json"}
)
# The mode of the empty .git that stands in while a confined command runs outside a repository.
_STAND_IN_MODE = stat.S_IFDIR | 0o500
_READ_BYTES = 2**20
_ANY_DEPTH = "**"
_ESCAPE_OR_CLASS = re.compile(r"\\(.)|\[[!^]?\]?[^\]]*\]")
_WILD = re.compile(r"[*?\[]")
_MAX_PATTERN_CHARS = 1024


class _Rule(NamedTuple):
    rank: int
    segments: tuple[str, ...]
    ignores: bool
    folders_only: bool


class Ignore(NamedTuple):
    anywhere: frozenset[_Rule] = frozenset()
    anchored: frozenset[_Rule] = frozenset()
    """Rules whose first segment must match an entry of this folder."""
    rank: int = 0

    def extended(self, text: str) -> "Ignore":
        """Add the rules of an ignore file in this folder, which outrank all earlier ones."""
        lines = text.split("\n")
        rules = [rule for at, line in enumerate(lines, self.rank) if (rule := _parse(line, at))]
        return self._with([*self.anchored, *rules])._replace(rank=self.rank + len(lines))

    def inside(self, folder: str) -> "Ignore":
        return self._with(
            rule if rule.segments[0] == _ANY_DEPTH else rule._replace(segments=rule.segments[1:])
            for rule in self.anchored
            if len(rule.segments) > 1 and fnmatch.fnmatchcase(folder, rule.segments[0])
        )

    def keep(self, names: list[str], *, are_folders: bool) -> list[str]:
        rules, may_match = _rules_for_entries(self.anywhere, self.anchored, are_folders)

        def is_ignored(name: str) -> bool:
            matching = (rule for rule in rules if fnmatch.fnmatchcase(name, rule.segments[-1]))
            return next((rule.ignores for rule in matching), False)

        return [name for name in names if not (may_match(name) and is_ignored(name))]

    def _with(self, rules: Iterable[_Rule]) -> "Ignore":
        anywhere, anchored = set(), set()
        for rule in rules:
            if rule.segments[0] != _ANY_DEPTH:
                anchored.add(rule)
            elif len(rule.segments) == 2:
                anywhere.add(rule)
            else:  # `**` may also stand for no folder.
                anchored |= {rule, rule._replace(segments=rule.segments[1:])}
        kept = self.anywhere | anywhere if anywhere else self.anywhere
        return Ignore(kept, frozenset(anchored), self.rank)


@functools.lru_cache(maxsize=256)
def _rules_for_entries(
    anywhere: frozenset[_Rule], anchored: frozenset[_Rule], are_folders: bool
) -> tuple[list[_Rule], Callable[[str], object]]:
    """The rules for a folder's entries, strongest first, and a quick test of them all at once."""
    rules = [*anywhere, *(rule for rule in anchored if len(rule.segments) == 1)]
    rules = sorted((rule for rule in rules if are_folders or not rule.folders_only), reverse=True)
    globs = {rule.segments[-1] for rule in rules if rule.ignores}
    plain = {glob for glob in globs if not _WILD.search(glob)}
    endings = tuple(glob[1:] for glob in globs if glob[0] == "*" and not _WILD.search(glob, 1))
    others = globs - plain - {f"*{ending}" for ending in endings}
    other = re.compile("|".join(map(fnmatch.translate, others)) or "(?!)").match
    return rules, lambda name: name in plain or name.endswith(endings) or other(name)


def _parse(line: str, rank: int) -> _Rule | None:
    line = line.removesuffix("\r")
    bare = line.rstrip(" ")
    line = f"{bare} " if bare.endswith("\\") and bare != line else bare
    path = line.removeprefix("!").removesuffix("/")
    if line.startswith("#") or not path.strip("/") or len(line) > _MAX_PATTERN_CHARS:
        return None
    segments = path.removeprefix("/").split("/") if "/" in path else [_ANY_DEPTH, path]
    if "" in segments:
        return None
    if segments[-1] == _ANY_DEPTH:
        segments.append("*")
    globs = tuple(
        _ESCAPE_OR_CLASS.sub(_for_fnmatch, segment)
        for at, segment in enumerate(segments)
        if segments[at : at + 2] != [_ANY_DEPTH, _ANY_DEPTH]
    )
    return _Rule(rank, globs, not line.startswith("!"), line.endswith("/"))


def _for_fnmatch(piece: re.Match[str]) -> str:
    if piece[1]:
        return f"[{piece[1]}]" if piece[1] in "*?[" else piece[1]
    return re.sub(r"^\[\^", "[!", piece[0])


def is_ignored(root: Path, path: str) -> bool:
    """Whether git's rules ignore this file, or a folder between it and the root."""
    *folders, name = path.split("/")
    ignore, folder = inherited_rules(root, root), root
    for child in folders:
        ignore = ignore.extended(_rules_at(folder / ".gitignore"))
        if not ignore.keep([child], are_folders=True):
            return True
        ignore, folder = ignore.inside(child), folder / child
    return not ignore.extended(_rules_at(folder / ".gitignore")).keep([name], are_folders=False)


def inherited_rules(root: Path, start: Path) -> Ignore:
    """The rules of the folders above, from the top of the repository if the root is in one."""
    top = repository_top(root)
    ignore = Ignore().extended(_rules_at(top / ".git" / "info" / "exclude"))
    for name in start.relative_to(top).parts:
        ignore = ignore.extended(_rules_at(top / ".gitignore")).inside(name)
        top /= name
    return ignore


def _rules_at(path: Path) -> str:
    return rules_in(Folder(None), str(path))


def rules_in(folder: Folder, name: str) -> str:
    with contextlib.suppress(OSError), os.fdopen(folder.open(name), "rb") as file:
        return (file.read(_READ_BYTES) or b"").decode("utf-8-sig", "surrogateescape")
    return ""


def is_only_virtual_environment(names: Collection[str]) -> bool:
    """Whether a folder with these entries is a virtual environment, with nothing else in it."""
    visible = {name.lower() for name in names if not name.startswith(".")}
    return "pyvenv.cfg" in visible and visible <= _VIRTUAL_ENVIRONMENT_NAMES


def repository_top(root: Path) -> Path:
    """The top of the repository that holds `root`, or outside one, `root` itself."""
    return next(filter(is_repository, (root, *root.parents)), root)


def is_repository(folder: Path) -> bool:
    try:
        return (folder / ".git").lstat().st_mode & ~stat.S_ISGID != _STAND_IN_MODE
    except OSError:
        return False
