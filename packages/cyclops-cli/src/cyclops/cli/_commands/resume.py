"""cyclops resume"""

from typing import Annotated

import typer

from cyclops.cli._failures import UsageError, exit_if_limit_reached
from cyclops.cli._options import FailOnLimit, Json, Options, SessionId, Store, agent_command

_Approve = Annotated[
    list[str] | None, typer.Option("--approve", metavar="CALL", help="Let this call run.")
]
_Deny = Annotated[
    list[str] | None, typer.Option("--deny", metavar="CALL", help="Refuse this call.")
]
_Reason = Annotated[
    str, typer.Option("--reason", metavar="TEXT", help="Tells the model why calls were refused.")
]


@agent_command
async def resume(
    options: Options,
    context: typer.Context,
    id: SessionId,
    approve: _Approve = None,
    deny: _Deny = None,
    reason: _Reason = "",
    json: Json = False,
    fail_on_limit: FailOnLimit = False,
    store: Store = None,
) -> None:
    """Go on after a pause or a crash.

    The run keeps the options that it had, except for those given here.
    """
    from cyclops.cli._agents import load_session, open_agent
    from cyclops.cli._pause import pause
    from cyclops.cli._sessions import Sessions
    from cyclops.cli._view import resume_run, show_run
    from cyclops.core import ApprovalRequired, Deny

    approved, denied = set(approve or ()), set(deny or ())
    if both := approved & denied:
        raise UsageError(f"The call {min(both)} is both approved and denied.")
    decisions = {call: call in approved or Deny(reason) for call in approved | denied}
    sources = {name: context.get_parameter_source(name) for name in vars(options)}
    typed_names = [
        name for name, source in sources.items() if source and source.name == "COMMANDLINE"
    ]
    if "workspace" in typed_names:  # A new workspace must not inherit --disposable.
        typed_names.append("disposable")
    with Sessions(store) as sessions:
        await sessions.require(id)
        options = await sessions.restore(id, options, typed_names)
        try:
            async with open_agent(options, sessions.store.session(id)) as agent:
                await load_session(agent, denied)
                sessions.save_options_on_run_start(id, options, agent)
                response = await show_run(agent, resume_run(agent, decisions), json)
        except ApprovalRequired as paused:
            pause(paused.calls, sessions, id, options, json, fail_on_limit)
    if fail_on_limit:
        exit_if_limit_reached(response.stop_reason)
