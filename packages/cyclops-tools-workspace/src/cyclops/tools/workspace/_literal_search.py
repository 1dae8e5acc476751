"""Finding exact bytes in files of any size, in this process."""

import os
from collections.abc import Iterator
from itertools import count, islice

from cyclops.toolkit import CancellationToken
from cyclops.toolkit._workspace.folder import READ
from cyclops.toolkit._workspace.text import WIDE_MARKS, is_binary
from cyclops.tools.workspace._files import stop_if_cancelled
from cyclops.tools.workspace._walk import Listing

_CHUNK_BYTES = 64 * 1024
_BYTES_BEFORE_HIT, _BYTES_AFTER_HIT = 100, 200  # The size of a line's excerpt.


def search_folder(
    listing: Listing, needle: bytes, max_lines: int, others: list[str], token: CancellationToken
) -> Iterator[tuple[str, list[str]]]:
    """Search one folder. This is the hot loop, so a small file with no hit takes 3 system calls.

    Adds to `others` the name of each file that has to be decoded first, or cannot be read.
    """
    dir_fd, prefix = listing.folder
    for name in listing.names:
        lines = None
        try:
            fd = os.open(prefix + name, READ, dir_fd=dir_fd)
        except OSError:
            others.append(name)
            continue
        try:
            start = os.read(fd, _CHUNK_BYTES)
            if start.startswith(WIDE_MARKS):
                others.append(name)
            elif (len(start) == _CHUNK_BYTES or needle in start) and not is_binary(start):
                if b"\n" not in start and b"\r" in start:
                    others.append(name)
                else:
                    lines = list(islice(_matching_lines(fd, needle, token), max_lines))
        except OSError:
            others.append(name)
        finally:
            os.close(fd)
        if lines:
            yield name, lines


def _matching_lines(fd: int, needle: bytes, token: CancellationToken) -> Iterator[str]:
    """Reads in chunks that overlap, so that neither a file nor a line is ever held whole."""
    line, reported = 1, 0
    for offset in count(0, _CHUNK_BYTES):
        stop_if_cancelled(token)
        at = min(offset, _BYTES_BEFORE_HIT + 1)
        end = at + _CHUNK_BYTES
        os.lseek(fd, offset - at, os.SEEK_SET)
        chunk = os.read(fd, end + len(needle) + _BYTES_AFTER_HIT)
        while 0 <= (hit := chunk.find(needle, at)) < end:
            line += chunk.count(b"\n", at, hit)
            if line > reported:
                reported = line
                yield f"{line}: {_excerpt(chunk, hit)}"
            at = end if (line_end := chunk.find(b"\n", hit, end)) < 0 else line_end
        if len(chunk) <= end:
            return
        line += chunk.count(b"\n", at, end)


def _excerpt(chunk: bytes, hit: int) -> str:
    before = chunk[max(hit - _BYTES_BEFORE_HIT - 1, 0) : hit].rpartition(b"\n")[2]
    after = chunk[hit : hit + _BYTES_AFTER_HIT + 1].partition(b"\n")[0]
    shown = before[-_BYTES_BEFORE_HIT:] + after[:_BYTES_AFTER_HIT]
    text = shown.decode("utf-8-sig", "replace").strip()
    # A cut may have split a character.
    if len(before) > _BYTES_BEFORE_HIT:
        text = "…" + text.lstrip("\ufffd")
    return text.rstrip("\ufffd") + "…" if len(after) > _BYTES_AFTER_HIT else text
