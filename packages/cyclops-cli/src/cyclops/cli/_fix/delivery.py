"""`cyclops fix`, from the clone to the pull request."""

import re
import shutil
from pathlib import Path
from typing import NamedTuple

from cyclops.cli._agent.checks import Check
from cyclops.cli._config.default_model import DEFAULT_MODEL
from cyclops.cli._config.options import Options
from cyclops.cli._failures import UsageError, in_cli_terms
from cyclops.cli._fix.editing import Outcome, edit
from cyclops.cli._terminal.diff import show_diff
from cyclops.cli._terminal.output import note, note_lines, shortened, write
from cyclops.toolkit import ToolDefinitionError
from cyclops.tools import git
from cyclops.tools.git._addons import TaskBranch, start_task

_MAX_NAMES_CHARS = 200
_LIMIT_NAMES = {
    "max_iterations": "--max-rounds",
    "length": "the model's token limit",
    "empty": "an empty reply",
}


class Fix(NamedTuple):
    task: str
    repo: Path
    branch: str | None
    publish: bool


async def run_fix(fix: Fix, options: Options) -> None:
    checks = Check.all_of(options)
    try:
        work = await start_task(fix.task, fix.repo, branch=fix.branch, will_publish=fix.publish)
    except git.DeliveryError as error:
        raise UsageError(in_cli_terms(error)) from None
    root, branch = work.workspace
    source_root = work.source.root
    keeps_clone = True
    try:
        note(f"Working on the branch {branch}, in the clone {root}")
        await _warn_of_differences(work, fix.publish)
        outcome = await edit(work, options)
        await _commit(fix, checks, outcome, work)
        if fix.publish:
            note("Pushing the branch.")
            await _publish(fix, checks, outcome, work, options.model or DEFAULT_MODEL)
        else:
            await work.fetch_into_source()
        note(f"The branch {branch} is in {source_root}")
        note_lines(f" {line.strip()}" for line in (await work.change_summary()).split("\n"))
        keeps_clone = False
    except (UsageError, ToolDefinitionError):  # The agent never started.
        keeps_clone = False
        raise
    finally:
        if keeps_clone:
            note(f"The clone is kept at {root}")
        else:
            shutil.rmtree(root, ignore_errors=True)


async def _warn_of_differences(work: TaskBranch, publish: bool) -> None:
    if await work.source_has_uncommitted_changes():
        note("warning: Your checkout has changes that are not committed. The clone lacks them.")
    if (work.workspace.root / ".gitmodules").exists():
        note("warning: The clone lacks your submodules. A check that needs them will fail.")
    if publish and (ahead := await work.count_unpushed_commits()):
        note(f"warning: {ahead} of your commits are not on origin, and will be pushed too.")


async def _commit(fix: Fix, checks: list[Check], outcome: Outcome, work: TaskBranch) -> None:
    """Commits failed work too, so that the user can inspect it, and then raises."""
    problem = None
    if (patch := await work.commit(outcome.summary, outcome.written)) is None:
        problem = "The agent changed nothing."
    else:
        show_diff(patch)
    if untracked := await work.untracked_paths():
        names = shortened(", ".join(untracked), _MAX_NAMES_CHARS)
        note(f"Made by the check, and not committed: {names}")
    if outcome.failure is not None:
        note_lines([outcome.failure])
        problem = "The check still fails."
    elif (limit := _LIMIT_NAMES.get(outcome.stop_reason)) and not checks:
        problem = f"The agent met {limit}, and no check says that it had finished."
    if problem:
        raise git.DeliveryError(f"{problem} Nothing was pushed." if fix.publish else problem)
    if checks:
        note("The checks are clean." if len(checks) > 1 else "The check is clean.")


async def _publish(
    fix: Fix, checks: list[Check], outcome: Outcome, work: TaskBranch, model: str
) -> None:
    passed = [f"The check {_code_span(str(check))} passed." for check in checks]
    verdict = " ".join(passed) or "No check was run."
    body = git.pr_body_for(
        work.source.root,
        summary=f"{fix.task}\n\n{outcome.summary}",
        changes=[_code_span(path) for path in await work.changed_paths()],
        provenance=f"Written by {_code_span(model)} through `cyclops fix`. {verdict}",
    )
    result = await work.publish(body)
    if result["error"]:
        raise git.DeliveryError(result["detail"])
    if result["pr_url"]:
        write(f"{result['pr_url']}\n")
    else:
        note(result["detail"])


def _code_span(text: str) -> str:
    """A Markdown code span that `text` cannot end."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    pad = " " if "`" in text else ""
    return f"{fence}{pad}{' '.join(text.split())}{pad}{fence}"
