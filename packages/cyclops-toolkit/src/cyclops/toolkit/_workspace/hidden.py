"""Finding all that a confined command must not read or change inside its workspace."""

import os
import re
import threading
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from cyclops.toolkit._workspace.changes import ChangeWatcher
from cyclops.toolkit._workspace.ignore import SKIP_DIRS
from cyclops.toolkit._workspace.jail import Jail
from cyclops.toolkit._workspace.secret_files import KEY_NAME, SecretFiles, holds_key
from cyclops.toolkit._workspace.tracked import TrackedFiles

# These hold other people's code, and too many files to look through for each command.
_PACKAGE_FOLDERS = frozenset({"node_modules", "site-packages", "__pycache__"})
_DATABASES = (".db", ".sqlite", ".sqlite3", "-wal", "-shm")
# Git usually ignores these dotfiles, but they hold no credentials, and builds and tests need them.
_NEEDED_BY_TOOLS = re.compile(
    r"\.(coverage(\..*)?|\w+-version|tool-versions|nvmrc|\w+cache|testmondata|pnp\..*|gitignore"
    r"|yarn|pixi|conda|pnpm-store|eggs|build|deps|libs|dart_tool|stack-work|svelte-kit|nuxt)"
)


class Hidden(NamedTuple):
    """Absolute paths."""

    files: list[str]
    folders: list[str]
    repositories: list[str]
    """Each .git below the root, which is read-only."""
    environments: list[str]
    """The virtual environments, whose interpreters may be outside the root."""


class HiddenFiles:
    """The secret files of the file tools, but for those that git tracks: it can print them."""

    def __init__(self, jail: Jail, allow_files: Collection[str], closed: Collection[Path]) -> None:
        self._closed = frozenset(map(str, closed))
        self._root, self._secrets = jail.root, SecretFiles(jail, allow_files)
        self._has_exceptions = bool(allow_files)
        self._lock = threading.Lock()
        self._watcher: ChangeWatcher | None = None
        self._found: Hidden | None = None
        self._is_key: dict[tuple[int, int, int], bool] = {}
        # What was hidden stays so, though a command renames its folder or edits .gitignore.
        self._hidden_before: set[tuple[int, int, int]] = set()

    def find(self) -> Hidden:
        with self._lock:
            self._watcher = self._watcher or ChangeWatcher()
            if self._watcher.has_seen_changes() or self._found is None:
                self._found = None  # If the search fails, its old result must not be used.
                self._found = self._search(self._watcher)
            return self._found

    def _search(self, watcher: ChangeWatcher) -> Hidden:
        found, tracked = Hidden([], [], [], []), TrackedFiles(self._root)
        if os.path.isdir(rules := f"{self._root}/.git/info"):  # noqa: PTH112
            watcher.watch(rules)
        waiting = [("", False)]
        while waiting:
            prefix, is_generated = waiting.pop()
            folder = f"{self._root}/{prefix}"
            try:
                watcher.watch(folder)
                with os.scandir(folder) as listing:
                    entries = list(listing)
                if prefix and not os.access(folder, os.X_OK):
                    raise PermissionError
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:  # A command could open a locked folder again, and read what is in it.
                found.folders.append(folder)
                continue
            for entry in entries:
                path, name = prefix + entry.name, entry.name
                if name == "pyvenv.cfg":
                    found.environments.append(folder)
                try:
                    if entry.is_symlink() or name in _PACKAGE_FOLDERS or path == ".git":
                        continue
                    if name == ".git":
                        found.repositories.append(entry.path)
                    elif not entry.is_dir():
                        if self._is_secret_file(entry, path, is_generated, tracked):
                            found.files.append(entry.path)
                    elif name[0] == "." and self._is_secret_folder(entry, path, tracked):
                        found.folders.append(entry.path)
                    else:
                        is_output = name in SKIP_DIRS and not tracked.has_files_in(path)
                        is_tool = name[0] == "." and _is_for_tools(entry)
                        waiting.append((f"{path}/", is_generated or is_output or is_tool))
                except FileNotFoundError:
                    continue
        return found

    def _is_secret_file(
        self, entry: os.DirEntry[str], path: str, is_generated: bool, tracked: TrackedFiles
    ) -> bool:
        # A socket leads to a program outside the sandbox.
        if not entry.is_file() or entry.path in self._closed:
            return True
        if is_generated and entry.name[0] != "." and not entry.name.endswith((".pem", ".key")):
            return KEY_NAME.fullmatch(entry.name) is not None and not self._secrets.is_allowed(path)
        version = _version_of(entry)
        if version not in self._is_key:
            # Closing a database's file would drop the locks that this process has on it.
            self._is_key[version] = not entry.name.endswith(_DATABASES) and holds_key(entry.path)
        is_dotfile = (path[0] == "." or "/." in path) and not _NEEDED_BY_TOOLS.fullmatch(entry.name)
        is_secret = (
            version in self._hidden_before
            or self._is_key[version]
            or KEY_NAME.fullmatch(entry.name)
            or (is_dotfile and self._secrets.is_secret_at(path, tracked))
        )
        if not is_secret or self._secrets.is_allowed(path) or tracked.has_file(path):
            return False
        self._hidden_before.add(version)
        return True

    def _is_secret_folder(self, entry: os.DirEntry[str], path: str, tracked: TrackedFiles) -> bool:
        """If only some of its files are secret, it is searched like any other."""
        if self._has_exceptions or _is_for_tools(entry):
            return False
        version = _version_of(entry)
        is_secret = version in self._hidden_before or self._secrets.is_secret_at(
            f"{path}/_", tracked
        )
        if not is_secret or tracked.has_files_in(path):
            return False
        self._hidden_before.add(version)
        return True


def _is_for_tools(folder: os.DirEntry[str]) -> bool:
    is_environment = os.path.exists(f"{folder.path}/pyvenv.cfg")  # noqa: PTH110
    return is_environment or _NEEDED_BY_TOOLS.fullmatch(folder.name) is not None


def _version_of(entry: os.DirEntry[str]) -> tuple[int, int, int]:
    status = entry.stat(follow_symlinks=False)
    return status.st_ino, status.st_size, status.st_mtime_ns
