"""Searching with a regular expression, in a worker: only killing a process can stop one."""

import dataclasses
import functools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from cyclops.toolkit import ToolError
from cyclops.toolkit._addons import DeadlinePassed, OutOfMemory, ReplyTooLarge, WorkerPool
from cyclops.tools.workspace._walk import Listing

_MEMORY_MIB, _REPLY_MIB = 512, 16
# The worker's deadline comes before the tool's, whose message would not name the likely cause.
_SHARE_OF_TIMEOUT = 0.8
_SECONDS_WITHOUT_TIMEOUT = 3600


class FileHits(NamedTuple):
    path: str
    lines: list[str]
    has_more: bool


class FolderFiles(NamedTuple):
    absolute_path: str
    identity: tuple[int, int] | None
    """Device and inode, by which the worker knows that no link was swapped in meanwhile."""
    path: str
    names: list[str]


def files_of(root: Path, listings: Iterable[Listing]) -> list[FolderFiles]:
    folders = []
    for folder, path, names, _ in listings:
        status = None if folder.fd is None else os.fstat(folder.fd)
        identity = (status.st_dev, status.st_ino) if status else None
        folders.append(FolderFiles(f"{root}{os.sep}{path}", identity, path, names))
    return folders


@dataclasses.dataclass(frozen=True, kw_only=True)
class PatternSearch:
    pattern: str
    ignore_case: bool
    context: int
    max_lines: int
    max_files: int
    """After this many files, those with a match are named but not quoted."""

    async def run(
        self, folders: list[FolderFiles], unread: list[str], timeout_ms: float
    ) -> list[FileHits]:
        """Adds to `unread` each file that may hold a match, but cannot be searched."""
        seconds = timeout_ms * _SHARE_OF_TIMEOUT / 1000 if timeout_ms else _SECONDS_WITHOUT_TIMEOUT
        try:
            reply = await _pool().call({**vars(self), "folders": folders}, seconds)
        except DeadlinePassed:
            raise ToolError(
                f"The search was stopped after {seconds:.3g} s. Give a path or a glob, and avoid "
                "repeats whose parts can match the same text, such as (a+)+."
            ) from None
        except OutOfMemory:
            raise ToolError(
                f"The search needs over {_MEMORY_MIB} MiB, for its pattern or for a very long "
                "line. Give a path or a glob, or search for exact text with no other option."
            ) from None
        except ReplyTooLarge:
            raise ToolError(f"The matches are over {_REPLY_MIB} MiB. Use less context.") from None
        if "error" in reply:
            raise ToolError(
                f"The pattern is not valid: {reply['error']}. For exact text, leave regex out."
            )
        unread += reply["unread"]
        return [FileHits(*hit) for hit in reply["hits"]]


@functools.cache
def _pool() -> WorkerPool:
    return WorkerPool(
        Path(__file__).with_name("_pattern_worker.py"),
        (),
        memory_bytes=_MEMORY_MIB << 20,
        max_reply_bytes=_REPLY_MIB << 20,
    )
