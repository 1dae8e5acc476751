"""The commands that --check names."""

import os
import re
import shlex
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from cyclops.cli._config.options import Options
from cyclops.cli._failures import UsageError
from cyclops.cli._terminal.output import last_lines, note, note_lines
from cyclops.cli._undo.recorder import Recorder, only_reads
from cyclops.core import (
    CallTool,
    Continue,
    Middleware,
    RunContext,
    Stop,
    ToolCallRequest,
    ToolResultMessage,
    Turn,
    UserMessage,
)
from cyclops.toolkit import BaseTool, CancellationToken, ToolContext, ToolError
from cyclops.toolkit._workspace.confinement import Confinement
from cyclops.tools.workspace import diagnostics_tool
from cyclops.tools.workspace._addons import confine_check

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_SHELL_SYNTAX = re.compile(r"&|\||;|<|>|`|\$|\n")
_ASSIGNMENT = re.compile(r"(?<![\w-])([A-Z_][A-Z0-9_]*)=.*", re.DOTALL)
_MAX_LINES = 120
_SIGNS_OF_SANDBOX = re.compile(
    r"(?i)network is unreachable|name resolution|could not resolve|dns error|EAI_AGAIN|ENOTFOUND"
    r"|connection refused|ECONNREFUSED|read-only file system|bwrap:|docker daemon|no module named"
)
_DESCRIPTION = "Run the project's check, `{}`. Says whether it is clean, or why not."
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

    def program_in(self, *roots: Path) -> Path:
        """Find the program. One that a clone lacks, such as .venv/bin/pytest, is in its source."""
        program = os.path.expanduser(self.words[0])  # noqa: PTH111 - Path would drop a "./".
        is_path = "/" in program or os.sep in program
        places = [str(root / program) for root in roots] if is_path else [program]
        runnable = (shutil.which(place, path=self.env.get("PATH")) for place in places)
        found = next(filter(None, runnable), None)
        if found is None:
            raise UsageError(f"--check names {program!r}, which is not a program that can be run.")
        return Path(found).absolute()


def variables_for(folder: Path, source: Path | None, sandbox: Confinement | None) -> dict[str, str]:
    """The environment that makes a command test `folder`, with the packages of its `source`."""
    variables = _python_path(folder)
    is_offline = sandbox and not (sandbox.obstacle or sandbox.has_network)
    if source and is_offline and (source / ".venv").is_dir():
        variables["UV_PROJECT_ENVIRONMENT"] = str(source / ".venv")
    return variables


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
    def __init__(
        self,
        checks: Sequence[Check],
        folder: Path,
        source: Path | None,
        confinement_for: Callable[[Path], Confinement | None],
    ) -> None:
        self._checks, self._project = checks, source or folder
        self._confinements: list[Confinement] = []
        self.tools: list[BaseTool] = []
        self.failure: str | None = None
        """The output of the checks that failed, the last time that the CLI ran them."""
        for number, check in enumerate(checks, 1):
            program = check.program_in(folder, source or Path.cwd())
            confinement = confinement_for(program)
            tool = diagnostics_tool(
                folder,
                program,
                check.words[1:],
                name=f"diagnostics_{number}" if number > 1 else "diagnostics",
                allow_targets=True,
                description=_DESCRIPTION.format(check),
                env=variables_for(folder, source, confinement) | check.env,
                max_lines=_MAX_LINES,
                timeout_ms=check.seconds * 1000,
            )
            if confinement:
                self._confinements.append(confinement)
                confine_check(tool, confinement)
            # The user chose this command, so no approval is needed.
            self.tools.append(tool.with_options(sensitive=False))

    async def ask_if_unconfined(self) -> None:
        """Raise unless the checks are confined, or the user has agreed that they are not."""
        from cyclops.cli._config.trust import allow_unconfined

        if obstacle := next((sandbox.obstacle for sandbox in self._confinements), None):
            await allow_unconfined(self._project, list(map(str, self._checks)), obstacle)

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
                note_lines(last_lines(output))
                failures.append(f"$ {check}\n{output}")
        self.failure = "\n\n".join(failures) or None
        if self.failure is None:
            return None
        if self._confinements and not self._confinements[0].obstacle:
            self._hint_at_sandbox(self.failure)
        text = _FAILED_PROMPT.format(self.failure)
        return UserMessage(content=text, taint=("diagnostics",), synthetic=True)

    def _hint_at_sandbox(self, output: str) -> None:
        if _SIGNS_OF_SANDBOX.search(output):
            note("The check is confined. See --check-network, --readable and --unconfined-check.")


class RunChecks(Middleware):
    """Runs the checks when the model answers after a change, and sends failures back to it.

    Whether a check is due is kept in `context.state`, so that a resumed run is checked too.
    """

    def __init__(self, checks: Checks, recorder: Recorder | None) -> None:
        self._checks, self._recorder = checks, recorder

    async def wrap_tool_call(
        self, call: ToolCallRequest, call_next: CallTool, context: RunContext
    ) -> ToolResultMessage:
        if any(tool.name == call.name for tool in self._checks.tools):
            result = await call_next(call)
            if call.is_inner or not isinstance(call.value, dict):
                return result
            verdict = "passed" if call.value["clean"] else "failed"
            return call.result(f"The check {verdict}:\n{call.value['output']}")
        recorder = self._recorder
        if recorder is None or call.is_inner or only_reads(call.tool):
            return await call_next(call)
        # A call that never ends, because of Ctrl-C or a crash, may have changed something too.
        state, count = context.state, recorder.history.change_count
        state["open_calls"] = state.get("open_calls", 0) + 1
        result = await call_next(call)
        if recorder.history.change_count > count or not recorder.is_working:
            state["has_changed"] = True
        state["open_calls"] -= 1
        return result

    async def after_turn(self, turn: Turn, context: RunContext) -> Continue | None:
        state = context.state
        if self._recorder is None or not isinstance(turn.outcome, Stop):
            return None
        is_due = state.get("has_changed") or state.get("open_calls")
        # A check failed in this run, but in an earlier process, so this process runs it again to
        # learn the result.
        is_unknown = state.get("failed_in_run") == context.run_start and not self._checks.failure
        if not (is_due or is_unknown):
            return None
        # A check may change files, as a formatter does.
        started = await self._recorder.begin(context)
        try:
            failure = await self._checks.run(context.cancellation)
        finally:
            await self._recorder.end(started)
        state.clear()
        if failure is None:
            return None
        state["failed_in_run"] = context.run_start
        return Continue(failure) if is_due else None


async def _output_unless_clean(check: BaseTool, cancellation: CancellationToken) -> str | None:
    try:
        outcome = await check.invoke({}, ToolContext(cancellation=cancellation))
    except ToolError as error:
        return str(error)
    return None if outcome["clean"] else str(outcome["output"])
