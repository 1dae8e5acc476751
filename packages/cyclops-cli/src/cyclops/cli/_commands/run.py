"""cyclops run"""

from contextlib import ExitStack
from typing import Annotated

import typer

from cyclops.cli._options import Json, Options, Session, Store, agent_command

_Prompt = Annotated[
    list[str] | None,
    typer.Argument(metavar="PROMPT", help="What to ask. Piped input is added after it."),
]


@agent_command
async def run(
    options: Options,
    prompt: _Prompt = None,
    json: Json = False,
    session: Session = None,
    store: Store = None,
) -> None:
    """Answer one prompt, using tools."""
    from cyclops.cli._agents import open_agent
    from cyclops.cli._pause import pause
    from cyclops.cli._prompt import read_prompt
    from cyclops.cli._sessions import InMemoryLog, Sessions, checked_id
    from cyclops.cli._view import show_run
    from cyclops.core import ApprovalRequired

    message, unsaved = await read_prompt(prompt or []), InMemoryLog()
    with ExitStack() as stack:
        sessions = None if session is None else stack.enter_context(Sessions(store, create=True))
        log = sessions.store.session(checked_id(session or "")) if sessions else unsaved
        try:
            async with open_agent(options, log) as agent:
                if sessions and session:
                    sessions.save_options_on_run_start(session, options, agent)
                await show_run(agent, agent.arun_with_response(message), json)
        except ApprovalRequired as paused:
            sessions = sessions or stack.enter_context(Sessions(store, create=True))
            if session is None:
                session = await sessions.save_log(unsaved)
                await sessions.save_options(session, options)
            pause(paused.calls, sessions, session, options, json)
