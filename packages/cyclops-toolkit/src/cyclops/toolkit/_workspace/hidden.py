"""Finding all that a confined command must not read or change inside its workspace."""

import contextlib
import os
import re
import threading
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from cyclops.toolkit._workspace.changes import ChangeWatcher
from cyclops.toolkit._workspace.ignore import SKIP_DIRS, is_only_virtual_environment, repository_top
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
    """The absolute paths that a sandbox has to hide or protect."""

    files: list[str]
    folders: list[str]
    repositories: list[str]
    """Each .git below the root, which is read-only."""
    environments: list[str]
    """The virtual environments, whose interpreters may be outside the root."""


class HiddenFiles:
    """Finds the secret files to hide. Tracked ones are left, since git could print them anyway."""

    def __init__(self, jail: Jail, allow_files: Collection[str], closed: Collection[Path]) -> None:
        self._closed = frozenset(map(str, closed))
        self._root, self._secrets = jail.root, SecretFiles(jail, allow_files)
        self._has_exceptions = bool(allow_files)
        self._lock = threading.Lock()
        self._watcher: ChangeWatcher | None = None
        self._tracked = TrackedFiles(self._root)
        self._is_generated: dict[str, bool] = {}  # For each folder that was searched.
        self._by_folder: dict[str, Hidden] = {}
        # Only in these folders can a change to git's index or a .gitignore change what is hidden.
        self._depends_on_git: set[str] = set()
        self._is_secret_by_path: dict[str, bool] = {}
        self._is_key: dict[tuple[int, int, int], bool] = {}
        self._is_complete = False
        self._link_targets: set[str] = set()  # Of links with a secret's name, such as .env.
        # What was hidden stays so, even if it is moved or a command edits .gitignore.
        self._hidden_before: set[tuple[int, int, int]] = set()

    def find(self) -> Hidden:
        with self._lock:
            self._watcher = watcher = self._watcher or ChangeWatcher()
            changed = watcher.changed_entries()
            was_complete, self._is_complete = self._is_complete, False
            if changed is None or not was_complete or (f"{self._root}/", "") in changed:
                self._search_all(watcher)
            else:
                self._search_again(changed, watcher)
            self._is_complete = True
            found = Hidden([], [], [], [])
            for part in self._by_folder.values():
                for paths, more in zip(found, part, strict=True):
                    paths.extend(more)
            found.files.extend(filter(self._is_hidden_target, sorted(self._link_targets)))
            return found

    def _is_hidden_target(self, target: str) -> bool:
        file = Path(target)
        if not (file.is_relative_to(self._root) and file.is_file() and file.resolve() == file):
            return False
        path = file.relative_to(self._root)
        return ".git" not in path.parts and not self._tracked.has_file(str(path))

    def _search_again(self, changed: set[tuple[str, str]], watcher: ChangeWatcher) -> None:
        """Search each folder with a change, and all that is under a new or moved one."""
        self._forget({f"{folder}{name}/" for folder, name in changed if name})
        folders = {folder for folder, _ in changed}
        if any(map(_changes_rules, changed)):
            self._tracked = TrackedFiles(self._root)
            self._is_secret_by_path = {}
            folders |= self._depends_on_git
        for folder in sorted(folders):  # A parent comes first, because it may hide its subfolder.
            if folder not in self._is_generated:
                continue
            waiting = [(folder, self._is_generated[folder])]
            while waiting:
                for child, is_generated in self._search(*waiting.pop(), watcher):
                    if self._is_generated.get(child) != is_generated:
                        waiting.append((child, is_generated))

    def _forget(self, folders: set[str]) -> None:
        """Drop what is known of these folders, and of all that is under them."""
        if stale := tuple(folders & self._is_generated.keys()):
            for folder in [folder for folder in self._is_generated if folder.startswith(stale)]:
                del self._is_generated[folder]
                self._by_folder.pop(folder, None)
                self._depends_on_git.discard(folder)

    def _search_all(self, watcher: ChangeWatcher) -> None:
        self._tracked = TrackedFiles(self._root)
        self._is_generated, self._by_folder, self._is_secret_by_path = {}, {}, {}
        top = repository_top(self._root)
        above = [folder for folder in self._root.parents if folder.is_relative_to(top)]
        gits = [top / ".git", top / ".git/info"] if (top / ".git/HEAD").exists() else []
        for place in (*above, *gits):
            with contextlib.suppress(OSError):
                watcher.watch(str(place))
        waiting = [(f"{self._root}/", False)]
        while waiting:
            waiting += self._search(*waiting.pop(), watcher)

    def _search(
        self, folder: str, is_generated: bool, watcher: ChangeWatcher
    ) -> list[tuple[str, bool]]:
        """Look at one folder's entries. Returns its subfolders, and whether each is generated."""
        found, children = Hidden([], [], [], []), list[tuple[str, bool]]()
        prefix, entries = folder.removeprefix(f"{self._root}/"), list[os.DirEntry[str]]()
        try:
            watcher.watch(folder)
            if not os.access(folder, os.X_OK):
                raise PermissionError
            with os.scandir(folder) as listing:
                entries = list(listing)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError:  # It is hidden, because a command could make it readable again.
            found.folders.append(folder)
        for entry in entries:
            path, name = prefix + entry.name, entry.name
            if name == "pyvenv.cfg":
                found.environments.append(folder)
            # An ignored folder of a tool, such as .venv, has links to programs that must work.
            may_be_secret = not is_generated or name[0] == "."
            if entry.is_symlink() and may_be_secret and self._has_secret_name(name, path):
                self._link_targets.add(os.path.realpath(entry.path))
            if entry.is_symlink() or name in _PACKAGE_FOLDERS or path == ".git":
                continue
            if path[0] == "." or "/." in path or name in SKIP_DIRS:
                self._depends_on_git.add(folder)
            try:
                if name == ".git":
                    found.repositories.append(entry.path)
                elif not entry.is_dir():
                    if self._is_secret_file(entry, path, is_generated):
                        found.files.append(entry.path)
                elif name[0] == "." and self._is_secret_folder(entry, path):
                    found.folders.append(entry.path)
                else:
                    is_output = name in SKIP_DIRS and not self._tracked.has_files_in(path)
                    is_tool = name[0] == "." and _is_for_tools(entry)
                    children.append((f"{entry.path}/", is_generated or is_output or is_tool))
            except FileNotFoundError:
                continue
        self._forget({f"{hidden}/" for hidden in found.folders})
        self._is_generated[folder] = is_generated
        self._by_folder.pop(folder, None)
        if any(found):
            self._by_folder[folder] = found
        return children

    def _is_secret_at(self, path: str) -> bool:
        if path not in self._is_secret_by_path:
            self._is_secret_by_path[path] = self._secrets.is_secret_at(path, self._tracked)
        return self._is_secret_by_path[path]

    def _has_secret_name(self, name: str, path: str) -> bool:
        is_dotfile = (path[0] == "." or "/." in path) and not _NEEDED_BY_TOOLS.fullmatch(name)
        is_secret = KEY_NAME.fullmatch(name) or (is_dotfile and self._is_secret_at(path))
        return bool(is_secret) and not self._secrets.is_allowed(path)

    def _is_secret_file(self, entry: os.DirEntry[str], path: str, is_generated: bool) -> bool:
        # A socket leads to a program outside the sandbox.
        if not entry.is_file() or entry.path in self._closed:
            return True
        if is_generated and entry.name[0] != "." and not entry.name.endswith((".pem", ".key")):
            return KEY_NAME.fullmatch(entry.name) is not None and not self._secrets.is_allowed(path)
        version = _version_of(entry)
        if version not in self._is_key:
            # Closing a database's file would drop the locks that this process has on it.
            self._is_key[version] = not entry.name.endswith(_DATABASES) and holds_key(entry.path)
        is_secret = (
            version in self._hidden_before
            or self._is_key[version]
            or self._has_secret_name(entry.name, path)
        )
        if not is_secret or self._secrets.is_allowed(path):
            return False
        self._depends_on_git.add(entry.path.removesuffix(entry.name))
        if self._tracked.has_file(path):
            return False
        self._hidden_before.add(version)
        return True

    def _is_secret_folder(self, entry: os.DirEntry[str], path: str) -> bool:
        """Whether the whole folder is secret, and not just some of its files."""
        if self._has_exceptions or _is_for_tools(entry):
            return False
        version = _version_of(entry)
        is_secret = version in self._hidden_before or self._is_secret_at(f"{path}/_")
        if not is_secret or self._tracked.has_files_in(path):
            return False
        self._hidden_before.add(version)
        return True


def _changes_rules(file: tuple[str, str]) -> bool:
    """Whether a change to this file can make files in other folders secret."""
    folder, name = file
    is_in_git = folder.endswith(("/.git", "/.git/info")) and name in ("index", "exclude")
    return is_in_git or name in (".gitignore", "pyvenv.cfg")


def _is_for_tools(folder: os.DirEntry[str]) -> bool:
    if _NEEDED_BY_TOOLS.fullmatch(folder.name):
        return True
    # A pyvenv.cfg alone is not enough, because a command could put one beside a secret.
    try:
        return is_only_virtual_environment(os.listdir(folder.path))  # noqa: PTH208
    except OSError:
        return False


def _version_of(entry: os.DirEntry[str]) -> tuple[int, int, int]:
    status = entry.stat(follow_symlinks=False)
    return status.st_ino, status.st_size, status.st_mtime_ns
