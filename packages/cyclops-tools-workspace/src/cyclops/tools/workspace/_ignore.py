"""The rules of .gitignore files, as they stand in one folder.

Rules advance a step with each folder entered, so an entry is matched by its name alone. That keeps
a large tree fast, and leaves no pattern that could backtrack.
"""

import fnmatch
import functools
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

_ANY_DEPTH = "**"
_PIECE = re.compile(r"\\(.)|\[[!^]?\]?[^\]]*\]")
_WILD = re.compile(r"[*?\[]")
_MAX_PATTERN_CHARS = 1024


class _Rule(NamedTuple):
    rank: int
    steps: tuple[str, ...]
    ignores: bool
    folders_only: bool


class Ignore(NamedTuple):
    anywhere: frozenset[_Rule] = frozenset()
    anchored: frozenset[_Rule] = frozenset()
    """Their steps count from this folder."""
    rank: int = 0

    def extended(self, text: str) -> "Ignore":
        """With the rules of a file in this folder, which outrank all before."""
        lines = text.split("\n")
        rules = [rule for at, line in enumerate(lines, self.rank) if (rule := _parse(line, at))]
        return self._with([*self.anchored, *rules])._replace(rank=self.rank + len(lines))

    def inside(self, folder: str) -> "Ignore":
        return self._with(
            rule if rule.steps[0] == _ANY_DEPTH else rule._replace(steps=rule.steps[1:])
            for rule in self.anchored
            if len(rule.steps) > 1 and fnmatch.fnmatchcase(folder, rule.steps[0])
        )

    def keep(self, names: list[str], *, are_folders: bool) -> list[str]:
        rules, may_match = _last_steps(self.anywhere, self.anchored, are_folders)

        def is_ignored(name: str) -> bool:
            matching = (rule for rule in rules if fnmatch.fnmatchcase(name, rule.steps[-1]))
            return next((rule.ignores for rule in matching), False)

        return [name for name in names if not (may_match(name) and is_ignored(name))]

    def _with(self, rules: Iterable[_Rule]) -> "Ignore":
        anywhere, anchored = set(), set()
        for rule in rules:
            if rule.steps[0] != _ANY_DEPTH:
                anchored.add(rule)
            elif len(rule.steps) == 2:
                anywhere.add(rule)
            else:  # `**` may also stand for no folder.
                anchored |= {rule, rule._replace(steps=rule.steps[1:])}
        kept = self.anywhere | anywhere if anywhere else self.anywhere
        return Ignore(kept, frozenset(anchored), self.rank)


@functools.lru_cache(maxsize=256)
def _last_steps(
    anywhere: frozenset[_Rule], anchored: frozenset[_Rule], are_folders: bool
) -> tuple[list[_Rule], Callable[[str], object]]:
    """The rules for a folder's entries, strongest first, and a quick test of them all at once."""
    rules = [*anywhere, *(rule for rule in anchored if len(rule.steps) == 1)]
    rules = sorted((rule for rule in rules if are_folders or not rule.folders_only), reverse=True)
    globs = {rule.steps[-1] for rule in rules if rule.ignores}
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
    steps = path.removeprefix("/").split("/") if "/" in path else [_ANY_DEPTH, path]
    if "" in steps:
        return None
    if steps[-1] == _ANY_DEPTH:
        steps.append("*")
    globs = tuple(
        _PIECE.sub(_for_fnmatch, step)
        for at, step in enumerate(steps)
        if steps[at : at + 2] != [_ANY_DEPTH, _ANY_DEPTH]
    )
    return _Rule(rank, globs, not line.startswith("!"), line.endswith("/"))


def _for_fnmatch(piece: re.Match[str]) -> str:
    if piece[1]:
        return f"[{piece[1]}]" if piece[1] in "*?[" else piece[1]
    return re.sub(r"^\[\^", "[!", piece[0])
