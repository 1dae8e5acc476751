"""The diagnostics tool."""

import contextlib
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Self

from pydantic import Field

from cyclops.toolkit import (
    BaseTool,
    Destinations,
    PackParameters,
    PackTool,
    ToolContext,
    ToolDefinitionError,
    ToolError,
)
from cyclops.toolkit._addons import require_positive
from cyclops.toolkit._workspace.confinement import Confinement
from cyclops.toolkit._workspace.environment import check_environment
from cyclops.toolkit._workspace.jail import Jail, PathText, Root, existing_folder
from cyclops.toolkit._workspace.process import Command, run_command
from cyclops.tools.workspace._output import Stream, summary
from cyclops.tools.workspace._targets import checked_target

_MAX_TARGETS = 100


class DiagnosticsParameters(PackParameters):
    """`diagnostics` takes no arguments, unless its factory was given `allow_targets`."""


class _TargetedParameters(DiagnosticsParameters):
    """The arguments of `diagnostics`, where targets are allowed."""

    targets: list[PathText] | None = Field(
        default=None,
        max_length=_MAX_TARGETS,
        description="Check only these paths or test ids, such as tests/test_a.py::test_b",
    )


class CheckTimedOut(ToolError):
    """The command was ended. The message holds its output so far."""


class _AskOnce(Destinations):
    """Asks once in a conversation, which is enough because the command is fixed."""

    def __init__(self, tool_name: str) -> None:
        def was_approved(arguments: object, context: Any) -> bool | str:
            if any(name == tool_name for name, _ in context.approved_calls):
                return True
            return "it may run code that the model wrote. One approval lasts for the conversation"

        # A target such as test_a.py looks like a link, but is a path in the workspace.
        super().__init__(allow=lambda *_: True, check=was_approved)


class _Diagnostics(PackTool[DiagnosticsParameters]):
    """Applies its own timeout, so that the model sees where the command hung."""

    check: Callable[[DiagnosticsParameters, float | None], Awaitable[Any]]
    confinement: Confinement | None = None

    def with_options(self, **options: Any) -> Self:
        changed = super().with_options(**options)
        # The rule has the tool's name, which may have changed.
        if isinstance(changed.sensitive, _AskOnce):
            changed.sensitive = _AskOnce(changed.name)
        return changed

    async def _call_within(self, timeout_ms: float, parsed: Any, context: ToolContext) -> Any:
        return await self.check(parsed, timeout_ms / 1000)


def diagnostics_tool(
    cwd: Root,
    command: str | os.PathLike[str],
    args: Sequence[str | os.PathLike[str]] = (),
    *,
    name: str = "diagnostics",
    description: str = "Run the project's check. Says whether it is clean, and if not, why.",
    env: Mapping[str, str] | None = None,
    allow_targets: bool = False,
    max_lines: int = 40,
    timeout_ms: float = 120_000,
) -> BaseTool:
    """`diagnostics`: run one fixed program in `cwd`, without a shell or the caller's credentials.

    With `allow_targets`, the model may add paths and test ids inside `cwd` after `args`.
    A check that runs tests runs code that the model wrote, with your rights: confine it. After
    untrusted content, it needs approval once in a conversation.
    """
    require_positive(max_lines=max_lines)
    parts, given = (command, *args), dict(env or {})
    is_text = all(isinstance(part, str | os.PathLike) for part in parts)
    if isinstance(args, str) or not command or not is_text:
        raise ToolDefinitionError('Give a program and a list of texts, as in: "pytest", ["-q"].')
    if not_text := [
        key for key, value in given.items() if not isinstance(value, str | os.PathLike)
    ]:
        raise ToolDefinitionError(f"env[{not_text[0]!r}] must be text.")
    folder, words = existing_folder("cwd", cwd), [os.fspath(part) for part in parts]

    jail = Jail(folder)

    async def check(arguments: DiagnosticsParameters, seconds: float | None) -> dict[str, Any]:
        targets = arguments.targets if isinstance(arguments, _TargetedParameters) else None
        line = [*words, *(checked_target(jail, target) for target in targets or ())]
        variables = check_environment(given)
        starting = (
            tool.confinement.command(line, variables)
            if tool.confinement
            else contextlib.nullcontext(Command(line, variables))
        )
        stdout, stderr = Stream(int(max_lines)), Stream(int(max_lines))
        try:
            async with starting as started:
                status = await run_command(started, folder, seconds, stdout.feed, stderr.feed)
        except OSError as error:
            hint = " Its arguments belong in `args`." if " " in words[0] else ""
            raise ToolError(f"Could not run {words[0]!r}: {error.strerror}.{hint}") from None
        output = summary([stdout, stderr], int(max_lines))
        if status is None:
            raise CheckTimedOut(
                f"The check timed out after {seconds:.10g} s, and was stopped. "
                f"Its output so far:\n{output or '(none)'}"
            )
        if status == 0:
            return {"clean": True, "output": "no diagnostics"}
        if status < 0:
            output = f"{output}\n[ended by signal {-status}]".lstrip("\n")
        return {"clean": False, "output": output or f"[exit status {status}, with no output]"}

    async def run(arguments: DiagnosticsParameters, context: ToolContext) -> dict[str, Any]:
        return await check(arguments, None)

    tool = _Diagnostics(
        name,
        description,
        _TargetedParameters if allow_targets else DiagnosticsParameters,
        run,
        timeout_ms=timeout_ms,
        taints=True,
        sensitive=_AskOnce(name),
        sequential=True,  # It must see the edits that come before it in a batch.
    )
    tool.check = check
    return tool


def confine_check(tool: BaseTool, confinement: Confinement) -> BaseTool:
    """Have a tool that `diagnostics_tool` has just made run its command in this sandbox."""
    assert isinstance(tool, _Diagnostics)
    tool.confinement = confinement
    return tool
