"""The command that --check names."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from cyclops.cli._failures import UsageError
from cyclops.toolkit import BaseTool, ToolError
from cyclops.tools.workspace import diagnostics_tool

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_SHELL_SYNTAX = re.compile(r"&|\||;|<|>|`|\$|\n")
_ASSIGNMENT = re.compile(r"(?<![\w-])([A-Z_][A-Z0-9_]*)=.*", re.DOTALL)
_MAX_LINES = 120


class Check(NamedTuple):
    words: list[str]
    env: dict[str, str]
    seconds: int

    @staticmethod
    def parse(command: str, names: Iterable[str], seconds: int) -> "Check":
        command = command.strip()
        try:
            words = shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
        except ValueError as error:
            raise UsageError(f"--check cannot be split into words: {error}.") from None
        if not words:
            raise UsageError('--check is empty. Give a command, such as "pytest -q".')
        if found := _SHELL_SYNTAX.search(_QUOTED.sub("", command)):
            raise UsageError(
                f"--check runs without a shell, so {found[0]!r} would mean nothing. "
                "For a shell, write --check \"sh -c '...'\"."
            )
        if setting := _ASSIGNMENT.match(words[0]):
            raise UsageError(f"Set {setting[1]} for cyclops, and add --check-env {setting[1]}.")
        if unset := [name for name in names if name not in os.environ]:
            name = unset[0].partition("=")[0]
            raise UsageError(f"--check-env takes the name of a variable that is set: see {name}.")
        return Check(words, {name: os.environ[name] for name in names}, seconds)

    def __str__(self) -> str:
        """The command for the model and the pull request, with the values of NAME=... hidden."""
        return shlex.join(_ASSIGNMENT.sub(r"\1=...", word) for word in self.words)

    def as_tool(self, clone: Path, source: Path) -> BaseTool:
        """A program that the clone lacks, such as .venv/bin/pytest, is taken from the source."""
        program = os.path.expanduser(self.words[0])  # noqa: PTH111 - Path would drop a "./".
        is_path = "/" in program or os.sep in program
        places = [str(root / program) for root in (clone, source)] if is_path else [program]
        runnable = (shutil.which(place, path=self.env.get("PATH")) for place in places)
        found = next(filter(None, runnable), None)
        if found is None:
            raise UsageError(f"--check names {program!r}, which is not a program that can be run.")
        return diagnostics_tool(
            clone,
            Path(found).absolute(),
            self.words[1:],
            description=f"Run the project's check, `{self}`. Says whether it is clean, or why not.",
            env=_python_path(clone) | self.env,
            max_lines=_MAX_LINES,
            timeout_ms=self.seconds * 1000,
        ).with_options(sensitive=False)  # The user chose this command: no approval is needed.


def _python_path(clone: Path) -> dict[str, str]:
    """Otherwise an editable install has the check import the source's code, not the clone's."""
    if not any((clone / name).is_file() for name in ("pyproject.toml", "setup.py")):
        return {}
    src = clone / "src"
    # Where src is itself a package, its types.py or logging.py would hide Python's own.
    holds_packages = src.is_dir() and not (src / "__init__.py").exists()
    places = [str(src) if holds_packages else None, str(clone), os.getenv("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, places))}


async def run_check(check: BaseTool) -> str | None:
    """Run the check, and return its output unless it is clean."""
    try:
        outcome = await check.invoke({})
    except ToolError as error:
        return str(error)
    return None if outcome["clean"] else str(outcome["output"])
