"""The agent's part of `cyclops fix`: editing a clone until its check is clean."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from cyclops.cli._agent.setup import AgentParts, open_agent
from cyclops.cli._agent.workspace import Workspace
from cyclops.cli._config.options import Options
from cyclops.cli._terminal.output import note, shortened
from cyclops.cli._terminal.run_view import show_run
from cyclops.core import AgentEvent, Budget, Deny, UserMessage
from cyclops.toolkit import ToolError
from cyclops.tools.git._addons import TaskBranch
from cyclops.tools.workspace._addons import Jail

_MAX_NAMES_CHARS = 200
_SYSTEM_PROMPT = (
    "You change a repository to carry out the user's task. Find and read the files that matter, "
    "then make the smallest change that does it, in their style. Nobody can answer questions. "
    "Changes to files that git ignores are undone. "
    "End with a few sentences on what you changed and why: they become the commit's message."
)
_CHECK_INSTRUCTIONS = (
    "Run diagnostics after your edits, and go on until it is clean. Mend the cause: never weaken "
    "or remove a test to make it pass. If you cannot, say why."
)
_CLOSING_KEYWORD = re.compile(
    r"(?i)\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):?\s+(?=(?:[\w.-]+/[\w.-]+)?#\d|GH-\d|https?://)"
)
# A mention, a Markdown image, and an HTML tag that loads something.
_ACTIVE_MARKUP = re.compile(r"(?i)(?<![\w`])@(?=\w)|!(?=\[)|<(?=img|picture|source|video)")


class Outcome(NamedTuple):
    summary: str
    written: list[str]
    """The files that the agent wrote or moved."""
    failure: str | None
    """The output of the last check, unless it was clean."""
    stop_reason: str


async def edit(work: TaskBranch, options: Options) -> Outcome:
    root = work.workspace.root
    prompts = [_SYSTEM_PROMPT, _CHECK_INSTRUCTIONS if options.check else "", options.system]
    system = "\n\n".join(filter(None, prompts))
    options = replace(options, system=system, workspace=root, disposable=True)
    workspace = Workspace(options, work.source.root)
    # Git has whatever the clone holds, so no deletion there needs approval.
    workspace.tools = [tool.with_options(requires_approval=False) for tool in workspace.tools]
    checks = workspace.checks
    prompt = UserMessage(content=work.task)
    rounds = 0
    written = _WrittenFiles(root, await work.tracked_paths())

    def count_rounds(event: AgentEvent, _: object) -> None:
        nonlocal rounds
        if event.type == "turn_end" and event.tool_results:
            rounds += 1

    async with open_agent(options, None, AgentParts(options, workspace)) as agent:
        # A fix cannot be resumed, so deny instead of pausing. At a terminal, show_run asks.
        agent.config.approver = lambda _: Deny("Nobody is here to approve it.")
        agent.subscribe(count_rounds)
        agent.subscribe(written.on_event)
        while True:
            response = await show_run(agent, agent.arun_with_response(prompt), json=False)
            await work.keep_tracked([path for path in written.existing() if path in written.moved])
            if ignored := await work.undo_ignored(written.existing()):
                names = shortened(", ".join(ignored), _MAX_NAMES_CHARS)
                note(f"warning: Undid the agent's changes to files that git ignores: {names}")
                written.forget(ignored)
            gave_up = checks.failure is not None and not response.tool_calls
            failure_message = None if gave_up else await checks.run()
            if failure_message is None or rounds >= options.max_rounds:
                break
            note(f"Sending the agent back, after {rounds} of {options.max_rounds} rounds.")
            agent.config.max_iterations = options.max_rounds - rounds
            if (budget := agent.config.budget) and budget.cost:
                agent.config.budget = Budget(cost=max(budget.cost - (response.cost or 0), 0))
            prompt = failure_message
    return Outcome(
        _defused(response.content), written.existing(), checks.failure, response.stop_reason
    )


def _defused(summary: str) -> str:
    """GitHub would close issues, notify people and load images for text that a model wrote."""
    summary = _CLOSING_KEYWORD.sub(r"\g<0>issue ", summary)
    return _ACTIVE_MARKUP.sub("\\g<0>\N{ZERO WIDTH SPACE}", summary)


class _WrittenFiles:
    """Follows a run's events, since its response leaves out the calls that a script made."""

    def __init__(self, root: Path, tracked: list[str]) -> None:
        self._jail, self._tracked = Jail(root), tracked
        self.moved: set[str] = set()
        self._arguments_by_call_id: dict[str, Mapping[str, Any]] = {}
        self._paths: list[str] = []

    def on_event(self, event: AgentEvent, _: object) -> None:
        if event.type == "tool_execution_start":
            self._arguments_by_call_id[event.tool_call_id] = event.args
        elif event.type == "tool_execution_end":
            arguments = self._arguments_by_call_id.pop(event.tool_call_id, None)
            if arguments and not event.is_error:
                with suppress(ToolError):  # A check may have made the path a link.
                    self._paths += self._written_by(event.tool_name, arguments)

    def existing(self) -> list[str]:
        files = {path: self._jail.root / path for path in self._paths}
        return [path for path, file in files.items() if file.is_file() or file.is_symlink()]

    def forget(self, paths: list[str]) -> None:
        self._paths = [path for path in self._paths if path not in paths]

    def _written_by(self, tool: str, arguments: Mapping[str, Any]) -> list[str]:
        if tool in ("create_file", "edit_file"):
            return [self._relative_path(arguments["path"], keep_link=False)]
        if tool != "move_file":
            return []
        old, new = (self._relative_path(arguments[name], keep_link=True) for name in ("path", "to"))

        def renamed(paths: Iterable[str]) -> list[str]:
            return [new + path[len(old) :] for path in paths if f"{path}/".startswith(f"{old}/")]

        moved = renamed([*self._tracked, *self.moved])
        self.moved.update(moved)
        # In a moved folder only known files count, so that a check's leftovers are not committed.
        return [new, *moved, *renamed(self._paths)]

    def _relative_path(self, path: object, *, keep_link: bool) -> str:
        resolved = self._jail.resolve(str(path), keep_link=keep_link)
        return resolved.relative_to(self._jail.root).as_posix()
