"""What a model may add to a check's command line: paths and test ids inside the workspace."""

import os
import re
from itertools import accumulate

from cyclops.toolkit import ToolError
from cyclops.toolkit._workspace.jail import Jail

# Programs take a word for an option or a file of options if it starts with -, + or @, and make
# takes NAME=VALUE for a setting. So only these starts pass.
_PLAIN_START = re.compile(r"[\w.][^/=:]*(?:[/:]|$)")
_SELECTOR = re.compile(r"::.*|(?::\d+)+$|/\.\.\.$")  # As in pytest, RSpec and Go.
_DOTTED_NAME = re.compile(r"\w+(?:\.\w+)+")
_LABEL = re.compile(r"\w+(?:\.\w+)*")


def checked_target(jail: Jail, target: str) -> str:
    """The word to pass for `target`."""
    path = _SELECTOR.sub("", target, count=1)
    if os.path.isabs(path):  # noqa: PTH117 - The rest of this function works on text.
        inside = jail.resolve(path).relative_to(jail.root).as_posix()
        target, path = f"./{inside}{target[len(path) :]}", inside
    if not path or not _PLAIN_START.match(target):
        raise ToolError(
            f"{target!r} could be taken for an option, and the check takes none. Give a path, "
            "such as ./tests/test_a.py, or a test id, such as tests/test_a.py::test_b."
        )
    if not any(
        os.path.lexists(jail.resolve(name)) for name in (path, *_modules_named(target))
    ) and not _is_label(jail, target):
        raise ToolError(
            f"{path!r} is not in the workspace. A target starts with the path of a file or a "
            "folder, as in tests/test_a.py::test_b."
        )
    return target


def _modules_named(target: str) -> list[str]:
    """The files that a dotted unittest id, such as tests.test_a.Case.test_b, could name."""
    names = target.split(".") if _DOTTED_NAME.fullmatch(target) else []
    return [f"{path}.py" for path in accumulate(names, lambda folder, name: f"{folder}/{name}")]


def _is_label(jail: Jail, target: str) -> bool:
    """Whether the target is a dotted name under a top folder, as Django's runner takes it."""
    if not _LABEL.fullmatch(target):
        return False
    names = [target.replace(".", "/"), *(_modules_named(target) or [f"{target}.py"])]
    folders = [jail.root, *(path for path in jail.root.iterdir() if not path.is_symlink())]
    return any(os.path.lexists(folder / name) for folder in folders for name in names)
