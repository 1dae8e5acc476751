"""Running a command under bubblewrap, where it can change nothing but its workspace."""

import contextlib
import functools
import os
import re
import subprocess
import sys
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from cyclops.toolkit._errors import ToolDefinitionError, ToolError
from cyclops.toolkit._runtime.threads import run_in_thread
from cyclops.toolkit._workspace.hidden import HiddenFiles
from cyclops.toolkit._workspace.ignore import is_repository
from cyclops.toolkit._workspace.jail import Jail, Root
from cyclops.toolkit._workspace.process import Command
from cyclops.toolkit._workspace.programs import find_program
from cyclops.toolkit._workspace.toolchains import (
    SYSTEM_FOLDERS,
    folders_for_programs,
    interpreters_of,
)

_MAX_HIDDEN = 500
# The command is started in a session of its own, so it has no terminal to type into. With
# --new-session as well, killing its process group would miss the sandbox's first process.
_ISOLATION = (
    *("--unshare-all", "--die-with-parent", "--cap-drop", "ALL"),
    *("--proc", "/proc", "--dev", "/dev"),
)
# Only root can read these, but in a container commands often run as root.
_SYSTEM_SECRETS = ("/etc/shadow", "/etc/shadow-", "/etc/ssh", "/etc/ssl/private")
_GIT_CREDENTIALS = re.compile(
    rb"(?im)(?<=://)[^/\s]*@|^[ \t]*(?:extraheader|helper|\w*(?:pass|password|token))[ \t]*=.*"
)
_TEMP_VARIABLES = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), "/tmp")


class Confinement:
    """A bubblewrap sandbox. It starts empty, so that nothing is exposed by being forgotten."""

    def __init__(
        self,
        root: Root,
        *,
        network: bool = False,
        readable: Iterable[Root] = (),
        allow_files: Collection[str] = (),
        closed: Collection[Path] = (),
    ) -> None:
        """`closed` names more files to hide, such as the database of the sessions."""
        if isinstance(readable, str | os.PathLike):
            raise ToolDefinitionError(f"readable is a list of paths, such as [{str(readable)!r}].")
        self._jail = Jail(root)
        self.root, self.has_network = self._jail.root, network
        self._readable = [Path(os.path.abspath(Path(path).expanduser())) for path in readable]  # noqa: PTH100
        if missing := [path for path in self._readable if not path.exists()]:
            raise ToolDefinitionError(f"{missing[0]} does not exist, so it cannot be readable.")
        self._home = Path.home().resolve()
        self._hidden = HiddenFiles(self._jail, allow_files, closed)
        self._bubblewrap = find_program("bwrap", self.root)
        self._git_folders = _git_folders(self._jail)

    @functools.cached_property
    def obstacle(self) -> str | None:
        """Why commands cannot be confined here, if they cannot."""
        if sys.platform != "linux":
            return "bubblewrap works only on Linux"
        if self._bubblewrap is None:
            return "bubblewrap (bwrap) is not installed"
        if self._home.is_relative_to(self.root):
            return "the workspace holds your home folder"
        return _bubblewrap_problem(self._bubblewrap)

    @contextlib.asynccontextmanager
    async def command(self, words: Sequence[str], env: Mapping[str, str]) -> AsyncIterator[Command]:
        """The command to start within the block. With an `obstacle`, it is not confined."""
        if self.obstacle or self._bubblewrap is None:
            yield Command(words, env)
            return
        with contextlib.ExitStack() as stack:
            stack.enter_context(_reserving_git(self.root))
            options, files = await run_in_thread(lambda: self._mounts(env.get("PATH", "")))
            fds = [_memory_file(data, stack) for data in files.values()]
            for fd, path in zip(fds, files, strict=True):
                options += ["--ro-bind-data", str(fd), path]
            options += ["--remount-ro", "/", "--chdir", str(self.root)]
            # Variables such as LD_LIBRARY_PATH must not apply to bubblewrap itself.
            for name, value in {**env, **_TEMP_VARIABLES, **self._offline_variables(env)}.items():
                options += ["--setenv", name, os.fspath(value)]
            # On the command line, other users could read the variables' values.
            fds.append(_memory_file(b"".join(os.fsencode(word) + b"\0" for word in options), stack))
            yield Command([self._bubblewrap, "--args", str(fds[-1]), "--", *words], {}, fds)

    def _mounts(self, search_path: str) -> tuple[list[str], dict[str, bytes]]:
        """bubblewrap's options, and the contents of the files that stand in for real ones."""
        hidden = self._hidden.find()
        if len(hidden.files) + len(hidden.folders) + len(hidden.repositories) > _MAX_HIDDEN:
            raise ToolError(
                f"Nothing was run: the workspace has over {_MAX_HIDDEN} secret files to hide. The "
                "user can allow some (allow_files, or --allow-file in the CLI)."
            )
        options, files = [*self._system_mounts(self._home, self.has_network)], dict[str, bytes]()
        interpreters = [
            folder
            for path in hidden.environments
            for folder in interpreters_of(Path(path), self._home)
        ]
        toolchains = _toolchains(search_path, self.root, self._home)
        for path in _outermost(
            [*toolchains, *filter(self._is_outside, [*interpreters, *self._readable])]
        ):
            options += ["--ro-bind-try", path, path]
        options += _root_mounts(self.root, [*hidden.files, *hidden.folders, *hidden.repositories])
        for path in dict.fromkeys([*self._git_folders, *hidden.repositories]):
            if not os.path.islink(path):  # noqa: PTH114
                options += ["--ro-bind-try", path, path]
            files |= _config_without_credentials(path)
        secrets = [path for path in _SYSTEM_SECRETS if os.geteuid() == 0 and os.path.exists(path)]  # noqa: PTH110
        for path in [*hidden.folders, *filter(os.path.isdir, secrets)]:
            options += ["--tmpfs", path]
        for place in self._readable:  # Such as a skill in an ignored .claude folder.
            if any(map(place.is_relative_to, hidden.folders)) and place.resolve() == place:
                options += ["--ro-bind-try", str(place), str(place)]
        return options, files | dict.fromkeys(
            [*hidden.files, *filter(os.path.isfile, secrets)], b""
        )

    def _is_outside(self, path: Path) -> bool:
        """Whether it is outside the root, where no command can turn it into a link."""
        return not (path.is_relative_to(self.root) or path.resolve().is_relative_to(self.root))

    @staticmethod
    @functools.cache
    def _system_mounts(home: Path, has_network: bool) -> tuple[str, ...]:
        options = [*_ISOLATION]
        for folder in map(Path, SYSTEM_FOLDERS):
            if folder.is_symlink():
                options += ["--symlink", str(folder.readlink()), str(folder)]
            elif folder.is_dir():
                options += ["--ro-bind", str(folder), str(folder)]
        options += ["--tmpfs", "/tmp", "--dir", "/var", "--symlink", "../tmp", "/var/tmp"]
        for folder in dict.fromkeys([home, Path.home()]):
            is_link_in_system = folder != home and any(map(folder.is_relative_to, SYSTEM_FOLDERS))
            if folder != Path("/") and folder.is_dir() and not is_link_in_system:
                options += ["--tmpfs", str(folder)]
        if has_network:
            resolver = os.path.realpath("/etc/resolv.conf")
            options += ["--share-net", "--ro-bind-try", resolver, resolver]
        return tuple(options)

    def _offline_variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """Stop `uv run` from updating the environment first, which needs the network."""
        environment = self.root / env.get("UV_PROJECT_ENVIRONMENT", ".venv")
        return {"UV_NO_SYNC": "1"} if environment.is_dir() and not self.has_network else {}


def _root_mounts(root: Path, protected: Iterable[str]) -> list[str]:
    """Mount the root so that no folder above a protected path can be renamed.

    Otherwise a command could move a secret into node_modules, where the next search does not look.
    Linux refuses to rename a mount point, even one that a later mount covers. So each such folder
    gets a mount, and then the root is mounted again to show its real contents.
    """
    bind_root = ["--bind", str(root), str(root)]
    parents = {parent for path in protected for parent in Path(path).relative_to(root).parents[:-1]}
    if not parents:
        return bind_root
    options = [*bind_root]
    for parent in sorted(parents, reverse=True):  # A folder's mount would cover its subfolders.
        options += ["--tmpfs", str(root / parent)]
    return options + bind_root


@functools.lru_cache(maxsize=16)
def _toolchains(search_path: str, root: Path, home: Path) -> list[Path]:
    found = folders_for_programs(search_path.split(os.pathsep), root, home)
    return [path for path in found if path.exists() and not path.resolve().is_relative_to(root)]


def _outermost(paths: Iterable[Path]) -> list[str]:
    kept: list[str] = []
    for path in sorted(map(str, paths)):
        if not any(f"{path}/".startswith(f"{outer}/") for outer in kept):
            kept.append(path)
    return kept


@functools.cache
def _bubblewrap_problem(bubblewrap: str) -> str | None:
    """Try bubblewrap, since a container or a security module often forbids its namespaces."""
    command = [bubblewrap, "--ro-bind", "/", "/", *_ISOLATION, "--", "/bin/sh", "-c", ":"]
    try:
        tried = subprocess.run(
            command, env={}, stdin=subprocess.DEVNULL, capture_output=True, timeout=20, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"bubblewrap does not start ({error})"
    cause = " ".join(tried.stderr.decode(errors="replace").split())
    return f"bubblewrap does not work here ({cause})" if tried.returncode else None


def _git_folders(jail: Jail) -> list[str]:
    """The root's .git, and for a worktree or a submodule, the folders that it leads to."""
    folders = [jail.root / ".git"]
    if (jail.git_folder / "HEAD").is_file():
        folders.append(jail.git_folder)
        with contextlib.suppress(OSError):
            common = os.fsdecode((jail.git_folder / "commondir").read_bytes()).strip()
            if ((shared := jail.git_folder / common) / "HEAD").is_file():
                folders.append(shared.resolve())
    return list(map(str, folders))


def _config_without_credentials(git_folder: str) -> dict[str, bytes]:
    """A copy of git's config without the tokens in remote URLs and headers, if it has any."""
    with contextlib.suppress(OSError):
        if (config := Path(git_folder, "config")).is_file() and not config.is_symlink():
            cleaned, count = _GIT_CREDENTIALS.subn(b"", config.read_bytes())
            return {str(config): cleaned} if count else {}
    return {}


def _memory_file(data: bytes, stack: contextlib.ExitStack) -> int:
    fd = os.memfd_create("cyclops")
    stack.callback(os.close, fd)
    os.pwrite(fd, data, 0)
    return fd


@contextlib.contextmanager
def _reserving_git(root: Path) -> Iterator[None]:
    """If there is no .git, keep an empty read-only one in its place while any command runs.

    Otherwise a command could make a repository whose settings run a program at the user's next
    `git status`.
    """
    import fcntl

    git = root / ".git"
    if is_repository(root):
        yield
        return
    with contextlib.ExitStack() as stack:
        # Commands share this lock, so that only the last of them removes the stand-in.
        fd = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
        stack.callback(os.close, fd)
        with contextlib.suppress(OSError):
            fcntl.flock(fd, fcntl.LOCK_SH)
        with contextlib.suppress(OSError):
            git.mkdir(mode=0o500)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                if not is_repository(root):
                    fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    git.rmdir()


def remove_stand_in(root: Path) -> None:
    """Remove the empty .git that a killed process has left, if there is one."""
    if sys.platform == "linux":
        with _reserving_git(root):
            pass
