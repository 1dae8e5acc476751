"""cyclops runs"""

import contextlib
import importlib.util
import logging
from collections.abc import Awaitable, Callable, Mapping
from json import loads
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cyclops.cli._config.options import Json, Store
from cyclops.cli._failures import FAILED, NEEDS_APPROVAL, UsageError, exit_if_incomplete
from cyclops.cli._terminal.output import note, note_lines, one_line, write, write_json
from cyclops.cli._user_code import TracebacksToStderr, import_attribute

if TYPE_CHECKING:
    from cyclops.runner import Runner

app = typer.Typer(help="Start, watch and approve runs that outlive their process.")
_Conversation = Annotated[str, typer.Argument(metavar="CONVERSATION", help="Its session's id.")]


@app.command()
def work(
    agents: Annotated[
        str, typer.Argument(metavar="MODULE:ATTRIBUTE", help="A dict of names to agent factories.")
    ],
    max_runs: Annotated[int, typer.Option(metavar="N", min=1, help="Runs at once.")] = 200,
    approval_timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", min=0, help="Deny a call that has waited this long."),
    ] = None,
    store: Store = None,
) -> None:
    """Work on runs, and resume those whose process has died, until SIGTERM or Ctrl-C."""
    import asyncio
    import signal

    async def serve(runner: "Runner") -> None:
        stop = asyncio.Event()
        with contextlib.suppress(NotImplementedError):  # On Windows, Ctrl-C cancels this task.
            for number in signal.SIGTERM, signal.SIGINT:
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with runner:
            write(f"Working on the runs of {agents}.\n")
            await stop.wait()

    logging.getLogger().addHandler(TracebacksToStderr())
    factories = import_attribute(agents, "the agents", "app:agents")
    _with_runner(store, serve, factories, max_runs=max_runs, approval_timeout=approval_timeout)


@app.command()
def submit(
    conversation: _Conversation,
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="What to ask.")],
    agent: Annotated[
        str | None, typer.Option(metavar="NAME", help="Needed where there are several.")
    ] = None,
    id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="A run with this id runs only once.")
    ] = None,
    data: Annotated[
        str | None, typer.Option(metavar="JSON", help="For the factory's data parameter.")
    ] = None,
    store: Store = None,
) -> None:
    """Queue a prompt, and print the run's id."""
    if not prompt.strip():
        raise UsageError("The prompt is empty.")
    parsed = _parsed("--data", data)

    async def send(runner: "Runner") -> None:
        write(f"{await runner.submit(conversation, prompt, agent=agent, id=id, data=parsed)}\n")

    _with_runner(store, send)


@app.command("list")
def list_runs(
    prefix: Annotated[
        str, typer.Option(metavar="TEXT", help="Only conversations that start so.")
    ] = "",
    status: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="queued, running, paused, done, failed or aborted."),
    ] = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, help="Only the newest.")] = 100,
    json: Json = False,
    store: Store = None,
) -> None:
    """List the runs, the newest first."""
    from cyclops.toolkit import to_plain

    async def show(runner: "Runner") -> None:
        wanted: Any = status
        found = await runner.list_runs(prefix=prefix, status=wanted, limit=limit)
        if json:
            return write_json(to_plain(found))
        for run in found:
            names = "  ".join(map(one_line, (run.session_id, run.id, run.agent)))
            write(f"{run.updated_at.astimezone():%Y-%m-%d %H:%M}  {run.status:7}  {names}\n")
        return None if found else note("There are no such runs. 'cyclops runs submit' starts one.")

    _with_runner(store, show)


@app.command()
def watch(
    conversation: _Conversation,
    json: Annotated[
        bool, typer.Option("--json", help="Print each event as a line of JSON.")
    ] = False,
    after: Annotated[
        str | None, typer.Option(metavar="CURSOR", help="Only what came after this event.")
    ] = None,
    store: Store = None,
) -> None:
    """Show the current or latest run, until it ends or waits for approval."""
    from cyclops.cli._terminal.approval import describe_call
    from cyclops.cli._terminal.run_view import ToolView

    async def follow(runner: "Runner") -> None:
        tools = ToolView()
        async for event in runner.events(conversation, after=after):
            if json:
                write_json(event.to_dict())
            elif event.type == "message_end" and event.message.role == "assistant":
                write(f"{event.message.text}\n" if event.message.text else "")
            elif event.type == "approval_required":
                note_lines(describe_call(event.call, with_id=True))
            else:
                tools.show(event)
        assert event.type == "agent_end"
        if event.status == "paused":
            note("The run waits. Answer with 'cyclops runs approve CONVERSATION CALL'.")
            raise typer.Exit(NEEDS_APPROVAL)
        if event.status == "aborted":
            note(f"error: {event.error}")
            raise typer.Exit(FAILED)
        response: Any = await runner.result(conversation, event.run_id)
        exit_if_incomplete(response.stop_reason)

    _with_runner(store, follow)


@app.command()
def approve(
    conversation: _Conversation,
    call: Annotated[str, typer.Argument(metavar="CALL", help="Its id, as 'watch' shows it.")],
    edit: Annotated[
        str | None, typer.Option(metavar="JSON", help="Let it run with these arguments.")
    ] = None,
    answer: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Answer a question or an external call.")
    ] = None,
    deny: Annotated[
        str | None, typer.Option(metavar="REASON", help="Deny it instead, and tell the model why.")
    ] = None,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Who has decided.")] = None,
    store: Store = None,
) -> None:
    """Approve, edit, answer or deny a pending call."""
    from cyclops.core import Answer, Approve, Deny

    if sum(given is not None for given in (edit, answer, deny)) > 1:
        raise UsageError("Give only one of --edit, --answer and --deny.")
    arguments = _parsed("--edit", edit)
    if edit is not None and not isinstance(arguments, dict):
        raise UsageError('--edit takes all the arguments as an object, such as {"to": "ann"}.')
    decision: Approve | Deny | Answer = Approve(arguments)
    if deny is not None:
        decision = Deny(deny)
    elif answer is not None:
        decision = Answer(answer)

    async def send(runner: "Runner") -> None:
        note(f"Run {await runner.answer(conversation, {call: decision}, by=by)} continues.")
        if edit is not None:
            note("If the edit does not fit the tool, the call waits again. The worker logs why.")

    _with_runner(store, send)


@app.command()
def abort(
    conversation: _Conversation,
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="By default, the current run.")
    ] = None,
    store: Store = None,
) -> None:
    """Stop a run, and deny the calls that it waits on."""

    async def send(runner: "Runner") -> None:
        if (status := await runner.status(conversation, run)) in ("done", "failed", "aborted"):
            return note(f"The run has ended already: {status}.")
        return await runner.abort(conversation, run)

    _with_runner(store, send)


def _with_runner(
    url: str | None,
    use: Callable[["Runner"], Awaitable[None]],
    agents: Mapping[str, Any] | None = None,
    **options: Any,
) -> None:
    """Call `use` with a runner. Without agents it is only a client, and creates no store."""
    if importlib.util.find_spec("cyclops.runner") is None:
        raise UsageError("This command needs the package cyclops-runner. Install it first.")
    import asyncio

    from cyclops.cli._sessions.store import Sessions
    from cyclops.runner import Runner

    async def main() -> None:
        with Sessions(url, create=agents is not None) as sessions:
            await use(
                Runner(
                    {} if agents is None else agents, sessions.store, **options or {"max_runs": 0}
                )
            )

    asyncio.run(main())


def _parsed(flag: str, text: str | None) -> Any:
    try:
        return None if text is None else loads(text)
    except ValueError as error:
        raise UsageError(f"{flag} takes JSON. This is not: {error}.") from None
