"""The agent's part of `cyclops fix`: editing a clone until its check is clean."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from cyclops.cli._agent.setup import AgentParts, open_agent
from cyclops.cli._agent.workspace import Workspace
from cyclops.cli._config.options import Options
from cyclops.cli._fix.record import SavedFix
from cyclops.cli._terminal.output import note, short_list
from cyclops.cli._terminal.run_view import resume_run, show_run
from cyclops.cli._undo.recorder import prompts_in
from cyclops.core import AgentEvent, Budget, Deny, UserMessage
from cyclops.toolkit import ToolError
from cyclops.toolkit._workspace.jail import Jail
from cyclops.tools.git._addons import TaskBranch

_WRITING_TOOLS = ("create_file", "edit_file", "move_file", "shell")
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


async def edit(saved: SavedFix, work: TaskBranch, options: Options) -> Outcome:
    sessions, given = saved.sessions, options
    options = replace(options, workspace=work.workspace.root, disposable=True)
    workspace = Workspace(options, sessions.url, work.source.root)
    checks = workspace.checks
    rounds = 0
    written = _WrittenFiles(saved, work, await work.tracked_paths())

    def count_rounds(event: AgentEvent, _: object) -> None:
        nonlocal rounds
        if event.type == "turn_end" and event.tool_results:
            rounds += 1

    log, parts = sessions.store.session(saved.id), AgentParts(options, workspace)
    async with open_agent(options, log, parts, sessions.url) as agent:
        await agent.aload()
        await sessions.save_options(saved.id, replace(given, workspace=None, disposable=False))
        await written.close_open_calls()
        has_begun = len(prompts_in(agent.state.messages)) > saved.fix.prompts_before
        prompt = None if has_begun else UserMessage(content=work.task)
        # A fix often runs unattended, so deny instead of pausing. At a terminal, show_run asks.
        agent.config.approver = lambda _: Deny("Nobody is here to approve it.")
        agent.subscribe(count_rounds)
        agent.subscribe(written.on_event)
        while True:
            run = agent.arun_with_response(prompt) if prompt else resume_run(agent, {})
            response = await show_run(agent, run, json=False)
            await work.keep_tracked(
                [path for path in written.existing() if path in saved.fix.moved]
            )
            if ignored := await work.undo_ignored(written.existing()):
                names = short_list(ignored)
                note(f"warning: Undid the agent's changes to files that git ignores: {names}")
                await written.forget(ignored)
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
        _without_active_markup(response.content),
        written.existing(),
        checks.failure,
        response.stop_reason,
    )


def _without_active_markup(summary: str) -> str:
    """Defuse the markup with which a model could close issues, notify people or load images."""
    summary = _CLOSING_KEYWORD.sub(r"\g<0>issue ", summary)
    return _ACTIVE_MARKUP.sub("\\g<0>\N{ZERO WIDTH SPACE}", summary)


class _WrittenFiles:
    """Tracks the files that the agent writes. It uses events, which include a script's calls."""

    def __init__(self, saved: SavedFix, work: TaskBranch, tracked: list[str]) -> None:
        self._saved, self._fix, self._work = saved, saved.fix, work
        self._jail, self._tracked = Jail(work.workspace.root), tracked
        self._arguments_by_call_id: dict[str, Mapping[str, Any]] = {}

    async def on_event(self, event: AgentEvent, _: object) -> None:
        fix = self._fix
        if event.type == "tool_execution_start" and event.tool_name in _WRITING_TOOLS:
            self._arguments_by_call_id[event.tool_call_id] = event.args
            # After a crash, this list shows which files the call made.
            if event.tool_name != "edit_file":
                fix.open_calls.setdefault(event.tool_call_id, await self._work.untracked_files())
                await self._saved.save()
        elif event.type == "tool_execution_end" and event.tool_name in _WRITING_TOOLS:
            arguments = self._arguments_by_call_id.pop(event.tool_call_id, None)
            if arguments and not event.is_error:
                with suppress(ToolError):  # A check may have made the path a link.
                    fix.written += self._written_by(event.tool_name, arguments)
            if event.tool_name != "shell":  # Its arguments name the files that it wrote.
                fix.open_calls.pop(event.tool_call_id, None)
            await self.close_open_calls()

    async def close_open_calls(self) -> None:
        """Count the files that have appeared since those calls began as the agent's."""
        if self._fix.open_calls:
            now = {*await self._work.untracked_files()}
            for before in self._fix.open_calls.values():
                self._fix.written += sorted(now.difference(before))
        self._fix.open_calls, self._fix.written = {}, list(dict.fromkeys(self._fix.written))
        await self._saved.save()

    def existing(self) -> list[str]:
        files = {path: self._jail.root / path for path in self._fix.written}
        return [path for path, file in files.items() if file.is_file() or file.is_symlink()]

    async def forget(self, paths: list[str]) -> None:
        self._fix.written = [path for path in self._fix.written if path not in paths]
        await self._saved.save()

    def _written_by(self, tool: str, arguments: Mapping[str, Any]) -> list[str]:
        if tool in ("create_file", "edit_file"):
            return [self._relative_path(arguments["path"], keep_link=False)]
        if tool != "move_file":
            return []
        old, new = (self._relative_path(arguments[name], keep_link=True) for name in ("path", "to"))

        def renamed(paths: Iterable[str]) -> list[str]:
            return [new + path[len(old) :] for path in paths if f"{path}/".startswith(f"{old}/")]

        moved = renamed([*self._tracked, *self._fix.moved])
        self._fix.moved.update(moved)
        # Only known files in a moved folder count, so that a check's leftovers are not committed.
        return [new, *moved, *renamed(self._fix.written)]

    def _relative_path(self, path: object, *, keep_link: bool) -> str:
        resolved = self._jail.resolve(str(path), keep_link=keep_link)
        return resolved.relative_to(self._jail.root).as_posix()
