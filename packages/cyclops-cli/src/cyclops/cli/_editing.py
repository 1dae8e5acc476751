"""The agent's part of `cyclops fix`: editing a clone until its check is clean."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from cyclops.cli._agents import Equipment, open_agent
from cyclops.cli._options import Options
from cyclops.cli._terminal import note
from cyclops.cli._view import show_run
from cyclops.cli._workspace import Workspace
from cyclops.core import AgentEvent, Budget, Deny, ToolCall, UserMessage
from cyclops.toolkit import ToolError
from cyclops.tools.workspace._addons import Jail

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


async def edit(
    task: str, root: Path, source: Path, tracked: list[str], options: Options
) -> Outcome:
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
            for call in response.tool_calls:
                written += _paths_written(root, call, chain(tracked, written))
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


def _paths_written(root: Path, call: ToolCall, known: Iterable[str]) -> list[str]:
    """Of a folder that was moved, only the `known` files count, and not what a check left in it."""
    if call.is_error or call.name not in ("create_file", "edit_file", "move_file"):
        return []
    jail, is_move = Jail(root), call.name == "move_file"
    paths = [call.arguments[name] for name in (("path", "to") if is_move else ("path",))]
    try:
        inside = [jail.resolve(path, keep_link=is_move).relative_to(jail.root) for path in paths]
    except ToolError:  # A check has since put a link in the way.
        return []
    old, new = inside[0].as_posix(), inside[-1].as_posix()
    return [new, *(new + path[len(old) :] for path in known if path.startswith(f"{old}/"))]
