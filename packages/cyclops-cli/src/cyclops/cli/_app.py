"""The list of commands, and the one place where a failure becomes a line and an exit code."""

import itertools
import os
import sys
from typing import Annotated, cast

import typer
from typer.core import TyperGroup

from cyclops.cli._commands import (
    chat,
    docs,
    fix,
    mcp,
    memory,
    resume,
    run,
    runs,
    serve,
    sessions,
    temporal,
    tools,
)
from cyclops.cli._failures import BROKEN_PIPE, INTERRUPTED, explain
from cyclops.cli._terminal import output

_COMMANDS_WITH_SETTINGS_FILES = (
    "run",
    "chat",
    "resume",
    "fix",
    "serve",
    "sessions",
    "memory",
    "docs",
)

app = typer.Typer(
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(run.run)
app.command()(chat.chat)
app.command()(resume.resume)
app.command()(fix.fix)
app.command()(serve.serve)
app.add_typer(sessions.app, name="sessions")
app.add_typer(memory.app, name="memory")
app.add_typer(docs.app, name="docs")
app.command()(tools.tools)
app.add_typer(mcp.app, name="mcp")
app.add_typer(runs.app, name="runs")
app.command()(temporal.worker)
app.command()(temporal.submit)


@app.callback(invoke_without_command=True)
def _cyclops(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Run LLM agents that call tools."""
    if version:
        from importlib.metadata import version as version_of

        output.write(f"cyclops {version_of('cyclops-cli')}\n")
        raise typer.Exit
    if context.invoked_subcommand is None:
        output.write(f"{context.get_help()}\n")
    elif context.invoked_subcommand in _COMMANDS_WITH_SETTINGS_FILES and not _asks_for_help():
        from cyclops.cli._config.settings_files import load_defaults

        defaults = load_defaults()
        command = cast("TyperGroup", context.command).commands[context.invoked_subcommand]
        if isinstance(command, TyperGroup):
            defaults = dict.fromkeys(command.commands, defaults)
        context.default_map = {context.invoked_subcommand: defaults}


def _asks_for_help() -> bool:
    options = itertools.takewhile(lambda word: word != "--", sys.argv[1:])
    return not {"-h", "--help"}.isdisjoint(options)


def main() -> None:
    output.set_up()
    try:
        # On Windows, typer would expand * and ? in a prompt if it read the arguments itself.
        code = app(sys.argv[1:], prog_name="cyclops", standalone_mode=False)
    except KeyboardInterrupt:
        code = INTERRUPTED
    except output.OutputClosed:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes once more at exit.
        code = BROKEN_PIPE
    except Exception as error:
        if os.environ.get("CYCLOPS_DEBUG"):
            raise
        message, code = explain(error)
        if code != INTERRUPTED:
            output.note(f"error: {message}")
    if code == INTERRUPTED:
        output.note("Interrupted.")
    sys.exit(code)
