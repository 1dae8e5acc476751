"""cyclops sessions"""

from typing import Annotated, Any

import typer

from cyclops.cli._config.options import (
    Json,
    Options,
    SessionId,
    Store,
    agent_command,
    typed_options,
)
from cyclops.cli._failures import FAILED, UsageError
from cyclops.cli._terminal.output import note, one_line, write, write_json

app = typer.Typer(help="List, show, export, replay and delete saved conversations.")
_Ids = Annotated[list[str], typer.Argument(metavar="ID...", help="The saved conversations.")]
_Factory = Annotated[
    str | None,
    typer.Argument(
        metavar="[MODULE:FACTORY]", help="Makes your own agent, in place of the options."
    ),
]
_Only = Annotated[
    list[str] | None, typer.Option("--session", metavar="ID", help="Only this conversation.")
]
_Prefix = Annotated[str, typer.Option("--prefix", metavar="TEXT", help="Only ids that start so.")]
_Limit = Annotated[int | None, typer.Option("--limit", metavar="N", min=1, help="Only the latest.")]
_Strict = Annotated[
    bool,
    typer.Option("--fail-on-difference", help="Exit with 1 if any differs or cannot be read."),
]


@app.command("list")
def list_sessions(json: Json = False, store: Store = None) -> None:
    """List the saved conversations, the latest first."""
    from cyclops.cli._sessions.store import Sessions
    from cyclops.toolkit import to_plain
    from cyclops.toolkit._addons import run_sync

    with Sessions(store) as sessions:
        found = run_sync(sessions.store.list_sessions())
    if json:
        write_json(to_plain(found))
        return
    for session in found:
        write(f"{session.updated_at.astimezone():%Y-%m-%d %H:%M}  {one_line(session.id)}\n")
    if not found:
        note("There are no sessions. 'cyclops run --session ID' saves one.")


@app.command()
def show(id: SessionId, json: Json = False, store: Store = None) -> None:
    """Print a conversation. --json exports all of it."""
    from cyclops.cli._sessions.store import Sessions
    from cyclops.toolkit._addons import run_sync

    with Sessions(store) as sessions:
        run_sync(sessions.require(id))
        exported = run_sync(sessions.store.export_session(id))
    if json:
        write_json(exported)
    else:
        _write_transcript(exported)


@app.command()
def delete(ids: _Ids, store: Store = None) -> None:
    """Delete conversations for good."""
    from cyclops.cli._sessions.store import Sessions, no_session_error
    from cyclops.toolkit._addons import run_sync

    with Sessions(store) as sessions:
        missing = [id for id in dict.fromkeys(ids) if not run_sync(sessions.delete(id))]
    if missing:
        raise no_session_error(*missing)


@app.command()
@agent_command
async def replay(
    options: Options,
    context: typer.Context,
    factory: _Factory = None,
    only: _Only = None,
    prefix: _Prefix = "",
    limit: _Limit = None,
    json: Json = False,
    fail_on_difference: _Strict = False,
    store: Store = None,
) -> None:
    """Show what an agent would have done differently. No model or tool is called."""
    from cyclops.cli._sessions.replay import agent_maker, replay_all, write_table
    from cyclops.cli._sessions.store import Sessions

    if factory and (typed := typed_options(context)):
        flag = "--" + typed[0].replace("_", "-")
        raise UsageError(f"{flag} has no effect on the agent that {factory} makes. Set it there.")
    with Sessions(store) as sessions:
        ids = only or [s.id for s in await sessions.store.list_sessions(prefix=prefix, limit=limit)]
        async with agent_maker(options, factory, store) as make_agent:
            report = await replay_all(sessions.store, list(dict.fromkeys(ids)), make_agent)
    if json:
        write_json(report)
    else:
        write_table(report)
    if fail_on_difference and (report["differing"] or report["unreadable"]):
        raise typer.Exit(FAILED)


def _write_transcript(exported: dict[str, Any]) -> None:
    from cyclops.cli._terminal.approval import describe_call
    from cyclops.cli._terminal.run_view import call_line, result_line
    from cyclops.core import AssistantMessage, PendingApproval, ToolResultMessage
    from cyclops.core._addons import to_message

    def labelled(speaker: str, text: str) -> str:
        # Later lines are indented, so that no text can pose as another speaker's turn.
        return f"{speaker}: {text}".replace("\n", "\n  ")

    lines = []
    for message in map(to_message, exported["messages"]):
        if isinstance(message, ToolResultMessage):
            lines.append(one_line(result_line(message.tool_name, message.text, message.is_error)))
        elif message.text:
            is_synthetic = getattr(message, "synthetic", False)
            lines.append(labelled("cyclops" if is_synthetic else message.role, message.text))
        if isinstance(message, AssistantMessage):
            lines += [one_line(call_line(c.name, c.arguments)) for c in message.tool_calls]
            if message.error_message:
                lines.append(labelled(message.stop_reason, message.error_message))
    lines += [labelled("queued", to_message(item["message"]).text) for item in exported["queued"]]
    if exported["taint"]:
        lines.append(labelled("untrusted text from", ", ".join(exported["taint"])))
    for pending in exported["pending_approvals"]:
        lines += describe_call(PendingApproval(**pending), with_id=True)
    write("".join(f"{line}\n" for line in lines))
