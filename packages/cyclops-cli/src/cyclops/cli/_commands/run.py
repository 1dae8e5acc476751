"""cyclops run"""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from cyclops.cli._config.options import FailOnLimit, Json, Options, Session, Store, agent_command
from cyclops.cli._failures import exit_if_incomplete

_Prompt = Annotated[
    list[str] | None,
    typer.Argument(metavar="PROMPT", help="What to ask. Piped input is added after it."),
]
_File = Annotated[
    list[Path] | None,
    typer.Option("--file", metavar="PATH", help="Attach an image, a PDF, audio or a text file."),
]


@agent_command
async def run(
    options: Options,
    prompt: _Prompt = None,
    file: _File = None,
    json: Json = False,
    fail_on_limit: FailOnLimit = True,
    session: Session = None,
    store: Store = None,
) -> None:
    """Answer one prompt, using tools."""
    from cyclops.cli._agent.setup import AgentParts, fail_if_check_fails, open_agent
    from cyclops.cli._sessions.pause import exit_paused
    from cyclops.cli._sessions.store import InMemoryLog, Sessions, checked_id
    from cyclops.cli._terminal.prompt import read_prompt
    from cyclops.cli._terminal.run_view import show_run
    from cyclops.core import ApprovalRequired

    mentioned = []
    if options.workspace:
        from cyclops.cli._chat.mentions import mentioned_files

        typed = " ".join(prompt or [])
        mentioned = mentioned_files(typed, options.workspace, options.allow_file or ())
    message = await read_prompt(prompt or [], file or [], mentioned)
    unsaved = InMemoryLog()
    with ExitStack() as stack:
        sessions = None if session is None else stack.enter_context(Sessions(store, create=True))
        log = sessions.store.session(checked_id(session or "")) if sessions else unsaved
        if sessions and session:
            options = await sessions.keep_model(session, options)
        parts = AgentParts(options, store=store)
        try:
            async with open_agent(options, log, parts, store) as agent:
                if sessions and session:
                    sessions.save_options_on_run_start(session, options, agent)
                response = await show_run(agent, agent.arun_with_response(message), json)
        except ApprovalRequired:
            sessions = sessions or stack.enter_context(Sessions(store, create=True))
            if session is None:
                session = await sessions.save_log(unsaved)
                await sessions.save_options(session, options)
            exit_paused(agent, sessions, session, options, json, fail_on_limit)
    fail_if_check_fails(parts)
    if fail_on_limit:
        exit_if_incomplete(response.stop_reason)
