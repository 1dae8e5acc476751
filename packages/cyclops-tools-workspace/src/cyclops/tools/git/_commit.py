"""A clone's changes: showing them and committing them."""

import os
import re
import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path

from cyclops.tools.git._clone import START_REF
from cyclops.tools.git._config import DEFAULT_IDENTITY, Identity
from cyclops.tools.git._errors import DeliveryError
from cyclops.tools.git._git import Folder, Repository

_DIFF = (
    *("diff", "--no-color", "--no-ext-diff", "--no-textconv"),
    *("--src-prefix=a/", "--dst-prefix=b/"),
)
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_MAX_SUBJECT_CHARS = 72
_PATHS_IN_ONE_COMMAND = 100


class NothingToCommit(DeliveryError):
    """The files are as the last commit has them."""


async def pending_diff(root: Folder) -> str:
    """The patch of all that is not committed, new files too. The index stays as it is."""
    clone = Repository.at(root)
    index = clone.root / await clone.git("rev-parse", "--git-path", "index")
    with tempfile.TemporaryDirectory() as folder:
        temporary_index = {"GIT_INDEX_FILE": str(Path(folder, "index"))}
        if index.exists():
            shutil.copy2(index, folder)  # git compares the index's time with each file's.
        await clone.git("add", "--all", "--intent-to-add", env=temporary_index)
        return _as_patch(await clone.git(*_DIFF, "HEAD", "--", env=temporary_index))


async def commit(
    root: Folder,
    message: str,
    identity: Identity | None = None,
    *,
    new_files: Collection[str] | None = None,
) -> str:
    """Commit every change, and return the commit's id. No change is a `DeliveryError`.

    Given `new_files`, those are the only untracked files that go in. Files that git ignores
    stay out either way.
    """
    clone, message = Repository.at(root), _UNPRINTABLE.sub("", message)
    if not message.strip():
        raise DeliveryError("The commit's message is empty.")
    await clone.git("add", "--all" if new_files is None else "--update")
    if new_files:
        ignored = {*await ignored_among(clone, new_files)}
        await stage(clone, [path for path in new_files if Path(path).as_posix() not in ignored])
    if not await clone.git(*_DIFF, "--cached", "--name-only"):
        raise NothingToCommit(f"Nothing has changed in {clone.root}, so there is no commit.")
    name, email = identity or DEFAULT_IDENTITY
    identity_env = {"GIT_AUTHOR_NAME": name, "GIT_AUTHOR_EMAIL": email}
    identity_env |= {"GIT_COMMITTER_NAME": name, "GIT_COMMITTER_EMAIL": email}
    flags = ("--no-gpg-sign", "--cleanup=whitespace", "--file=-")
    await clone.git("commit", "--quiet", *flags, stdin=message.encode(), env=identity_env)
    return await clone.git("rev-parse", "HEAD")


async def stage(clone: Repository, paths: Collection[str]) -> None:
    """Add these files to the index, ignored or not."""
    if paths:
        flags = ("--force", "--pathspec-from-file=-", "--pathspec-file-nul")
        await clone.git("add", *flags, stdin=b"\0".join(map(os.fsencode, paths)))


async def ignored_among(clone: Repository, paths: Collection[str]) -> list[str]:
    """The paths among these that git ignores and does not track."""
    flags = ("-z", "--others", "--ignored", "--exclude-standard")
    ignored: list[str] = []
    for start in range(0, len(paths), _PATHS_IN_ONE_COMMAND):
        some = list(paths)[start : start + _PATHS_IN_ONE_COMMAND]
        ignored += (await clone.git("ls-files", *flags, "--", *some)).split("\0")[:-1]
    return ignored


async def branch_diff(root: Folder) -> str:
    """The patch of the commits made since cloning."""
    return _as_patch(await Repository.at(root).git(*_DIFF, START_REF, "HEAD", "--"))


async def branch_messages(root: Folder) -> list[tuple[str, str]]:
    """The subject and body of each commit made since cloning, oldest first."""
    flags = ("--reverse", "-z", "--format=%B", "--no-show-signature")
    log = await Repository.at(root).git("log", *flags, f"{START_REF}..HEAD", "--")
    messages = [message.partition("\n") for message in log.split("\0") if message]
    return [(subject, body.strip()) for subject, _, body in messages]


def subject_of(text: str, max_chars: int = _MAX_SUBJECT_CHARS) -> str:
    """The first line, cut to fit."""
    line = " ".join(_UNPRINTABLE.sub("", text.strip().partition("\n")[0]).split())
    return line if len(line) <= max_chars else f"{line[: max_chars - 3].rstrip()}..."


def _as_patch(output: str) -> str:
    return f"{os.fsencode(output).decode(errors='replace')}\n" if output else ""
