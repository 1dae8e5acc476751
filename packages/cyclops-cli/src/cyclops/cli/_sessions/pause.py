"""Ending a run that cannot ask for approval, by printing the command that resumes it."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import NoReturn

import typer

from cyclops.cli._config.options import Options
from cyclops.cli._config.passwords import contains_password, options_with_passwords, password_hint
from cyclops.cli._failures import NEEDS_APPROVAL
from cyclops.cli._sessions.store import Sessions
from cyclops.cli._terminal.approval import describe_call
from cyclops.cli._terminal.output import note, note_lines, write_json
from cyclops.cli._terminal.questions import is_mcp_form
from cyclops.core import Agent, PendingApproval


def exit_paused(
    agent: Agent,
    sessions: Sessions,
    id: str,
    options: Options,
    json: bool,
    fail_on_limit: bool,
) -> NoReturn:
    words = [*_program_words(), "resume"]
    hidden = options_with_passwords(options)
    calls = agent.state.pending_approvals
    flags = [word for call in calls for word in _answering_flag(call)]
    if contains_password(sessions.url):
        hidden.append("store")
    elif sessions.url:
        flags += ["--store", sessions.url]
    if json:
        flags.append("--json")
    if not fail_on_limit:
        flags.append("--no-fail-on-limit")
    command = shlex.join([*words, *flags, "--", id] if id[0] == "-" else [*words, id, *flags])
    for call in calls:
        note_lines(describe_call(call, agent.tools, with_id=True))
    for name in hidden:
        if not os.environ.get(f"CYCLOPS_{name.upper()}"):
            note(f"The run has {password_hint(name)}")
    note("Waiting for approval. Resume with this command, or use --deny in place of --approve:")
    note_lines([f"  {command}"])
    if json:
        pending = [
            call.model_dump(mode="json") | {"can_approve_always": call.can_approve_always}
            for call in calls
        ]
        write_json({"session": id, "pending_approvals": pending, "resume": command})
    raise typer.Exit(NEEDS_APPROVAL)


def _answering_flag(call: PendingApproval) -> tuple[str, str]:
    if call.kind != "external":
        return "--approve", call.id
    if not is_mcp_form(call):
        return "--answer", f"{call.id}=TEXT"
    has_fields = call.arguments.get("requested_schema", {}).get("properties")
    return "--answer", f"{call.id}={'JSON' if has_fields else 'yes'}"


def _program_words() -> list[str]:
    """The words that start this program. Under `uv run`, our PATH is not the shell's PATH."""
    program = Path(sys.argv[0]).absolute()
    if program.name == "__main__.py":
        return [sys.executable, "-m", "cyclops.cli"]
    is_on_path = shutil.which("cyclops") == str(program)
    return [
        "cyclops" if is_on_path and "UV_RUN_RECURSION_DEPTH" not in os.environ else str(program)
    ]
