"""What /diff and /undo do, in a chat and for a saved session."""

import sqlite3
import stat
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any, Literal

from cyclops.cli._failures import UsageError
from cyclops.cli._terminal.forms import ReadLine
from cyclops.cli._terminal.output import escape_unprintable, note, one_line, shortened
from cyclops.cli._undo.history import Change, History
from cyclops.cli._undo.recorder import key_of, prompts_in
from cyclops.cli._undo.restore import restore
from cyclops.cli._undo.tree import TooManyFiles, Version
from cyclops.core import Agent, CyclopsError, UserMessage
from cyclops.toolkit import run_in_thread
from cyclops.toolkit._workspace.text import is_binary
from cyclops.tools.workspace._addons import hunks

Choice = Literal["overwrite", "keep"]
Choose = Callable[[list[str]], Awaitable[Choice]]

_MAX_NAMED = 20
_MAX_DIFF_FILE_BYTES = 2**20


async def patch_of(history: History, messages: Sequence[Any], only_last: bool) -> str:
    """The agent's changes in this conversation, or since its last prompt."""
    prompts = prompts_in(messages)[-1 if only_last else 0 :]
    changes = await _changes(history, [key_of(prompt) for _, prompt in prompts])
    return await run_in_thread(lambda: "".join(_patch(history, change) for change in changes))


async def undo(history: History | None, agent: Agent, choose: Choose) -> UserMessage:
    """Take back the last prompt and its changes to files. Returns that prompt."""
    messages = list(agent.state.messages)
    if not (prompts := prompts_in(messages)):
        raise UsageError("There is no prompt to undo.")
    position, prompt = prompts[-1]
    agent.clear_steering_queue()  # This also raises if another process is running the session.
    restored, left = list[str](), list[str]()
    if history:
        changes = await _changes_to_undo(history, prompt)
        shared = _conflicting_paths(changes)
        choice = await choose(shared) if shared else "overwrite"
        if shared:  # The user may have gone on editing while the question was open.
            changes = await _changes_to_undo(history, prompt)
        if choice == "keep":
            shared = []
        kept = {*_conflicting_paths(changes)}.difference(shared)
        changes = [change for change in changes if change.path not in kept]
        # This is not on a thread, so that Ctrl-C cannot come between restoring the files and
        # rewinding the conversation.
        left = [*restore(history, changes), *kept]
        restored = [change.path for change in changes if _is_file_to_restore(change)]
    agent.state.messages = messages[:position]
    if history:
        history.forget(key_of(prompt))
    count = len({*restored}.difference(left))
    files = f"Restored {count:,} file{'s' * (count != 1)}." if count else "No file was restored."
    note(f'Undid "{shortened(one_line(prompt.text), 60)}". {files}')
    if left:
        paths = _path_list(left)
        note(f"warning: These stay as they are, being yours or having no saved copy: {paths}")
    return prompt


def asking(read_line: ReadLine) -> Choose:
    async def choose(paths: list[str]) -> Choice:
        lines = [escape_unprintable(conflict_text(paths))]
        try:
            answer = await read_line(lines, "Overwrite them? [y/N, or keep to undo only the rest] ")
        except EOFError:
            answer = ""
        if answer.strip().lower() in ("y", "yes"):
            return "overwrite"
        if answer.strip().lower() in ("k", "keep"):
            return "keep"
        raise CyclopsError("Nothing was undone.")

    return choose


def conflict_text(paths: list[str]) -> str:
    return f"These may have changes that are not the agent's: {_path_list(paths)}."


async def _changes(history: History, prompts: Collection[str]) -> list[Change]:
    try:
        return await run_in_thread(lambda: history.changes_for(prompts))
    except (TooManyFiles, sqlite3.Error, OSError) as error:
        raise CyclopsError(f"The changes to {history.root} are not on record: {error}.") from None


async def _changes_to_undo(history: History, prompt: UserMessage) -> list[Change]:
    changes = await _changes(history, [key_of(prompt)])
    return await run_in_thread(lambda: history.with_folders_checked(changes))


def _conflicting_paths(changes: list[Change]) -> list[str]:
    return [change.path for change in changes if change.is_shared and change.now != change.before]


def _is_file_to_restore(change: Change) -> bool:
    versions = filter(None, (change.before, change.now))
    # A folder such as node_modules counts as one file, because its contents are not listed.
    is_plain_folder = all(version.is_folder and version.is_saved for version in versions)
    return change.now != change.before and not is_plain_folder


def _path_list(paths: list[str]) -> str:
    more = f" and {len(paths) - _MAX_NAMED:,} more" if len(paths) > _MAX_NAMED else ""
    return ", ".join(sorted(paths)[:_MAX_NAMED]) + more


def _patch(history: History, change: Change) -> str:
    """Write a change in git's format, so that `git apply` and diff viewers can read it."""
    before, after = (_unless_folder(version) for version in (change.before, change.after))
    if before is None and after is None:
        return ""
    old_name, new_name = _quoted(f"a/{change.path}"), _quoted(f"b/{change.path}")
    header = f"diff --git {old_name} {new_name}\n"
    if before and after:
        if _git_mode(before) != _git_mode(after):
            header += f"old mode {_git_mode(before)}\nnew mode {_git_mode(after)}\n"
    elif version := before or after:
        header += f"{'deleted' if before else 'new'} file mode {_git_mode(version)}\n"
    if not all(version.is_saved for version in (before, after) if version):
        return f"{header}Not shown: it is secret or very large.\n"
    old, new = (history.bytes_of(version) if version else b"" for version in (before, after))
    if old == new:
        return header
    old_name, new_name = old_name if before else "/dev/null", new_name if after else "/dev/null"
    if is_binary(old) or is_binary(new) or max(len(old), len(new)) > _MAX_DIFF_FILE_BYTES:
        return f"{header}Binary files {old_name} and {new_name} differ\n"
    return f"{header}--- {old_name}\n+++ {new_name}\n{hunks(old, new)}"


def _unless_folder(version: Version | None) -> Version | None:
    return None if version is None or version.is_folder else version


def _git_mode(version: Version) -> str:
    if stat.S_ISLNK(version.mode):
        return "120000"
    return "100755" if version.mode & stat.S_IXUSR else "100644"


def _quoted(name: str) -> str:
    return name if name.isprintable() else f'"{escape_unprintable(name)}"'
