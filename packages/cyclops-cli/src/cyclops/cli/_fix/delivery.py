"""`cyclops fix`, from the clone to the pull request."""

import re
import shlex
import shutil
from pathlib import Path
from typing import Any

from cyclops.cli._agent.checks import Check
from cyclops.cli._config.default_model import DEFAULT_MODEL
from cyclops.cli._config.options import Options
from cyclops.cli._config.passwords import contains_password
from cyclops.cli._failures import UsageError, in_cli_terms
from cyclops.cli._fix.editing import Outcome, edit
from cyclops.cli._fix.record import Fix, SavedFix
from cyclops.cli._sessions.store import Sessions
from cyclops.cli._terminal.diff import show_diff
from cyclops.cli._terminal.output import note, note_lines, short_list, write
from cyclops.cli._undo.recorder import prompts_in
from cyclops.core._addons import replay
from cyclops.toolkit import ToolDefinitionError
from cyclops.tools import git
from cyclops.tools.git._addons import TaskBranch, start_task

_LIMIT_NAMES = {
    "max_iterations": "--max-rounds",
    "length": "the model's token limit",
    "empty": "an empty reply",
}


async def start_fix(
    sessions: Sessions,
    id: str,
    task: str,
    repo: Path,
    branch: str | None,
    publish: bool,
    options: Options,
) -> None:
    Check.all_of(options)  # This finds a mistake in a check before the clone is made.
    if await sessions.store.session(id).read():
        raise UsageError(f"The session {id} is not a fix. Choose another name.")
    work = await _start_task(task, repo, branch=branch, will_publish=publish)
    root, branch = work.workspace
    fix = Fix(source=work.source.root, clone=root, branch=branch, task=task, publish=publish)
    await _run(SavedFix(sessions, id, fix), work, options, is_new_clone=True)


async def follow_up(
    sessions: Sessions, id: str, task: str, publish: bool, options: Options
) -> None:
    """Another task in the same conversation, and on the same branch."""
    saved = await SavedFix.load(sessions, id)
    fix = saved.fix
    clone = None if fix.is_finished else _kept_clone(fix)
    work = await _start_task(
        task, fix.source, branch=fix.branch, will_publish=publish, reuse=True, clone=clone
    )
    prompts = prompts_in(replay(await sessions.store.session(id).read()).messages)
    changed: dict[str, Any] = {"task": task, "publish": publish, "prompts_before": len(prompts)}
    if clone is None:
        saved.fix = Fix(source=fix.source, clone=work.workspace.root, branch=fix.branch, **changed)
    else:
        saved.fix = fix.model_copy(update=changed)
    await _run(saved, work, options, is_new_clone=clone is None)


async def resume_fix(sessions: Sessions, id: str, options: Options) -> None:
    saved = await SavedFix.load(sessions, id)
    fix = saved.fix
    if fix.is_finished:
        raise UsageError(f"This fix has finished. To follow it up: {_follow_up_command(saved)}")
    work = await _start_task(
        fix.task, fix.source, branch=fix.branch, will_publish=fix.publish, clone=_kept_clone(fix)
    )
    await _run(saved, work, options, is_new_clone=False)


async def _start_task(task: str, repo: Path, **how: Any) -> TaskBranch:
    try:
        return await start_task(task, repo, **how)
    except git.DeliveryError as error:
        raise UsageError(in_cli_terms(error)) from None


def _kept_clone(fix: Fix) -> Path:
    if not (fix.clone / ".git").is_dir():
        raise UsageError(f"The clone {fix.clone} is gone, with the work in it. Start a new fix.")
    return fix.clone


async def _run(saved: SavedFix, work: TaskBranch, options: Options, is_new_clone: bool) -> None:
    fix, checks = saved.fix, Check.all_of(options)
    keeps_clone, needs_new_task = True, False
    try:
        note(f"Working on the branch {fix.branch}, in the clone {fix.clone}")
        if is_new_clone:
            await _warn_of_differences(work, fix.publish)
        outcome = await edit(saved, work, options)
        # If the commit fails, resuming cannot help, as the model has finished.
        needs_new_task = True
        await _commit(fix, checks, outcome, work)
        needs_new_task = False
        if fix.publish:
            note("Pushing the branch.")
            await _publish(fix, checks, outcome, work, options.model or DEFAULT_MODEL)
        else:
            await work.fetch_into_source()
        note(f"The branch {fix.branch} is in {fix.source}")
        fix.is_finished = True
        await saved.save()
        note(f"To follow it up: {_follow_up_command(saved)}")
        note_lines(f" {line.strip()}" for line in (await work.change_summary()).split("\n"))
        keeps_clone = False
    except (UsageError, ToolDefinitionError):  # The agent never started.
        keeps_clone = not is_new_clone
        raise
    finally:
        if keeps_clone:
            note(f"The clone is kept at {fix.clone}")
            if needs_new_task:
                note(f"To follow it up: {_follow_up_command(saved)}")
            elif saved.is_stored:
                note(f"To resume: {_command(saved, 'resume', saved.id)}")
        else:
            shutil.rmtree(fix.clone, ignore_errors=True)


def _follow_up_command(saved: SavedFix) -> str:
    flags = ["--publish"] if saved.fix.publish else []
    return f'{_command(saved, "fix", "--session", saved.id, *flags)} "TASK"'


def _command(saved: SavedFix, *words: str) -> str:
    url = saved.sessions.url
    store = ["--store", url] if url and not contains_password(url) else []
    return shlex.join(["cyclops", *words, *store])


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
        names = short_list(untracked)
        note(f"Made by the check, and not committed: {names}")
    if outcome.failure is not None:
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
