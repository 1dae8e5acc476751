"""Asking the person at the terminal whether a call may run."""

import json
import os
import sys
import weakref
from collections.abc import Iterable, Iterator

from cyclops.cli._terminal.diff import diff_lines, note_styled
from cyclops.cli._terminal.forms import ReadLine
from cyclops.cli._terminal.output import escape_unprintable
from cyclops.core import Agent, Approve, Deny, PendingApproval, RunAborted
from cyclops.toolkit import BaseTool
from cyclops.toolkit._addons import patch_of_call

_EDITING_TOOLS = {
    ("cyclops.tools.sandbox", "shell"),
    *(("cyclops.tools.workspace", f"{verb}_file") for verb in ("edit", "create", "move", "delete")),
}
# The agents whose user has answered "edits". The answer is not saved, so it ends with the process.
accepting_edits = weakref.WeakSet[Agent]()


def can_ask() -> bool:
    """Whether there is a terminal. On POSIX, keys can be read through stderr if stdin is a pipe."""
    return sys.stderr.isatty() and (sys.stdin.isatty() or os.name == "posix")


def with_inner_tools(tools: Iterable[BaseTool]) -> Iterator[BaseTool]:
    """The tools, and those that a script may call through them."""
    for tool in tools:
        yield tool
        yield from getattr(tool, "_inner_tools", ())


def describe_call(
    call: PendingApproval, tools: Iterable[BaseTool] = (), with_id: bool = False
) -> list[str]:
    """Show a file's change as a diff, or else every argument in full, so nothing runs unseen."""
    label = f"{call.name} (call {call.id})" if with_id else call.name
    need = "an answer" if call.kind == "external" else f"approval: {call.reason}"
    lines = [f"{label} needs {need}."]
    tool = next((tool for tool in with_inner_tools(tools) if tool.name == call.name), None)
    if tool and (patch := patch_of_call(tool, call.arguments)):
        return [escape_unprintable(lines[0]), *diff_lines(patch)]
    for name, value in call.arguments.items():
        if isinstance(value, str) and "\n" in value:
            lines += [f"  {name}:", *(f"    | {line}" for line in value.split("\n"))]
        else:
            lines.append(f"  {name}: {json.dumps(value, ensure_ascii=False)}")
    return [escape_unprintable(line) for line in lines]


async def ask(agent: Agent, read_line: ReadLine, call: PendingApproval) -> bool | Deny | Approve:
    is_edit = _is_edit(agent, call)
    if is_edit and agent in accepting_edits:
        return True
    choices = "y/N/always" if call.can_approve_always else "y/N"
    choices += "/edits (accept all)" if is_edit else ""
    question = f"Run {escape_unprintable(call.name)}? [{choices}, or say why not] "
    lines = describe_call(call, agent.tools)
    while True:
        try:
            answer = (await read_line(lines, question)).strip()
        except EOFError:
            return Deny()
        if answer.lower() in ("y", "yes"):
            return True
        if answer.lower() in ("e", "edits"):
            if is_edit:
                accepting_edits.add(agent)
                return True
            lines = ["'edits' does not cover this call. Answer for it alone."]
            continue
        if answer.lower() not in ("a", "always"):
            return Deny("" if answer.lower() in ("n", "no") else answer)
        if call.can_approve_always:
            return Approve(always=True)
        lines = ["'always' is not offered for this call. Answer for it alone."]


def _is_edit(agent: Agent, call: PendingApproval) -> bool:
    """Whether the call can change only the workspace, and waits only because of taint."""
    tool = next((tool for tool in with_inner_tools(agent.tools) if tool.name == call.name), None)
    if tool is None or (tool._owner, tool.name) not in _EDITING_TOOLS:
        return False
    return all(reason.code == "taint" for reason in call.reasons)


async def read_line(lines: list[str], prompt_text: str) -> str:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.input import create_input
    from prompt_toolkit.input.typeahead import clear_typeahead

    from cyclops.cli._terminal.keyboard import terminal_output

    keys = create_input(sys.stdin if sys.stdin.isatty() else sys.stderr)
    # Discard keys typed before the question, so that they cannot answer it.
    clear_typeahead(keys)
    if sys.platform != "win32":
        import termios

        termios.tcflush(keys.fileno(), termios.TCIFLUSH)
    note_styled(lines)
    prompt: PromptSession[str] = PromptSession(
        input=keys, output=terminal_output(sys.stderr), interrupt_exception=RunAborted
    )
    return await prompt.prompt_async(prompt_text, handle_sigint=False)
