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

app = typer.Typer(help="List, show, undo, export, replay and delete saved conversations.")
_ID_WIDTH = 24
_Last = Annotated[bool, typer.Option("--last", help="Only the changes since the last prompt.")]
_Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Also restore the files that you have changed since.")
]
_KeepMine = Annotated[
    bool, typer.Option("--keep-mine", help="Leave the files that you have changed since.")
]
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
        titles = [run_sync(sessions.title_of(session.id, session.updated_at)) for session in found]
    rows = list(zip(found, titles, strict=True))
    if json:
        write_json([to_plain(session) | {"title": title} for session, title in rows])
        return
    width = min(max((len(session.id) for session in found), default=0), _ID_WIDTH)
    for session, title in rows:
        when = f"{session.updated_at.astimezone():%Y-%m-%d %H:%M}"
        write(f"{when}  {one_line(session.id):{width}}  {title}".rstrip() + "\n")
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
def diff(id: SessionId, last: _Last = False, store: Store = None) -> None:
    """Print what the agent has changed in the workspace, as a patch."""
    import asyncio

    from cyclops.cli._sessions.undo import show_changes

    asyncio.run(show_changes(store, id, last))


@app.command()
def undo(
    id: SessionId, overwrite: _Overwrite = False, keep_mine: _KeepMine = False, store: Store = None
) -> None:
    """Take back the last prompt, and restore the files that it changed."""
    import asyncio

    from cyclops.cli._sessions.undo import undo_last_prompt

    if overwrite and keep_mine:
        raise UsageError("Give either --overwrite or --keep-mine.")
    asyncio.run(undo_last_prompt(store, id, overwrite, keep_mine))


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
