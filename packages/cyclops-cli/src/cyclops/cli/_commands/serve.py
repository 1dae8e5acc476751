"""cyclops serve"""

import importlib.util
import os
from contextlib import AsyncExitStack
from typing import Annotated

import typer

from cyclops.cli._config.options import Options, Store, agent_command, typed_options
from cyclops.cli._failures import UsageError

_Factory = Annotated[
    str | None,
    typer.Argument(
        metavar="[MODULE:FACTORY]", help="Your own make_agent(session, user), in place of options."
    ),
]
_Host = Annotated[
    str,
    typer.Option(
        "--host", metavar="ADDRESS", help="Beyond loopback, it needs CYCLOPS_SERVE_TOKEN."
    ),
]
_Port = Annotated[
    int, typer.Option("--port", metavar="N", min=0, max=65535, help="0 takes a free one.")
]


@agent_command
async def serve(
    options: Options,
    context: typer.Context,
    factory: _Factory = None,
    host: _Host = "127.0.0.1",
    port: _Port = 8000,
    store: Store = None,
) -> None:
    """Serve the web UI, AG-UI and the AI SDK's stream."""
    if importlib.util.find_spec("cyclops.server") is None:
        raise UsageError("This command needs the package cyclops-server. Install it first.")
    from cyclops.cli._agent.setup import AgentParts, open_agent, system_prompt_from
    from cyclops.cli._sessions.store import Sessions
    from cyclops.cli._user_code import import_attribute
    from cyclops.cli._web_server import listen, run_server
    from cyclops.core import Agent, AgentConfig, AgentEvent
    from cyclops.core._addons import SessionLog

    # Only typed options are refused, because variables and settings files apply to every command.
    if factory and typed_options(context):
        raise UsageError("A factory makes the agent itself. Leave out the agent's options.")
    token = os.environ.get("CYCLOPS_SERVE_TOKEN", "").strip() or None
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(listen(host, port, token))
        if factory:
            make_agent = import_attribute(factory, "the factory", "app:make_agent")
        else:
            parts = AgentParts(options, store=store)
            parts.servers.uses_terminal = False
            first = await stack.enter_async_context(open_agent(options, parts=parts, store=store))

            def make_agent(session: SessionLog, user: str) -> Agent:
                config = first.config.model_copy(
                    update={"system_prompt": system_prompt_from(options)}
                )
                assert isinstance(config, AgentConfig)
                agent = parts.new_agent(config, session)

                async def save_workspace_for_undo(event: AgentEvent, _: object) -> None:
                    if event.type == "agent_start":
                        await sessions.save_workspace(session.id, options)

                if options.workspace:
                    agent.subscribe(save_workspace_for_undo)
                return agent

        sessions = stack.enter_context(Sessions(store, create=True))
        # All of a user's projects share one store. A run must not continue in another's files.
        served = factory or (os.path.realpath(options.workspace) if options.workspace else "")
        name = f"serve {served}".strip().encode(errors="replace").decode()
        await run_server(make_agent, sessions.store, name, listener, token)
