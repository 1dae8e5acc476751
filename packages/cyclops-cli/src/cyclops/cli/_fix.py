"""`cyclops fix`, from the clone to the pull request."""

import re
import secrets
import shutil
from pathlib import Path
from typing import NamedTuple

from cyclops.cli._check import Check
from cyclops.cli._diff import show_diff
from cyclops.cli._editing import Outcome, edit
from cyclops.cli._failures import UsageError
from cyclops.cli._options import DEMO_MODEL, Options
from cyclops.cli._terminal import note, note_lines, shortened, write
from cyclops.toolkit import ToolDefinitionError
from cyclops.tools import git
from cyclops.tools.git._clone import START
from cyclops.tools.git._commit import NothingToCommit, branch_diff, subject_of
from cyclops.tools.git._git import Repository
from cyclops.tools.git._origin import origin_of
from cyclops.tools.git._publish import hand_over, pushed_base

_MAX_NAMES_CHARS = 200
_LIMITS = {"max_iterations": "--max-rounds", "length": "the model's token limit"}


class Fix(NamedTuple):
    task: str
    repo: Path
    check: Check | None
    branch: str | None
    publish: bool


async def carry_out(fix: Fix, options: Options) -> None:
    if not subject_of(fix.task):
        raise UsageError('There is no task. Give one, as in: cyclops fix "Make test_login pass"')
    try:
        config, source = git.publish_config_from_env(), await Repository.around(fix.repo)
        if fix.publish:
            await origin_of(source, config)
        branch = _branch_for(fix.task) if fix.branch is None else fix.branch
        workspace = await git.clone_to_branch(source.root, branch)
    except git.DeliveryError as error:
        raise UsageError(str(error)) from None
    root, is_kept = workspace.root, True
    try:
        check = fix.check.tool_in(root, source.root) if fix.check else None
        note(f"Working on the branch {branch}, in the clone {root}")
        await _warn_of_differences(source, workspace, fix.publish)
        outcome = await edit(fix.task, root, check, options)
        await _commit(fix, outcome, workspace, config)
        if fix.publish:
            await _publish(fix, outcome, workspace, source, config, options.model or DEMO_MODEL)
        else:
            await hand_over(workspace, source)
        note(f"The branch {branch} is in {source.root}")
        is_kept = False
    except (UsageError, ToolDefinitionError):  # The agent never started.
        is_kept = False
        raise
    finally:
        if is_kept:
            note(f"The clone is kept at {root}")
        else:
            shutil.rmtree(root, ignore_errors=True)


def _branch_for(task: str) -> str:
    words = "-".join(re.findall(r"[a-z0-9]+", subject_of(task).lower())[:5])[:40].strip("-")
    return f"cyclops/{words or 'fix'}-{secrets.token_hex(3)}"


async def _warn_of_differences(source: Repository, workspace: git.Workspace, publish: bool) -> None:
    if await source.ask("status", "--porcelain", "--ignore-submodules"):
        note("warning: Your checkout has changes that are not committed. The clone lacks them.")
    if (workspace.root / ".gitmodules").exists():
        note("warning: The clone lacks your submodules. A check that needs them will fail.")
    if publish:
        base = await pushed_base(Repository.at(workspace.root), source)
        known = f"refs/remotes/origin/{base}" if base else "--remotes=origin"
        if (ahead := await source.git("rev-list", "--count", "HEAD", "--not", known, "--")) != "0":
            note(f"warning: {ahead} of your commits are not on origin, and will be pushed too.")


async def _commit(
    fix: Fix, outcome: Outcome, workspace: git.Workspace, config: git.PublishConfig
) -> None:
    """Failed work is committed as well, for its reader. Then this raises."""
    root, subject = workspace.root, subject_of(fix.task)
    parts = [subject, "" if subject == fix.task else fix.task, outcome.summary]
    problem = None
    try:
        message = "\n\n".join(filter(None, parts))
        await git.commit(root, message, config.identity, new_files=outcome.written)
        show_diff(await branch_diff(root))
    except NothingToCommit:
        problem = "The agent changed nothing."
    if left := await Repository.at(root).git("ls-files", "-o", "--exclude-standard", "--directory"):
        names = shortened(", ".join(left.splitlines()), _MAX_NAMES_CHARS)
        note(f"Made by the check, and not committed: {names}")
    if outcome.failure is not None:
        note_lines([outcome.failure])
        problem = "The check still fails."
    elif (limit := _LIMITS.get(outcome.stop_reason)) and not fix.check:
        problem = f"The agent met {limit}, and no check says that it had finished."
    if problem:
        raise git.DeliveryError(problem + " Nothing was pushed." * fix.publish)
    if fix.check:
        note("The check is clean.")


async def _publish(
    fix: Fix,
    outcome: Outcome,
    workspace: git.Workspace,
    source: Repository,
    config: git.PublishConfig,
    model: str,
) -> None:
    clone = Repository.at(workspace.root)
    paths = await clone.git("diff", "--name-only", "-z", START, "HEAD", "--")
    verdict = f"The check {_code(str(fix.check))} passed." if fix.check else "No check was run."
    body = git.pr_body_for(
        source.root,
        summary=f"{fix.task}\n\n{outcome.summary}",
        changes=[_code(path) for path in paths.split("\0") if path],
        provenance=f"Written by {_code(model)} through `cyclops fix`. {verdict}",
    )
    result = await git.publish_branch(workspace, source.root, subject_of(fix.task), body, config)
    if result["error"]:
        raise git.DeliveryError(result["detail"])
    if result["pr_url"]:
        write(f"{result['pr_url']}\n")
    else:
        note(result["detail"])


def _code(text: str) -> str:
    """A Markdown code span that `text` cannot end."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    pad = " " * ("`" in text)
    return f"{fence}{pad}{' '.join(text.split())}{pad}{fence}"
