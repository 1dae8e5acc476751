"""The commands that --check names."""

import os
import re
import shlex
import shutil
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from cyclops.cli._config.options import Options
from cyclops.cli._failures import UsageError
from cyclops.cli._terminal.output import note
from cyclops.core import UserMessage
from cyclops.toolkit import BaseTool, CancellationToken, ToolContext, ToolError
from cyclops.tools.workspace import diagnostics_tool

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_SHELL_SYNTAX = re.compile(r"&|\||;|<|>|`|\$|\n")
_ASSIGNMENT = re.compile(r"(?<![\w-])([A-Z_][A-Z0-9_]*)=.*", re.DOTALL)
_MAX_LINES = 120
_FAILED_PROMPT = "The check still fails. Go on, and end with a summary of all your changes.\n\n{}"


class Check(NamedTuple):
    words: list[str]
    env: dict[str, str]
    seconds: int

    @staticmethod
    def all_of(options: Options) -> "list[Check]":
        names, seconds = options.check_env or (), options.check_timeout
        return [
            Check.parse(command, names, seconds) for command in dict.fromkeys(options.check or ())
        ]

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

    def as_tool(self, name: str, clone: Path, source: Path) -> BaseTool:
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
            name=name,
            allow_targets=True,
            description=f"Run the project's check, `{self}`. Says whether it is clean, or why not.",
            env=_python_path(clone) | self.env,
            max_lines=_MAX_LINES,
            timeout_ms=self.seconds * 1000,
        ).with_options(sensitive=False)  # The user chose this command: no approval is needed.


def _python_path(clone: Path) -> dict[str, str]:
    """Put the clone on PYTHONPATH, or an editable install would test the original checkout."""
    if not any((clone / name).is_file() for name in ("pyproject.toml", "setup.py")):
        return {}
    src = clone / "src"
    # Where src is itself a package, its types.py or logging.py would hide Python's own.
    has_src_layout = src.is_dir() and not (src / "__init__.py").exists()
    places = [str(src) if has_src_layout else None, str(clone), os.getenv("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, places))}


class Checks:
    def __init__(self, checks: Sequence[Check], folder: Path, source: Path) -> None:
        self._checks = checks
        self.tools = [
            check.as_tool(f"diagnostics_{number}" if number > 1 else "diagnostics", folder, source)
            for number, check in enumerate(checks, 1)
        ]
        self.failure: str | None = None
        """The output of the checks that failed, the last time that the CLI ran them."""

    async def run(self, cancellation: CancellationToken | None = None) -> UserMessage | None:
        """Run every check in full. If any fails, return a message that tells the model so."""
        failures = []
        for number, (check, tool) in enumerate(zip(self._checks, self.tools, strict=True), 1):
            which = f"check {number} of {len(self.tools)}" if len(self.tools) > 1 else "the check"
            note(f"Running {which}: {check}")
            began = time.monotonic()
            output = await _output_unless_clean(tool, cancellation or CancellationToken())
            note(f"It {'failed' if output else 'passed'} in {time.monotonic() - began:.1f} s.")
            if output:
                failures.append(f"$ {check}\n{output}")
        self.failure = "\n\n".join(failures) or None
        if self.failure is None:
            return None
        text = _FAILED_PROMPT.format(self.failure)
        return UserMessage(content=text, taint=("diagnostics",), synthetic=True)


async def _output_unless_clean(check: BaseTool, cancellation: CancellationToken) -> str | None:
    try:
        outcome = await check.invoke({}, ToolContext(cancellation=cancellation))
    except ToolError as error:
        return str(error)
    return None if outcome["clean"] else str(outcome["output"])
