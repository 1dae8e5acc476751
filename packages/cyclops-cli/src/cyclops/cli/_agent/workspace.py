"""What --workspace and --check give an agent."""

from pathlib import Path

from platformdirs import user_config_path

from cyclops.cli._agent.checks import Check, Checks
from cyclops.cli._agent.instructions import Instructions
from cyclops.cli._config.options import Options
from cyclops.cli._failures import UsageError
from cyclops.cli._terminal.output import note
from cyclops.core import Agent, AgentEvent
from cyclops.toolkit import BaseTool, CancellationToken
from cyclops.tools.workspace import coding_tools
from cyclops.tools.workspace._addons import find_skills, tool_for_skills

WRITING_TOOLS = ("edit_file", "create_file", "move_file", "delete_file")
_SKILL_FOLDERS = (".agents/skills", ".claude/skills")


def file_tools(
    root: Path | None, disposable: bool, allow_files: list[str] | None
) -> list[BaseTool]:
    if root is None:
        raise UsageError("--disposable describes a workspace. Give --workspace DIR as well.")
    if not root.is_dir():
        raise UsageError(f"The workspace {root} is gone. Give another with --workspace DIR.")
    return coding_tools(root, disposable=disposable, allow_files=allow_files or ())


class Workspace:
    """With no --workspace there are no file tools, and a check runs in the current folder.

    `source` is the checkout that `fix` cloned. `fix` runs the checks itself, at the end.
    """

    def __init__(self, options: Options, source: Path | None = None) -> None:
        self._root = options.workspace
        self._runs_checks = source is None
        self.tools: list[BaseTool] = []
        if self._root or options.disposable:
            self.tools = file_tools(self._root, options.disposable, options.allow_file)
        folder = self._root or Path.cwd()
        self.checks = Checks(Check.all_of(options), folder, source or Path.cwd())
        self._workspace_skill_names: list[str] = []
        if self._root:
            self._add_skills(self._root)
        self.tools += self.checks.tools

    def attach(self, agent: Agent) -> None:
        if self._root:
            Instructions(agent, self._root, self._workspace_skill_names)
        if self.checks.tools and self._runs_checks:
            self._check_after_writes(agent)

    def _add_skills(self, root: Path) -> None:
        folders = [root / name for name in _SKILL_FOLDERS]
        user_folder = user_config_path("cyclops", appauthor=False) / "skills"
        in_workspace = find_skills(folder for folder in folders if folder.is_dir())
        for name in [
            name
            for name in in_workspace
            if not in_workspace[name].jail.root.is_relative_to(root.resolve())
        ]:
            note(f"warning: Skipped the skill {name}: it is a link that leaves the workspace.")
            del in_workspace[name]
        skills = in_workspace | find_skills([user_folder] if user_folder.is_dir() else [])
        self._workspace_skill_names = [
            name for name in in_workspace if skills[name] is in_workspace[name]
        ]
        if skills:
            self.tools.append(tool_for_skills(skills))

    def _check_after_writes(self, agent: Agent) -> None:
        """An answer that follows a change goes back to the model unless the checks pass."""
        has_unchecked_writes = False

        async def listen(event: AgentEvent, cancellation: CancellationToken) -> None:
            nonlocal has_unchecked_writes
            if event.type == "tool_execution_end":
                has_unchecked_writes |= event.tool_name in WRITING_TOOLS and not event.is_error
            elif event.type == "turn_end" and has_unchecked_writes:
                if getattr(event.message, "stop_reason", None) not in ("stop", "length"):
                    return
                has_unchecked_writes = False
                if failure_message := await self.checks.run(cancellation):
                    agent.steer(failure_message)
            elif event.type == "agent_end" and self.checks.failure:
                # A run that ends at the round limit never reads the failure message.
                agent.clear_steering_queue()

        agent.subscribe(listen)
