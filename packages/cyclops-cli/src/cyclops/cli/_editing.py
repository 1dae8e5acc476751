"""The agent's part of `cyclops fix`: editing a clone until its check is clean."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cyclops.cli._agents import Equipment, open_agent
from cyclops.cli._options import Options
from cyclops.cli._terminal import note
from cyclops.cli._view import show_run
from cyclops.cli._workspace import Workspace
from cyclops.core import AgentEvent, Budget, Deny, ToolCall, UserMessage

_SYSTEM_PROMPT = (
    "You change a repository to carry out the user's task. Find and read the files that matter, "
    "then make the smallest change that does it, in their style. Nobody can answer questions. "
    "End with a few sentences on what you changed and why: they become the commit's message."
)
_CHECK_INSTRUCTIONS = (
    "Run diagnostics after your edits, and go on until it is clean. Mend the cause: never weaken "
    "or remove a test to make it pass. If you cannot, say why."
)


class Outcome(NamedTuple):
    summary: str
    written: list[str]
    """The files that the agent wrote, git-ignored ones too: the check ran with them."""
    failure: str | None
    """The output of the last check, unless it was clean."""
    stop_reason: str


async def edit(task: str, root: Path, source: Path, options: Options) -> Outcome:
    parts = [_SYSTEM_PROMPT, _CHECK_INSTRUCTIONS if options.check else "", options.system]
    system = "\n\n".join(filter(None, parts))
    options = replace(options, system=system, workspace=root, disposable=True)
    workspace = Workspace(options, source)
    checks, rounds, written, prompt = workspace.checks, 0, list[str](), UserMessage(content=task)

    def count(event: AgentEvent, _: object) -> None:
        nonlocal rounds
        rounds += event.type == "turn_end" and bool(event.tool_results)

    async with open_agent(options, None, Equipment(options, workspace)) as agent:
        # A fix cannot be resumed, so deny instead of pausing. At a terminal, show_run asks.
        agent.config.approver = lambda _: Deny("Nobody is here to approve it.")
        agent.subscribe(count)
        while True:
            response = await show_run(agent, agent.arun_with_response(prompt), json=False)
            written += filter(None, (_path_written(root, call) for call in response.tool_calls))
            gave_up = checks.failure is not None and not response.tool_calls
            complaint = None if gave_up else await checks.run()
            if complaint is None or rounds >= options.max_rounds:
                break
            note(f"Sending the agent back, after {rounds} of {options.max_rounds} rounds.")
            agent.config.max_iterations = options.max_rounds - rounds
            if (budget := agent.config.budget) and budget.cost:
                agent.config.budget = Budget(cost=max(budget.cost - (response.cost or 0), 0))
            prompt = complaint
    written = [path for path in written if (root / path).is_file() or (root / path).is_symlink()]
    return Outcome(response.content, written, checks.failure, response.stop_reason)


def _path_written(root: Path, call: ToolCall) -> str | None:
    if call.is_error or call.name not in ("create_file", "edit_file", "move_file"):
        return None
    if call.name == "move_file":  # What it moved may be a link, which stands for itself.
        to = root / call.arguments["to"]
        return os.path.relpath(to.parent.resolve() / to.name, root.resolve())
    return os.path.relpath(os.path.realpath(root / call.arguments["path"]), root.resolve())
