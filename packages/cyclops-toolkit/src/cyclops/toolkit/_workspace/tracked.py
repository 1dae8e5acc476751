"""The files that git tracks, which count as source wherever they are."""

import functools
import os
import subprocess
from pathlib import Path

from cyclops.toolkit._workspace.programs import find_program

_TIMEOUT_S = 5


class TrackedFiles:
    """The files that git tracks under a root. It runs git only on first use."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def has_file(self, path: str) -> bool:
        return path in self._files

    def has_files_in(self, folder: str) -> bool:
        return folder in self._folders

    @functools.cached_property
    def _folders(self) -> set[str]:
        folders: set[str] = set()
        for path in self._files:
            while (path := path.rpartition("/")[0]) and path not in folders:
                folders.add(path)
        return folders

    @functools.cached_property
    def _files(self) -> set[str]:
        """The tracked paths, relative to the root. Empty without git, or outside a repository."""
        if (git := find_program("git", self._root)) is None:
            return set()
        # A repository's fsmonitor setting names a program, which ls-files would run.
        command = [git, "-C", str(self._root), "-c", "core.fsmonitor=false", "ls-files", "-z"]
        # Inside a git hook, variables such as GIT_DIR would point at another repository.
        env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        try:
            listed = subprocess.run(
                command,
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TIMEOUT_S,
                check=True,
            )
        except (OSError, subprocess.SubprocessError):
            return set()
        return set(os.fsdecode(listed.stdout).split("\0"))
