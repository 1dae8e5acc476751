"""Finding the files that `add` was given, and having a worker read them."""

import functools
import hashlib
import os
import stat
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cyclops.core import ConfigurationError
from cyclops.memory._documents.types import AddResult, DocumentError
from cyclops.toolkit import FileContent, ToolError, _addons

MAX_FILE_BYTES = 256 * 2**20
MAX_READ_SECONDS = 600
_MEMORY_BYTES = 3 * 2**30
_MAX_REPLY_BYTES = 512 * 2**20

_LIBRARIES = ("html_to_markdown", "mammoth", "pypdfium2", "semantic_text_splitter")
_KIND_BY_ENDING = {
    ".pdf": "pdf",
    ".docx": "docx",
    **dict.fromkeys((".html", ".htm", ".xhtml"), "html"),
    **dict.fromkeys((".md", ".markdown", ".mdx"), "markdown"),
    **dict.fromkeys((".txt", ".text", ".rst"), "text"),
}
_KIND_BY_MIME_TYPE = {
    "application/pdf": "pdf",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "application/xhtml+xml": "html",
    "text/html": "html",
    "text/markdown": "markdown",
}
# These are refused, because reading them as text would index their markup.
_OTHER_FORMATS = (".doc", ".rtf", ".odt", ".pages", ".mht", ".mhtml", ".pptx", ".xlsx", ".epub")


@dataclass(frozen=True)
class File:
    id: str
    name: str  # The name that the user gave, for error messages.
    kind: str | None
    content: Path | FileContent
    is_from_folder: bool = False

    def digest(self) -> str:
        """A hash of the file's kind and contents, to tell if it has changed. It reads the disk."""
        if self.kind is None:
            raise ToolError("Only PDF, DOCX, HTML, Markdown and plain text can be read.")
        if isinstance(self.content, FileContent):
            return f"{self.kind} {hashlib.sha256(self.content.data.encode()).hexdigest()}"
        try:
            status = self.content.stat()
            if not stat.S_ISREG(status.st_mode):
                raise ToolError("It is not a regular file.")
            if status.st_size > MAX_FILE_BYTES:
                raise ToolError(f"It is over the limit of {MAX_FILE_BYTES // 2**20} MiB.")
            with self.content.open("rb") as opened:
                return f"{self.kind} {hashlib.file_digest(opened, 'sha256').hexdigest()}"
        except OSError as error:
            raise ToolError(f"It cannot be read: {error.strerror}.") from None

    async def read(self) -> dict[str, Any]:
        """Read the file in a worker, with `document_reader.read`. Raises `ToolError` on failure."""
        content = self.content
        source = (None, content.data) if isinstance(content, FileContent) else (str(content), None)
        try:
            reply: dict[str, Any] = await _converter().call(
                "document_reader", "read", self.kind, *source, seconds=MAX_READ_SECONDS
            )
        except _addons.DeadlinePassed:
            raise ToolError(f"Reading it took over {MAX_READ_SECONDS} seconds.") from None
        return reply


def find_files(
    source: str | os.PathLike[str] | FileContent, id: str | None, result: AddResult
) -> list[File]:
    """List the files to add. Skipped files and unreadable subfolders are noted in `result`."""
    if isinstance(source, FileContent):
        if not source.data:
            raise ConfigurationError("add needs a file's contents, not its URL or id. Download it.")
        if not (name := source.name or id):
            raise ConfigurationError("A FileContent with no name needs an id=.")
        mime_type = source.mime_type.partition(";")[0].strip().lower()
        kind = _KIND_BY_MIME_TYPE.get(mime_type) or _kind_of_named_file(name)
        return [File(id or _with_joined_accents(name), name, kind, source)]
    if not isinstance(source, str | os.PathLike) or not os.fspath(source):
        raise ConfigurationError("add takes the path of a file or a folder, or a FileContent.")
    given = os.fspath(source)
    path = _absolute(given)
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises if the name is too long)
        raise DocumentError(
            f"There is no file or folder {given[:200]!r}. To add text, put it in a FileContent."
        )
    if path.is_dir():
        return list(_files_under(path, id or _with_joined_accents(path.name), given, result))
    return [
        File(id or _with_joined_accents(path.name), given, _kind_of_named_file(path.name), path)
    ]


def folder_id(source: object, id: str | None) -> str | None:
    """What the ids of a folder's documents start with, or `None` if `source` is no folder."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = _absolute(os.fspath(source))
    return (id or _with_joined_accents(path.name)) if path.is_dir() else None


def _absolute(given: str) -> Path:
    """Make a path absolute without resolving links, so that an id has the name the user gave."""
    return Path(os.path.abspath(os.path.expanduser(given)))  # noqa: PTH100, PTH111


def _files_under(folder: Path, prefix: str, given: str, result: AddResult) -> Iterator[File]:
    def id_of(path: Path) -> str:
        return "/".join([prefix, *map(_with_joined_accents, path.relative_to(folder).parts)])

    def note_failure(error: OSError) -> None:
        problem = f"{error.filename}: It cannot be read: {error.strerror}."
        result.failed[id_of(Path(error.filename))] = problem

    real_folder = folder.resolve()
    for parent, subfolders, names in os.walk(folder, onerror=note_failure):
        subfolders[:] = sorted(filter(_is_visible_name, subfolders))
        linked = [name for name in subfolders if Path(parent, name).is_symlink()]
        result.skipped += [id_of(Path(parent, name)) for name in linked]
        for name in sorted(filter(_is_visible_name, names)):
            path = Path(parent, name)
            # A link in someone else's folder must not bring in a file of this machine.
            leads_outside = path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(
                real_folder
            )
            if leads_outside or not (kind := _KIND_BY_ENDING.get(path.suffix.lower())):
                result.skipped.append(id_of(path))
            else:
                yield File(
                    id_of(path),
                    str(given / path.relative_to(folder)),
                    kind,
                    path,
                    is_from_folder=True,
                )


def _is_visible_name(name: str) -> bool:
    """Whether the name is neither hidden nor one of Word's lock files, which start with ~$."""
    return not name.startswith((".", "~$"))


def _kind_of_named_file(name: str) -> str | None:
    """The kind of a file that was named by itself. An unknown ending is read as text."""
    ending = Path(name).suffix.lower()
    return None if ending in _OTHER_FORMATS else _KIND_BY_ENDING.get(ending, "text")


def _with_joined_accents(name: str) -> str:
    """Join accents to their letters, because macOS may store them apart and nobody types that."""
    return unicodedata.normalize("NFC", name)


@functools.cache
def _converter() -> "_addons.Converter":
    return _addons.Converter(_MEMORY_BYTES, _MAX_REPLY_BYTES, Path(__file__).with_name("worker"))


def require_readers() -> None:
    if not all(map(find_spec, _LIBRARIES)):
        raise ConfigurationError("Adding documents needs the extra cyclops-memory[documents].")
