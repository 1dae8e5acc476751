"""cyclops worker and cyclops submit"""

import importlib.util
import logging
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cyclops.cli._failures import UsageError, exit_if_incomplete
from cyclops.cli._terminal import output
from cyclops.cli._user_code import TracebacksToStderr, import_attribute

if TYPE_CHECKING:
    from cyclops.temporal import AgentClient

_Address = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="By default TEMPORAL_ADDRESS, else localhost:7233."),
]
_Namespace = Annotated[
    str | None, typer.Option(metavar="NAME", help="By default TEMPORAL_NAMESPACE, else default.")
]
_TaskQueue = Annotated[str, typer.Option(metavar="NAME", help="Temporal's task queue.")]


def worker(
    agents: Annotated[
        str, typer.Argument(metavar="MODULE:ATTRIBUTE", help="A dict of names to agent factories.")
    ],
    store: Annotated[
        str,
        typer.Option(metavar="URL", envvar="CYCLOPS_STORE", help="The database all workers share."),
    ],
    address: _Address = None,
    namespace: _Namespace = None,
    task_queue: _TaskQueue = "cyclops",
    max_runs: Annotated[int, typer.Option(metavar="N", min=1, help="Runs at once.")] = 200,
    takeover_after: Annotated[
        float, typer.Option(metavar="SECONDS", min=1, help="Silence after which a run moves on.")
    ] = 30,
) -> None:
    """Serve agents on Temporal, until SIGTERM or Ctrl-C."""
    _require_extra()
    import asyncio

    from cyclops.memory import open_store
    from cyclops.temporal import run_worker

    async def serve(factories: Any) -> None:
        with open_store(store) as opened:
            client = await _connect(address, namespace, task_queue)
            # It runs once the worker first waits, so after its signal handlers are in place.
            started = asyncio.get_running_loop().call_soon(
                output.write, f"Serving {agents} on task queue {task_queue}.\n"
            )
            try:
                await run_worker(
                    factories, opened, client, max_runs=max_runs, takeover_after=takeover_after
                )
            finally:
                started.cancel()

    logging.getLogger().addHandler(TracebacksToStderr())
    asyncio.run(serve(import_attribute(agents, "the agents", "app:agents")))


def submit(
    conversation: Annotated[str, typer.Argument(metavar="CONVERSATION", help="New or saved.")],
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="What to ask.")],
    agent: Annotated[
        str | None, typer.Option(metavar="NAME", help="Needed where a worker has several.")
    ] = None,
    address: _Address = None,
    namespace: _Namespace = None,
    task_queue: _TaskQueue = "cyclops",
) -> None:
    """Send a prompt to the workers on Temporal, and print the answer."""
    _require_extra()
    if not prompt.strip():
        raise UsageError("The prompt is empty.")
    import asyncio

    from cyclops.cli._terminal.run_view import warn_if_incomplete

    async def ask() -> None:
        client = await _connect(address, namespace, task_queue)
        id = await client.submit(conversation, prompt, agent=agent)
        output.note(f"Submitted run {id}. Waiting for a worker, and for any approvals.")
        response: Any = await client.result(conversation, id, through_pauses=True)
        output.write(f"{response.content}\n")
        if response.stop_reason == "max_iterations":
            output.note("warning: The agent reached its limit on tool rounds, and had to close.")
        warn_if_incomplete(response)
        exit_if_incomplete(response.stop_reason)

    asyncio.run(ask())


async def _connect(address: str | None, namespace: str | None, task_queue: str) -> "AgentClient":
    from cyclops.temporal import AgentClient

    return await AgentClient.connect(address, namespace=namespace, task_queue=task_queue)


def _require_extra() -> None:
    if importlib.util.find_spec("cyclops.temporal") is None:
        raise UsageError("This command needs the package cyclops-temporal. Install it first.")
