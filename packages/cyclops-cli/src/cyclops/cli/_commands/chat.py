"""cyclops chat"""

import sys
from contextlib import ExitStack
from typing import Annotated

import typer

from cyclops.cli._config.options import Options, Session, Store, agent_command, typed_options
from cyclops.cli._failures import UsageError
from cyclops.cli._terminal.output import note, note_lines

_Continue = Annotated[
    bool, typer.Option("--continue", "-c", help="Open this folder's latest conversation.")
]
_NoSave = Annotated[
    bool, typer.Option("--no-save", help="Keep neither the conversation nor the input history.")
]


@agent_command
async def chat(
    options: Options,
    context: typer.Context,
    session: Session = None,
    continue_latest: _Continue = False,
    no_save: _NoSave = False,
    store: Store = None,
) -> None:
    """Talk with an agent, and steer it as it works."""
    if (session is not None) + continue_latest + no_save > 1:
        raise UsageError("Give only one of --session, --continue and --no-save.")
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError("chat needs a terminal. In a script, use 'cyclops run --session ID'.")

    from cyclops.cli._agent.setup import AgentParts, open_agent
    from cyclops.cli._chat.chat import Chat
    from cyclops.cli._chat.state import ChatState
    from cyclops.cli._sessions.store import Sessions, checked_id, new_id
    from cyclops.cli._terminal.run_view import recap

    with ExitStack() as stack:
        sessions = None if no_save else stack.enter_context(Sessions(store, create=True))
        if sessions and continue_latest:
            if session := await sessions.latest_here():
                options = await sessions.restore(session, options, typed_options(context))
            else:
                note("This folder has no saved conversation, so this is a new one.")
        elif sessions and session is not None:
            options = await sessions.keep_model(checked_id(session), options)
        parts = AgentParts(options, store=sessions.url if sessions else None, is_saved=not no_save)
        state = ChatState(options, parts, sessions, session or new_id())
        async with open_agent(options, state.log, state.parts, store) as agent:
            # This starts a local model, whose download needs the terminal for its progress bar.
            await state.open(agent)
            if session:
                note(f"Session {session} has {len(agent.state.messages)} messages.")
                note_lines(recap(agent.state.messages))
            elif sessions:
                note(f"Saving as the session {state.id}. --continue opens it again.")
            await Chat(state).run()
