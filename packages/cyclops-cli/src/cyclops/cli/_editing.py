"""The agent's part of `cyclops fix`: editing a clone until its check is clean."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cyclops.cli._agents import open_agent
from cyclops.cli._check import run_check
from cyclops.cli._options import Options
from cyclops.cli._terminal import note
from cyclops.cli._view import show_run
from cyclops.core import AgentEvent, Budget, Deny, UserMessage
from cyclops.toolkit import BaseTool

_SYSTEM_PROMPT = (
    "You change a repository to carry out the user's task. Find and read the files that matter, "
    "then make the smallest change that does it, in their style. Nobody can answer questions. "
    "End with a few sentences on what you changed and why: they become the commit's message."
)
_CHECK_INSTRUCTIONS = (
    "Run diagnostics after your edits, and go on until it is clean. Mend the cause: never weaken "
    "or remove a test to make it pass. If you cannot, say why."
)
_CHECK_FAILED_PROMPT = (
    "The check still fails. Go on, and end with a summary of all your changes.\n\n{}"
)


class Outcome(NamedTuple):
    summary: str
    written: list[str]
    """The files that the agent wrote, git-ignored ones too: the check ran with them."""
    failure: str | None
    """The output of the last check, unless it was clean."""
    stop_reason: str


async def edit(task: str, root: Path, check: BaseTool | None, options: Options) -> Outcome:
    system = "\n\n".join(
        filter(None, [_SYSTEM_PROMPT, _CHECK_INSTRUCTIONS if check else "", options.system])
    )
    options = replace(options, system=system, workspace=root, disposable=True)
    rounds, written, prompt = 0, [], UserMessage(content=task)

    def count(event: AgentEvent, _: object) -> None:
        nonlocal rounds
        rounds += event.type == "turn_end" and bool(event.tool_results)

    async with open_agent(options) as agent:
        agent.tools = [*agent.tools, *filter(None, [check])]
        # A fix cannot be resumed, so deny instead of pausing. At a terminal, show_run asks.
        agent.config.approver = lambda _: Deny("Nobody is here to approve it.")
        agent.subscribe(count)
        failure = None
        while True:
            response = await show_run(agent, agent.arun_with_response(prompt), json=False)
            written += [
                os.path.relpath(os.path.realpath(root / call.arguments["path"]), root)
                for call in response.tool_calls
                if call.name in ("create_file", "edit_file") and not call.is_error
            ]
            gave_up = failure is not None and not response.tool_calls
            if check and not gave_up:
                note("Running the check.")
                failure = await run_check(check)
            if failure is None or gave_up or rounds >= options.max_rounds:
                break
            agent.config.max_iterations = options.max_rounds - rounds
            if (budget := agent.config.budget) and budget.cost:
                agent.config.budget = Budget(cost=max(budget.cost - (response.cost or 0), 0))
            prompt = UserMessage(
                content=_CHECK_FAILED_PROMPT.format(failure), taint=("diagnostics",)
            )
    written = [path for path in written if (root / path).is_file()]
    return Outcome(response.content, written, failure, response.stop_reason)
