"""cyclops fix"""

import contextlib
import functools
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from cyclops.cli._config.options import Options, Store, agent_command, typed_options
from cyclops.cli._failures import UsageError

_Task = Annotated[list[str], typer.Argument(metavar="TASK", help="What to change.")]
_Repo = Annotated[
    Path,
    typer.Option(
        "--repo", metavar="DIR", exists=True, file_okay=False, help="The repository to clone."
    ),
]
_Branch = Annotated[
    str | None,
    typer.Option("--branch", metavar="NAME", help="A new branch. By default, named for the task."),
]
_DOCUMENT_OPTIONS = ("docs", "collection", "language", "embed")
_Publish = Annotated[
    bool, typer.Option("--publish", help="On success, push the branch and open a pull request.")
]
_Session = Annotated[
    str | None,
    typer.Option("--session", metavar="ID", help="Name this fix, or follow up an earlier one."),
]


@functools.partial(agent_command, without=("workspace", "disposable", *_DOCUMENT_OPTIONS))
async def fix(
    options: Options,
    context: typer.Context,
    task: _Task,
    repo: _Repo = Path(),
    branch: _Branch = None,
    publish: _Publish = False,
    session: _Session = None,
    store: Store = None,
) -> None:
    """Take a task to a checked commit or pull request.

    The agent works in a clone. Your checkout's files stay as they are.
    """
    from cyclops.cli._fix.delivery import follow_up, start_fix
    from cyclops.cli._sessions.store import Sessions, checked_id, new_id

    id, text = new_id() if session is None else checked_id(session), " ".join(task).strip()
    with Sessions(store, create=True) as sessions, cancel_on_termination_signals():
        if session and await sessions.fix_record(id):
            if branch:
                raise UsageError("A follow-up stays on its branch. Leave out --branch.")
            options = await sessions.restore(id, options, typed_options(context))
            await follow_up(sessions, id, text, publish, options)
        else:
            await start_fix(sessions, id, text, repo, branch, publish, options)


@contextlib.contextmanager
def cancel_on_termination_signals() -> Iterator[None]:
    """Cancel the task on a signal, so that a check in its own process group is stopped too."""
    import asyncio

    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    received: list[int] = []

    def stop(number: int) -> None:
        if task and not received:
            received.append(number)
            task.cancel()

    if sys.platform != "win32":
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:  # Under nohup, SIGHUP stays ignored.
                loop.add_signal_handler(number, stop, number)
    try:
        yield
    except asyncio.CancelledError:
        if received:
            raise typer.Exit(128 + received[0]) from None
        raise
