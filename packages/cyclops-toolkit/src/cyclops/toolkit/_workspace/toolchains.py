"""The folders that the programs on PATH need, which a confined command may read."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

SYSTEM_FOLDERS = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt"),
    *("/nix/store", "/gnu/store"),
)
# The folders that each folder of programs also needs. Their parents are not mounted whole, because
# those also have credentials, as ~/.cargo does.
_COMPANIONS = {
    ".local/bin": (".local/lib",),
    ".cargo/bin": (".cargo/registry", ".cargo/git", ".rustup"),
    ".volta/bin": (".volta",),
    "go/bin": ("go/pkg/mod",),
    "mise/shims": ("mise",),
}
_LINK_HOPS = 10


def folders_for_programs(search_path: Iterable[str], root: Path, home: Path) -> list[Path]:
    """The folders of `search_path` outside the system's own, and all that they lead to."""
    found: list[Path] = []
    for folder in map(Path, map(os.path.normpath, search_path)):
        if not folder.is_absolute() or _is_system(folder, home) or not os.path.isdir(folder):  # noqa: PTH112
            continue
        if folder.is_relative_to(root) or folder.resolve().is_relative_to(root):
            continue
        found += _installation_of(folder, home) or [folder]
        companions = _COMPANIONS.get("/".join(folder.parts[-2:]), ())
        found += [folder.parent.parent / companion for companion in companions]
        for target in _link_targets(folder):
            if not (_is_system(target, home) or any(map(target.is_relative_to, found))):
                found += _installation_of(target.parent, home) or [target]
    return [path for path in dict.fromkeys(found) if not home.is_relative_to(path.resolve())]


def paths_for_program(program: Path) -> list[Path]:
    """What one program needs, wherever it is."""
    home, found = Path.home().resolve(), list[Path]()
    for path in (Path(os.path.normpath(program)), *_link_chain(program)):
        if not (_is_system(path, home) or any(map(path.is_relative_to, found))):
            found += _installation_of(path.parent, home) or [path]
    return [path for path in found if path.exists()]


def interpreters_of(environment: Path, home: Path) -> list[Path]:
    """The Python installations behind a virtual environment.

    A model can edit an environment in the workspace, so it may lead to nothing but a Python.
    """
    folders = [link.parent for link in _link_chain(environment / "bin" / "python")]
    with contextlib.suppress(OSError, UnicodeError):
        if (config := environment / "pyvenv.cfg").is_file():
            folders += map(Path, re.findall(r"(?m)^home *= *(/.*\S)", config.read_text()))
    return [
        folder.parent
        for folder in dict.fromkeys(map(Path, map(os.path.normpath, folders)))
        if not _is_system(folder, home)
        and not _is_shared(folder.parent.resolve(), home)
        and any(folder.parent.glob("lib/py*/os.py"))
    ]


def _installation_of(programs: Path, home: Path) -> list[Path]:
    """The whole installation that has this folder of programs, if it is one."""
    if "node_modules" in programs.parts:
        return [Path(*programs.parts[: programs.parts.index("node_modules") + 1])]
    prefix = programs.parent
    if _is_shared(prefix, home):
        return []
    try:
        names = {path.name for path in prefix.iterdir()}
    except OSError:
        return []
    if "pyvenv.cfg" in names:
        return [prefix, *interpreters_of(prefix, home)]
    has_libraries = names & {"lib", "libexec"} and names & {"include", "share", "pkg", "release"}
    # A checkout with bin/ and lib/ is somebody's project, unless it is a version manager.
    is_whole = names & {"shims", "conda-meta", "Cellar"} or (has_libraries and ".git" not in names)
    return [prefix] if is_whole else []


def _is_shared(folder: Path, home: Path) -> bool:
    return home.is_relative_to(folder) or folder == home / ".local"


def _is_system(path: Path, home: Path) -> bool:
    return any(map(path.is_relative_to, SYSTEM_FOLDERS)) and not path.is_relative_to(home)


def _link_targets(folder: Path) -> Iterator[Path]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink() and entry.is_file() and os.access(entry, os.X_OK):
                yield from _link_chain(Path(entry))


def _link_chain(link: Path) -> Iterator[Path]:
    """Each path that a link leads through, because each must exist in the sandbox."""
    with contextlib.suppress(OSError):
        for _ in range(_LINK_HOPS):
            link = Path(os.path.normpath(link.parent / link.readlink()))
            yield link
