"""Which paths a model may name."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple, TypeAlias
from unicodedata import normalize

from pydantic import AfterValidator

from cyclops.toolkit._errors import ToolDefinitionError, ToolError
from cyclops.toolkit._workspace.folder import Folder

Root: TypeAlias = str | os.PathLike[str]

# macOS and Windows open .git under all of these spellings.
_INVISIBLE = re.compile(r"[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_GIT = re.compile(r"(\.git|git~1)[. ]*(:.*)?", re.IGNORECASE | re.DOTALL)
_MAX_PATH_CHARS = 4096


class WorkspaceEscapeError(ToolError):
    """A path leads outside the workspace, or into `.git`."""


def _validate_path(path: str) -> str:
    if len(path) > _MAX_PATH_CHARS:
        raise ValueError(f"over the limit of {_MAX_PATH_CHARS:,} characters")
    if re.search(r"[\x00-\x1f\ud800-\udfff]", path):
        raise ValueError("a path cannot hold control characters")
    return path


PathText = Annotated[str, AfterValidator(_validate_path)]


def is_git(name: str) -> bool:
    return _GIT.fullmatch(_INVISIBLE.sub("", name)) is not None


class CheckedPath(NamedTuple):
    """A vetted path: its open folder, its name there, and how the model wrote it."""

    folder: Folder
    name: str
    resolved: Path
    given: str
    inside: str
    """The resolved path, relative to the root."""


class Jail:
    def __init__(self, root: Root) -> None:
        self.root = existing_folder("root", root)
        self.git_folder = _git_folder(self.root)

    def resolve(self, path: str, *, keep_link: bool = False) -> Path:
        """Resolve a path inside the root. With `keep_link`, a link at its end is not followed."""
        spelled = self._as_spelled_on_disk(path)
        if keep_link and spelled.name != "..":
            resolved = Path(os.path.realpath(spelled.parent), spelled.name)
        else:
            resolved = Path(os.path.realpath(spelled))
        # A model that means the home folder would create a folder named ~, which is risky to
        # remove.
        means_home = Path(path).parts[:1] == ("~",) and not os.path.lexists(self.root / "~")
        if means_home or not resolved.is_relative_to(self.root):
            raise WorkspaceEscapeError(
                f"{path!r} leads outside the workspace. Use a path relative to its root."
            )
        names = (*Path(path).parts, *resolved.parts)
        if any(map(is_git, names)) or resolved.is_relative_to(self.git_folder):
            raise WorkspaceEscapeError(f"{path!r} is in .git, which cannot be read or written.")
        return resolved

    @contextlib.contextmanager
    def locate(
        self, path: str, *, make_folders: bool = False, keep_link: bool = False
    ) -> Iterator[CheckedPath]:
        """Open the path's folder. An `OSError` within the block becomes a `ToolError`."""
        try:
            resolved = self.resolve(path, keep_link=keep_link)
            inside = resolved.relative_to(self.root)
            *parents, name = inside.parts or (".",)
            with self._descend(parents, make_folders) as folder:
                yield CheckedPath(folder, name, resolved, path, inside.as_posix())
        except FileNotFoundError:
            raise ToolError(f"{path!r} does not exist. Search or list files to find it.") from None
        except OSError as error:
            raise ToolError(f"Cannot use {path!r}: {error.strerror}.") from None

    def _as_spelled_on_disk(self, path: str) -> Path:
        """Find the path on disk, where macOS may store accents as NFD while a model writes NFC."""
        if path.isascii():
            return self.root / path
        found = self.root
        for name in Path(path).parts:
            is_inside = Path(os.path.realpath(found)).is_relative_to(self.root)
            if is_inside and not name.isascii() and not os.path.lexists(found / name):
                with contextlib.suppress(OSError):
                    wanted = normalize("NFC", name)
                    names = [entry.name for entry in found.iterdir()]
                    name = min((n for n in names if normalize("NFC", n) == wanted), default=name)
            found /= name
        return found

    def _descend(self, names: Sequence[str], make_folders: bool) -> Folder:
        folder = Folder.at(self.root)
        for name in names:
            with folder as parent:
                if make_folders:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(parent.prefix + name, dir_fd=parent.fd)
                folder = parent.child(name)
        return folder


def existing_folder(option: str, path: Root) -> Path:
    if not os.fspath(path) or not (folder := Path(path).expanduser()).is_dir():
        raise ToolDefinitionError(f"{option} must be a folder that exists, not {str(path)!r}.")
    return folder.resolve()


def _git_folder(root: Path) -> Path:
    """Find git's folder. `.git` may be a link, or a file that names the real folder."""
    folder = root / ".git"
    if folder.is_file() and (text := os.fsdecode(folder.read_bytes())).startswith("gitdir:"):
        folder = root / text.removeprefix("gitdir:").strip()
    return Path(os.path.realpath(folder))
