"""cyclops chat"""

import sys
from contextlib import ExitStack

from cyclops.cli._failures import UsageError
from cyclops.cli._options import Options, Session, Store, agent_command
from cyclops.cli._terminal import note


@agent_command
async def chat(options: Options, session: Session = None, store: Store = None) -> None:
    """Talk with an agent, and steer it as it works."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError("chat needs a terminal. In a script, use 'cyclops run --session ID'.")

    from cyclops.cli._agents import load_session, open_agent
    from cyclops.cli._chat import Chat
    from cyclops.cli._mcp_servers import McpServers
    from cyclops.cli._sessions import Sessions, checked_id
    from cyclops.core._addons import start_model

    with ExitStack() as stack:
        sessions = None if session is None else stack.enter_context(Sessions(store, create=True))
        log = sessions.store.session(checked_id(session or "")) if sessions else None
        if sessions and session:
            options = await sessions.keep_former_default_model(session, options)
        async with open_agent(options, log, servers := McpServers()) as agent:
            # This starts a local model, whose download needs the terminal for its progress bar.
            await start_model(agent)
            if sessions and session:
                await load_session(agent)
                sessions.save_options_on_run_start(session, options, agent)
                note(f"Session {session} has {len(agent.state.messages)} messages.")
            await Chat(agent, servers).run()
