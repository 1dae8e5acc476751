"""cyclops resume"""

from json import loads
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cyclops.cli._config.options import (
    FailOnLimit,
    Json,
    Options,
    SessionId,
    Store,
    agent_command,
    typed_options,
)
from cyclops.cli._failures import UsageError, exit_if_incomplete

if TYPE_CHECKING:
    from cyclops.core._addons import Decision

_Approve = Annotated[
    list[str] | None, typer.Option("--approve", metavar="CALL", help="Let this call run.")
]
_Always = Annotated[
    list[str] | None,
    typer.Option("--always", metavar="CALL", help="Let it run, and stop asking about its tool."),
]
_Edit = Annotated[
    list[str] | None,
    typer.Option("--edit", metavar="CALL=JSON", help="Let this call run, with these arguments."),
]
_Answer = Annotated[
    list[str] | None,
    typer.Option("--answer", metavar="CALL=TEXT", help="Answer a question or an external call."),
]
_Deny = Annotated[list[str] | None, typer.Option("--deny", metavar="CALL", help="Deny this call.")]
_Reason = Annotated[
    str, typer.Option("--reason", metavar="TEXT", help="Tells the model why calls were denied.")
]


@agent_command
async def resume(
    options: Options,
    context: typer.Context,
    id: SessionId,
    approve: _Approve = None,
    always: _Always = None,
    edit: _Edit = None,
    answer: _Answer = None,
    deny: _Deny = None,
    reason: _Reason = "",
    json: Json = False,
    fail_on_limit: FailOnLimit = True,
    store: Store = None,
) -> None:
    """Resume a run that waits for approval, or a run or a fix that was interrupted.

    The run keeps the options that it had, except for those given here.
    """
    from cyclops.cli._agent.setup import AgentParts, fail_if_check_fails, load_session, open_agent
    from cyclops.cli._sessions.pause import exit_paused
    from cyclops.cli._sessions.store import Sessions
    from cyclops.cli._terminal.run_view import resume_run, show_run
    from cyclops.core import ApprovalRequired

    decisions = _decisions(
        approve or [], always or [], edit or [], answer or [], deny or [], reason
    )
    with Sessions(store) as sessions:
        await sessions.require(id)
        options = await sessions.restore(id, options, typed_options(context))
        if await sessions.fix_record(id):
            from cyclops.cli._commands.fix import cancel_on_termination_signals
            from cyclops.cli._fix.delivery import resume_fix

            if decisions or json:
                raise UsageError(
                    "A fix has no calls that wait, and prints no JSON. Give only its id."
                )
            with cancel_on_termination_signals():
                return await resume_fix(sessions, id, options)
        parts = AgentParts(options, store=sessions.url)
        try:
            async with open_agent(options, sessions.store.session(id), parts, store) as agent:
                await load_session(agent, deny or ())
                for call in agent.state.pending_approvals:
                    if call.id in (always or ()) and not call.can_approve_always:
                        raise UsageError(
                            f"--always is not offered for this call of {call.name}, because it "
                            f"could cover no other. Use --approve {call.id}."
                        )
                sessions.save_options_on_run_start(id, options, agent)
                response = await show_run(agent, resume_run(agent, decisions), json)
        except ApprovalRequired:
            exit_paused(agent, sessions, id, options, json, fail_on_limit)
    fail_if_check_fails(parts)
    if fail_on_limit:
        exit_if_incomplete(response.stop_reason)
    return None


def _decisions(
    approve: list[str],
    always: list[str],
    edit: list[str],
    answer: list[str],
    deny: list[str],
    reason: str,
) -> "dict[str, Decision]":
    from cyclops.core import Answer, Approve, Deny

    if both := {*approve, *always} & {*deny}:
        raise UsageError(f"The call {min(both)} is both approved and denied.")
    edits, answers = _by_call("--edit", "JSON", edit), _by_call("--answer", "TEXT", answer)
    if both := (edits.keys() & {*deny}) | (answers.keys() & {*approve, *always, *edits, *deny}):
        raise UsageError(f"The call {min(both)} is given two decisions.")
    decisions: dict[str, Decision] = dict.fromkeys(approve, True)
    for call in {*always, *edits}:
        arguments = _arguments(edits[call]) if call in edits else None
        decisions[call] = Approve(arguments, always=call in always)
    decisions |= {call: Answer(text) for call, text in answers.items()}
    return decisions | dict.fromkeys(deny, Deny(reason))


def _by_call(flag: str, kind: str, pairs: list[str]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise UsageError(f"Write {flag} CALL={kind}.")
    return dict(pair.split("=", 1) for pair in pairs)


def _arguments(text: str) -> dict[str, Any]:
    try:
        arguments = loads(text)
    except ValueError as error:
        raise UsageError(f"--edit takes JSON after the =. This is not: {error}.") from None
    if not isinstance(arguments, dict):
        raise UsageError('--edit takes all the arguments as an object, as in CALL={"to": "ann"}.')
    return arguments
