"""Asking the person at the terminal whether a call may run."""

import json
import os
import sys

from cyclops.cli._terminal import escape_unprintable, note_lines
from cyclops.core import Deny, PendingApproval, RunAborted


def can_ask() -> bool:
    """Even if stdin is a pipe, POSIX lets us read keys from the terminal that stderr is on."""
    return sys.stderr.isatty() and (sys.stdin.isatty() or os.name == "posix")


def description(call: PendingApproval, with_id: bool = False) -> list[str]:
    """Every argument in full, since what is approved is what was shown."""
    label = f"{call.name} (call {call.id})" if with_id else call.name
    lines = [f"{label} needs approval: {call.reason}."]
    for name, value in call.arguments.items():
        if isinstance(value, str) and "\n" in value:
            lines += [f"  {name}:", *(f"    | {line}" for line in value.split("\n"))]
        else:
            lines.append(f"  {name}: {json.dumps(value, ensure_ascii=False)}")
    return [escape_unprintable(line) for line in lines]


def question(call: PendingApproval) -> str:
    return f"Run {escape_unprintable(call.name)}? [y/N, or say why not] "


def decision_from(answer: str) -> bool | Deny:
    answer = answer.strip()
    if answer.lower() in ("y", "yes"):
        return True
    return Deny("" if answer.lower() in ("n", "no") else answer)


async def ask(call: PendingApproval) -> bool | Deny:
    try:
        return decision_from(await read_line(description(call), question(call)))
    except EOFError:
        return Deny()


async def read_line(lines: list[str], prompt_text: str) -> str:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.input import create_input
    from prompt_toolkit.input.typeahead import clear_typeahead

    from cyclops.cli._keyboard import terminal_output

    keys = create_input(sys.stdin if sys.stdin.isatty() else sys.stderr)
    # Discard keys typed before the question, so that they cannot answer it.
    clear_typeahead(keys)
    if sys.platform != "win32":
        import termios

        termios.tcflush(keys.fileno(), termios.TCIFLUSH)
    note_lines(lines)
    prompt: PromptSession[str] = PromptSession(
        input=keys, output=terminal_output(sys.stderr), interrupt_exception=RunAborted
    )
    return await prompt.prompt_async(prompt_text, handle_sigint=False)
