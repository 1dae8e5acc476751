"""The git steps of `cyclops fix`."""

import contextlib
import re
import secrets
import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from cyclops.tools.git._clone import START_REF, Workspace, clone_to_branch
from cyclops.tools.git._commit import (
    NothingToCommit,
    branch_diff,
    commit,
    ignored_among,
    stage,
    subject_of,
)
from cyclops.tools.git._config import PublishConfig, publish_config_from_env
from cyclops.tools.git._errors import DeliveryError
from cyclops.tools.git._git import Repository
from cyclops.tools.git._origin import origin_of
from cyclops.tools.git._publish import Published, fetch_branch_into, publish_branch, pushed_base


@dataclass(frozen=True)
class TaskBranch:
    """A clone of `source`, on a branch of its own for one task."""

    task: str
    source: Repository
    workspace: Workspace
    config: PublishConfig

    @property
    def _clone(self) -> Repository:
        return Repository.at(self.workspace.root)

    async def source_has_uncommitted_changes(self) -> bool:
        return bool(await self.source.try_git("status", "--porcelain", "--ignore-submodules"))

    async def count_unpushed_commits(self) -> int:
        """The source's commits that origin lacks, which publishing would push as well."""
        base = await pushed_base(self._clone, self.source)
        pushed = f"refs/remotes/origin/{base}" if base else "--remotes=origin"
        return int(await self.source.git("rev-list", "--count", "HEAD", "--not", pushed, "--"))

    async def commit(self, summary: str, new_files: Collection[str]) -> str | None:
        """Commit under the task's first line. Returns the branch's patch, or None for no change."""
        root, subject = self.workspace.root, subject_of(self.task)
        parts = [subject, "" if subject == self.task else self.task, summary]
        message = "\n\n".join(filter(None, parts))
        with contextlib.suppress(NothingToCommit):  # An earlier process may have committed it.
            await commit(root, message, self.config.identity, new_files=new_files)
        return await branch_diff(root) or None

    async def keep_tracked(self, moved: Collection[str]) -> None:
        """Stage moved files, which git would stop tracking if it ignores their new place."""
        await stage(self._clone, moved)

    async def undo_ignored(self, written: Collection[str]) -> list[str]:
        """Take back the written files that git ignores, so that a check sees what is committed."""
        ignored = await ignored_among(self._clone, written)
        for path in ignored:
            (self.workspace.root / path).unlink()
            # The clone's dependencies are a copy. No other ignored file may come from the source.
            if path.startswith("node_modules/") and (self.source.root / path).is_file():
                shutil.copy(self.source.root / path, self.workspace.root / path)
        return ignored

    async def tracked_paths(self) -> list[str]:
        return [path for path in (await self._clone.git("ls-files", "-z")).split("\0") if path]

    async def untracked_paths(self) -> list[str]:
        listed = await self._clone.git("ls-files", "-o", "--exclude-standard", "--directory")
        return listed.splitlines()

    async def untracked_files(self) -> list[str]:
        listed = await self._clone.git("ls-files", "-z", "-o", "--exclude-standard")
        return [path for path in listed.split("\0") if path]

    async def changed_paths(self) -> list[str]:
        listed = await self._clone.git("diff", "--name-only", "-z", START_REF, "HEAD", "--")
        return [path for path in listed.split("\0") if path]

    async def change_summary(self) -> str:
        """A line for each changed file, with renames shown as such, and then the totals."""
        flags = ("--stat=80", "--find-renames", "--no-color", "--no-ext-diff", "--no-textconv")
        return await self._clone.git("diff", *flags, START_REF, "HEAD", "--")

    async def fetch_into_source(self) -> None:
        await fetch_branch_into(self.workspace, self.source)

    async def publish(self, body: str) -> Published:
        title = subject_of(self.task)
        return await publish_branch(self.workspace, self.source.root, title, body, self.config)


async def start_task(
    task: str,
    folder: Path,
    *,
    branch: str | None,
    will_publish: bool,
    reuse: bool = False,
    clone: Path | None = None,
) -> TaskBranch:
    """Clone the repository that holds `folder`. With no `branch`, it is named for the task.

    With `reuse`, the branch is continued. `clone` is one that an earlier process made for it.
    """
    if not subject_of(task):
        raise DeliveryError("There is no task.").with_remedy("task", " Pass one as task.")
    config, source = publish_config_from_env(), await Repository.containing(folder)
    if will_publish:
        await origin_of(source, config)  # Fails now, before any work, if there is no origin.
    branch = _branch_name_for(task) if branch is None else branch
    workspace = (
        Workspace(clone, branch)
        if clone
        else await clone_to_branch(source.root, branch, reuse=reuse)
    )
    return TaskBranch(task, source, workspace, config)


def _branch_name_for(task: str) -> str:
    words = "-".join(re.findall(r"[a-z0-9]+", subject_of(task).lower())[:5])[:40].strip("-")
    return f"cyclops/{words or 'fix'}-{secrets.token_hex(3)}"
