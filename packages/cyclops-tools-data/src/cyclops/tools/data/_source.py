"""A tool's input, given in the call or as a file of the workspace."""

import os
import stat
from collections.abc import Collection
from typing import Annotated

from pydantic import Field

from cyclops.toolkit import ToolContext, ToolError
from cyclops.toolkit._workspace.jail import Jail, PathText, Root
from cyclops.toolkit._workspace.secret_files import SecretFiles
from cyclops.toolkit._workspace.text import TextFile, is_binary

_MAX_FILE_BYTES = 64 * 2**20

File = Annotated[
    PathText | None, Field(description="A file of the workspace, in place of inline data")
]


class Files:
    """The files of a workspace that its file tools would show."""

    def __init__(self, root: Root, allow_files: Collection[str]) -> None:
        self._jail = Jail(root)
        self._secrets = SecretFiles(self._jail, allow_files)

    def read(self, path: str, context: ToolContext) -> str:
        with self._jail.locate(path) as place:
            self._secrets.refuse(place)
            status = place.folder.stat(place.name)
            if not stat.S_ISREG(status.st_mode):
                raise ToolError(f"{path!r} is not a file.")
            if status.st_size > _MAX_FILE_BYTES:
                raise ToolError(
                    f"{path!r} has {status.st_size:,} bytes, over the limit of {_MAX_FILE_BYTES:,}."
                )
            with os.fdopen(place.folder.open(place.name), "rb") as file:
                data = file.read(status.st_size) or b""
        context.mark_tainted()
        if is_binary(data):
            raise ToolError(f"{path!r} is binary, or UTF-16 with no byte order mark.")
        try:
            return TextFile.of(data).utf8.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise ToolError(
                f"{path!r} is not {error.encoding.upper()} (see line {line}), and its encoding is "
                "not guessed. It must be saved as UTF-8 first."
            ) from None


def files_in(root: Root | None, allow_files: Collection[str]) -> Files | None:
    return None if root is None else Files(root, allow_files)


def text_of_file(
    files: Files | None, arguments: object, inline_name: str, context: ToolContext
) -> str | None:
    """The text of the call's `file`, or None if the call has its data inline."""
    if files is None:
        return None
    path, inline = getattr(arguments, "file", None), getattr(arguments, inline_name)
    if bool(path) == (inline not in (None, "", [])):
        raise ToolError(f"Give either `{inline_name}` or `file`.")
    return files.read(path, context) if path else None
