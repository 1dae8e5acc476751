"""Running git in one repository, with no hooks, prompts or shell."""

import asyncio
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from subprocess import PIPE
from typing import Any, NamedTuple, TypeAlias

from cyclops.toolkit import redact, run_in_thread
from cyclops.tools.git._errors import DeliveryError

Folder: TypeAlias = str | os.PathLike[str]

_TIMEOUT_S = 600
_MAX_ERROR_CHARS = 2_000
_SETTINGS = (
    *(f"core.hooksPath={os.devnull}", "core.fsmonitor=false", "core.quotePath=false"),
    *("gc.auto=0", "maintenance.auto=false", "submodule.recurse=false"),
    *("i18n.commitEncoding=UTF-8", "i18n.logOutputEncoding=UTF-8"),
)
# Without optional locks, `status` does not rewrite the index.
_VARIABLES = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
# Inside a git hook these are set, and would point every command at the source checkout.
_REPOSITORY_VARIABLES = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"),
    *("GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"),
)
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")


class GitFailed(DeliveryError):
    """git ran, and exited with an error."""


class Repository(NamedTuple):
    root: Path
    location_flags: tuple[str, ...] = ()

    @staticmethod
    async def containing(folder: Folder) -> "Repository":
        """The repository that holds `folder`."""
        inside = Repository(Path(folder).expanduser().absolute())
        try:
            up = await inside.git("rev-parse", "--show-cdup")
        except GitFailed as error:
            raise DeliveryError(f"Cannot use {inside.root} as a repository. {error}") from None
        return Repository((inside.root / up).resolve())

    @staticmethod
    def at(root: Folder) -> "Repository":
        """The repository at exactly `root`, so a clone with no .git never uses one above it."""
        return Repository(Path(root).expanduser().absolute(), ("--git-dir=.git", "--work-tree=."))

    async def git(
        self,
        *words: str,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        settings: Sequence[str] = (),
        secrets: Sequence[str] = (),
    ) -> str:
        """The output, less its last line end. `secrets` are kept out of the error."""
        given = {**_VARIABLES, **(env or {})}
        unset = [
            f"-u{name}"
            for name in _REPOSITORY_VARIABLES
            if name in os.environ and name not in given
        ]
        command = [
            *(["env", *unset] if unset else []),  # GitPython can add variables, but not drop any.
            *("git", "-C", str(self.root), *self.location_flags, "--literal-pathspecs"),
            *(word for setting in (*_SETTINGS, *settings) for word in ("-c", setting)),
            *words,
        ]
        try:
            status, output, errors = await _run(command, stdin, given)
        except TimeoutError:
            raise DeliveryError(f"git {words[0]} was stopped after {_TIMEOUT_S} s.") from None
        if status:
            lines = (errors or output).decode(errors="replace").strip().splitlines()
            cause = "\n".join(line for line in lines if not line.startswith("hint:"))
            # This comes before the message is shortened, which could split a secret.
            cause = redact(cause, dict.fromkeys(secrets, "[token]"))
            raise GitFailed(
                f"git {words[0]} failed: {_URL_CREDENTIALS.sub('', cause)[-_MAX_ERROR_CHARS:]}"
            )
        return os.fsdecode(output).removesuffix("\n")

    async def try_git(self, *words: str) -> str | None:
        """The output, or None if git fails: many of its queries say "no" by their exit status."""
        try:
            return await self.git(*words)
        except GitFailed:
            return None

    async def commit_at(self, ref: str) -> str | None:
        return await self.try_git("rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}")


async def _run(command: list[str], stdin: bytes, env: dict[str, str]) -> tuple[int, bytes, bytes]:
    git = await run_in_thread(_git_python)
    handle = git.Git().execute(command, istream=PIPE, as_process=True, env=env)
    process = handle.proc
    try:
        async with asyncio.timeout(_TIMEOUT_S):
            output, errors = await run_in_thread(lambda: process.communicate(stdin))
    finally:
        handle.proc = None  # Its finaliser would close pipes that the thread still reads.
        process.terminate()
    return process.returncode, output, errors


def _git_python() -> Any:
    """Import GitPython on first use, because that is slow, and fails where git is missing."""
    try:
        import git
    except ImportError:
        raise DeliveryError("The git program was not found. Install it, or fix PATH.") from None
    return git
