"""The skills tool."""

import os
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from pydantic import Field

from cyclops.toolkit import (
    BaseTool,
    CancellationToken,
    PackParameters,
    PackTool,
    ToolContext,
    ToolError,
    run_in_thread,
)
from cyclops.toolkit._workspace.ignore import SKIP_DIRS
from cyclops.toolkit._workspace.jail import PathText, Root, existing_folder
from cyclops.tools.workspace._files import MIB
from cyclops.tools.workspace._skill import Skill, find_skills, read_document
from cyclops.tools.workspace._walk import Tree

_MAX_LISTED_FILES = 100
_SCRIPTS = (".py", ".sh", ".js", ".mjs", ".ts", ".rb")


class SkillsParameters(PackParameters):
    """The arguments of `skills`."""

    name: str = Field(description="The skill")
    path: PathText | None = Field(
        default=None, description="One of the skill's files, in place of its instructions"
    )


def skills_tool(folders: Root | Iterable[Root], *, timeout_ms: float = 5_000) -> BaseTool:
    """`skills`: its description lists the Agent Skills in `folders`, and a call loads one.

    A skill that cannot be read is skipped, with a logged warning. Results taint: for skills that
    you wrote, use `.with_options(taints=False)`.
    """
    given = [folders] if isinstance(folders, str | os.PathLike) else list(folders)
    for folder in given:
        existing_folder("Each of folders", folder)
    # Links are not resolved, so that a linked skill has the link's name.
    paths = [Path(os.path.abspath(Path(folder).expanduser())) for folder in given]  # noqa: PTH100
    return tool_for_skills(find_skills(paths), timeout_ms)


def tool_for_skills(skills: dict[str, Skill], timeout_ms: float = 5_000) -> BaseTool:
    def load(arguments: SkillsParameters, context: ToolContext) -> str:
        if (skill := skills.get(arguments.name)) is None:
            names = ", ".join(skills) or "none"
            raise ToolError(f"There is no skill {arguments.name!r}. There are: {names}.")
        if arguments.path:
            return read_document(skill.jail, arguments.path, MIB)
        text = skill.body() + _files_note(skill, context.cancellation)
        context._details["note_after_summary"] = (
            f"The skill {skill.name} was loaded with {context.tool_name}. Load it again to go on "
            "following it."
        )
        return text

    async def run(arguments: SkillsParameters, context: ToolContext) -> str:
        return await run_in_thread(lambda: load(arguments, context))

    listed = "".join(f"\n- {skill.name}: {skill.description}" for skill in skills.values())
    return PackTool(
        "skills",
        "Load a skill: instructions for one kind of task. When a task fits a skill, load it "
        f"first and follow it. The skills:{listed or ' none.'}",
        SkillsParameters,
        run,
        timeout_ms=timeout_ms,
        taints=True,
        idempotent=True,
    )


def _files_note(skill: Skill, token: CancellationToken) -> str:
    listings = Tree(skill.jail.root, SKIP_DIRS).walk(".", token)
    paths = (listing.path + name for listing in listings for name in listing.names)
    others = list(
        islice((path for path in paths if path != skill.file_name), _MAX_LISTED_FILES + 1)
    )
    if not others:
        return ""
    more = " and more" * (len(others) > _MAX_LISTED_FILES)
    names = ", ".join(others[:_MAX_LISTED_FILES])
    note = f"\n\n[Files of this skill, to give as path: {names}{more}]"
    if any(path.startswith("scripts/") or path.endswith(_SCRIPTS) for path in others):
        note += f"\n[To run one with a shell, put this folder before its path: {skill.jail.root}]"
    return note
