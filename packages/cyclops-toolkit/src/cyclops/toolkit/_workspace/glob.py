"""File name patterns, as models write them."""

import fnmatch
import math
import re
from collections.abc import Callable
from itertools import product
from unicodedata import normalize

from cyclops.toolkit._errors import ToolError

_MAX_ALTERNATIVES = 100


def glob_matcher(pattern: str) -> Callable[[str], bool]:
    """A pattern may match the end of a path, and its `*` crosses folders. `!` negates it."""
    is_negated = pattern.startswith("!")
    globs: list[str] = []
    for choice in _expand_braces(pattern.removeprefix("!")):
        globs += _expand_double_stars(_simplified(choice))
        _require_few(len(globs))
    # Brackets may be part of a name, as in Next.js's app/[id]/page.tsx.
    globs += [glob.replace("[", "[[]") for glob in globs if "[" in glob]

    def matches(path: str) -> bool:
        path = normalize("NFC", path)
        return is_negated != any(
            fnmatch.fnmatchcase(f"/{path}", f"*/{glob.lstrip('/')}")
            if "/" in glob
            else fnmatch.fnmatchcase(path.rpartition("/")[2], glob)
            for glob in globs
        )

    return matches


def _simplified(glob: str) -> str:
    return normalize("NFC", glob.removeprefix("./") + "*" * glob.endswith("/"))


def _expand_double_stars(glob: str) -> list[str]:
    """Expand each `**/` to no folder and to some. At the start, or before a `*`, it is dropped."""
    glob = re.sub(r"^(?:\*\*/)+|(?<=/)(?:\*\*/)+(?=\*)", "", glob)
    first, *rest = re.split(r"(?<=/)\*\*/", glob)
    _require_few(2 ** len(rest))
    return ["".join(pieces) for pieces in product([first], *([part, f"*/{part}"] for part in rest))]


def _expand_braces(pattern: str) -> list[str]:
    """`*.{ts,tsx}` and `*.ts,*.tsx` each give two patterns. A name may hold a comma too."""
    parts = re.split(r"\{([^{}]*,[^{}]*)\}", pattern)
    choices = [part.split(",") if index % 2 else [part] for index, part in enumerate(parts)]
    _require_few(math.prod(map(len, choices)) * (1 + "".join(parts[::2]).count(",")))
    whole = ["".join(pieces) for pieces in product(*choices)]
    return [*whole, *(part.strip() for glob in whole if "," in glob for part in glob.split(","))]


def _require_few(alternatives: int) -> None:
    if alternatives > _MAX_ALTERNATIVES:
        raise ToolError(f"The pattern has over {_MAX_ALTERNATIVES} alternatives.")
