"""The shell tool."""

import asyncio
import codecs
import os
import shutil
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from pydantic import Field

from cyclops.toolkit import (
    BaseTool,
    PackParameters,
    PackTool,
    ToolContext,
    ToolDefinitionError,
    ToolError,
    ToolExample,
)
from cyclops.toolkit._addons import require_positive
from cyclops.toolkit._workspace.confinement import Confinement
from cyclops.toolkit._workspace.environment import check_environment
from cyclops.toolkit._workspace.jail import Root
from cyclops.toolkit._workspace.output import Output
from cyclops.toolkit._workspace.process import run_command

_OUTPUT_BYTES, _TIMEOUT_MS = 30_000, 600_000
_MAX_COMMAND_BYTES = 100_000
_MAX_SCRIPT_OUTPUT_BYTES = 5 * 2**20
_PROGRESS_INTERVAL_S, _PROGRESS_CHARS = 0.1, 8_000
_NO_PROMPTS = {"PAGER": "cat", "GIT_PAGER": "cat", "GIT_TERMINAL_PROMPT": "0", "TERM": "dumb"}
_RESULT_SCHEMA = {
    "type": "object",
    "properties": {"exit_code": {"type": "integer"}, "output": {"type": "string"}},
    "required": ["exit_code", "output"],
}
_EXAMPLE = ToolExample(
    prompt="What was the last commit?",
    arguments={"command": "git log -1 --format=%s"},
    result="Fix the login form",
    answer='It was "Fix the login form".',
)


class ShellParameters(PackParameters):
    """The arguments of `shell`."""

    command: str = Field(min_length=1, description="It starts in the workspace root")
    timeout_seconds: float | None = Field(
        default=None, gt=0, description="Stop it sooner than the limit"
    )


class _Shell(PackTool[ShellParameters]):
    """Applies its own timeout, so that the model sees how far the command got."""

    async def _call_within(self, timeout_ms: float, parsed: Any, context: ToolContext) -> Any:
        seconds = min(parsed.timeout_seconds or timeout_ms / 1000, timeout_ms / 1000)
        return await self._call(parsed.model_copy(update={"timeout_seconds": seconds}), context)


def shell_tool(
    root: Root,
    network: bool = False,
    *,
    readable: Iterable[Root] = (),
    allow_files: Collection[str] = (),
    env: Mapping[str, str] | None = None,
    disposable: bool = False,
    max_output_bytes: int = _OUTPUT_BYTES,
    timeout_ms: float = _TIMEOUT_MS,
) -> BaseTool:
    """`shell`: run a command in `root`, confined by bubblewrap.

    A command can write only in `root`, and not in its `.git`. It can read the system, the
    toolchains on `PATH` and the paths in `readable`, but no secret file that `allow_files` does not
    name. It gets none of this program's keys, only the variables in `env`. With `network`, or where
    bubblewrap does not work, each command needs approval. Otherwise commands are sensitive, as the
    writes of `coding_tools` are, unless `root` is `disposable`.
    """
    return shell_in(
        Confinement(root, network=network, readable=readable, allow_files=allow_files),
        env=env,
        disposable=disposable,
        max_output_bytes=max_output_bytes,
        timeout_ms=timeout_ms,
    )


def shell_in(
    confinement: Confinement,
    *,
    env: Mapping[str, str] | None,
    disposable: bool,
    max_output_bytes: int = _OUTPUT_BYTES,
    timeout_ms: float = _TIMEOUT_MS,
) -> BaseTool:
    require_positive(max_output_bytes=max_output_bytes)
    given = dict(env or {})
    if not_text := [name for name, value in given.items() if not isinstance(value, str)]:
        raise ToolDefinitionError(f"env[{not_text[0]!r}] must be text.")
    shell = shutil.which("bash", path=os.defpath) or shutil.which("sh", path=os.defpath)
    shell = shell or shutil.which("bash")
    if shell is None:
        raise ToolDefinitionError("shell_tool needs bash or sh, and found neither.")

    async def run(arguments: ShellParameters, context: ToolContext) -> str | dict[str, Any]:
        _require_runnable(arguments.command)
        is_for_model, seconds = context._is_for_model, arguments.timeout_seconds
        output = Output(int(max_output_bytes) if is_for_model else _MAX_SCRIPT_OUTPUT_BYTES)
        progress = _Progress(context)

        def read(data: bytes) -> None:
            output.feed(data)
            progress.feed(data)

        variables = check_environment(_NO_PROMPTS | given)
        try:
            async with confinement.command([shell, "-c", arguments.command], variables) as command:
                status = await run_command(command, confinement.root, seconds, read)
        except OSError as error:
            raise ToolError(f"The command could not start: {error.strerror}.") from None
        finally:
            progress.send()
        if status is None:
            raise ToolError(
                f"The command timed out after {seconds:.10g} s, and was stopped. What it had "
                f"changed stays so. Its output so far:\n{_ends_of(output.text, max_output_bytes)}"
            )
        exit_code = status if status >= 0 else 128 - status
        if is_for_model:
            text = output.text.rstrip() or "[no output]"
            return f"{text}\n[exit code {exit_code}]" if exit_code else text
        if output.is_cut:
            raise ToolError(
                f"The command ran and exited with {exit_code}, but its output is over "
                f"{_MAX_SCRIPT_OUTPUT_BYTES:,} bytes. Filter it, or send it to a file."
            )
        return {"exit_code": exit_code, "output": output.text}

    risk = "it can use the network" if confinement.has_network else None
    if confinement.obstacle:
        risk = f"it would run unconfined, with your rights, because {confinement.obstacle}"
    tool = _Shell(
        "shell",
        _description(os.path.basename(shell), confinement),  # noqa: PTH119
        ShellParameters,
        run,
        timeout_ms=timeout_ms,
        taints=True,
        sensitive=bool(risk) or not disposable,
        # This is a predicate, so that approving "always" never covers later commands.
        requires_approval=(lambda arguments: True) if risk else False,
        sequential=True,
        examples=[_EXAMPLE],
    )
    tool._result_schema = _RESULT_SCHEMA
    if risk:
        tool._approval_reason = risk
    return tool


def _description(shell: str, confinement: Confinement) -> str:
    text = (
        f"Run a {shell} command in the workspace, and get its output and exit code. It has no "
        "input, and each command starts afresh: no folder, variable or background process is kept."
    )
    if confinement.obstacle:
        return text
    network = "" if confinement.has_network else " There is no network."
    return (
        f"{text} Only writes in the workspace last. .git is read-only, so git can show but not "
        f"commit. Secret files such as .env look empty, and their folders cannot be renamed."
        f"{network}"
    )


def _require_runnable(command: str) -> None:
    if "\0" in command or any("\ud800" <= character <= "\udfff" for character in command):
        raise ToolError("`command` has a NUL character, or is not valid Unicode.")
    if len(command.encode()) > _MAX_COMMAND_BYTES:
        raise ToolError(f"`command` is over {_MAX_COMMAND_BYTES:,} bytes. Put it in a file.")


def _ends_of(text: str, max_bytes: int) -> str:
    output = Output(int(max_bytes))
    output.feed(text.encode())
    return output.text or "(none)"


class _Progress:
    """Sends new output at intervals, so that a flood of it cannot swamp the listeners."""

    def __init__(self, context: ToolContext) -> None:
        self._context = context
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unsent = ""
        self._timer: asyncio.TimerHandle | None = None

    def feed(self, data: bytes) -> None:
        if self._context.on_update is None:
            return
        self._unsent = (self._unsent + self._decoder.decode(data))[-_PROGRESS_CHARS:]
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_PROGRESS_INTERVAL_S, self.send)

    def send(self) -> None:
        if self._timer:
            self._timer.cancel()
        text, self._unsent, self._timer = self._unsent, "", None
        if text:
            self._context.update(text)
