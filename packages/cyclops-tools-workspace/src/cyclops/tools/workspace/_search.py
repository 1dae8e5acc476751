"""The search tool."""

import os
from collections.abc import Collection, Iterator
from itertools import count, islice
from unicodedata import normalize

from pydantic import Field

from cyclops.toolkit import BaseTool, CancellationToken, ToolContext, ToolError, ToolExample
from cyclops.toolkit._pack import PackParameters, PackTool, require_positive
from cyclops.toolkit._runtime.threads import run_in_thread
from cyclops.tools.workspace._files import encoded, is_binary, stop_if_cancelled
from cyclops.tools.workspace._folder import READ
from cyclops.tools.workspace._jail import PathText, Root
from cyclops.tools.workspace._walk import SKIP_DIRS, Listing, Tree, skipped_note

_CHUNK_BYTES, _MAX_QUERY_BYTES = 64 * 1024, 1_000
_BYTES_BEFORE_HIT, _BYTES_AFTER_HIT = 100, 200  # The size of a line's excerpt.
_LINES_OF_ONE_FILE = 100
_EXAMPLE = ToolExample(
    prompt="Where is load_user defined?",
    arguments={"query": "def load_user"},
    result="app/users.py\n  12: def load_user(name):",
    answer="In app/users.py, on line 12.",
)


class SearchParameters(PackParameters):
    """The arguments of `search`."""

    query: str = Field(min_length=2, description="Exact text, case-sensitive. Not a pattern")
    path: PathText | None = Field(
        default=None,
        description="Only this folder or file. Name an ignored or build folder to search it",
    )


def search_tool(
    root: Root,
    *,
    max_hits: int = 40,
    max_lines_per_file: int = 3,
    skip_dirs: Collection[str] = SKIP_DIRS,
    timeout_ms: float = 15_000,
) -> BaseTool:
    """`search`: the first `max_hits` files that contain a text, each with its first lines."""
    require_positive(max_hits=max_hits, max_lines_per_file=max_lines_per_file)
    tree = Tree(root, skip_dirs)

    def search(query: str, path: str, token: CancellationToken) -> str:
        if b"\n" in encoded("query", query, _MAX_QUERY_BYTES):
            raise ToolError("`query` has several lines. Search for one of them.")
        # An accent can be part of its letter or follow it, and the two look the same.
        for spelling in dict.fromkeys([query, normalize("NFC", query), normalize("NFD", query)]):
            skipped: list[str] = []
            if found := search_for(spelling.encode(), path, skipped, token):
                return found
        encodings = "" if query.isascii() else " in UTF-8"
        return f"no file contains '{query}'{encodings}{skipped_note(skipped)}"

    def search_for(needle: bytes, path: str, skipped: list[str], token: CancellationToken) -> str:
        is_one_file = tree.is_text_file(path)
        max_lines = int(max(max_lines_per_file, _LINES_OF_ONE_FILE if is_one_file else 0))
        found: list[str] = []
        for listing in tree.walk(path, token):
            skipped += [listing.path + name for name in listing.skipped]
            for name, lines in _search_folder(listing, needle, max_lines + 1, token):
                if len(found) >= max_hits:
                    found.append("[More files match. Use a longer query, or give a path.]")
                    return "\n".join(found)
                if len(lines) > max_lines:
                    advice = "" if is_one_file else ": give this file as the path"
                    lines[max_lines] = f"[more lines match{advice}]"
                found.append("\n  ".join([listing.path + name, *lines]))
        return "\n".join(found)

    async def run(arguments: SearchParameters, context: ToolContext) -> str:
        path = arguments.path or "."
        return await run_in_thread(lambda: search(arguments.query, path, context.cancellation))

    return PackTool(
        "search",
        "Find the files and lines of the workspace that contain a text.",
        SearchParameters,
        run,
        timeout_ms=timeout_ms,
        taints=True,
        idempotent=True,
        examples=[_EXAMPLE],
    )


def _search_folder(
    listing: Listing, needle: bytes, max_lines: int, token: CancellationToken
) -> Iterator[tuple[str, list[str]]]:
    """A large tree's time goes here, so a small file with no hit costs three system calls."""
    dir_fd, prefix = listing.folder
    for name in listing.names:
        lines = None
        try:
            fd = os.open(prefix + name, READ, dir_fd=dir_fd)
        except OSError:
            continue
        try:
            start = os.read(fd, _CHUNK_BYTES)
            if (len(start) == _CHUNK_BYTES or needle in start) and not is_binary(start):
                lines = list(islice(_matching_lines(fd, needle, token), max_lines))
        except OSError:
            pass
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
    text = (
        (before[-_BYTES_BEFORE_HIT:] + after[:_BYTES_AFTER_HIT])
        .decode("utf-8-sig", "replace")
        .strip()
    )
    return "…" * (len(before) > _BYTES_BEFORE_HIT) + text + "…" * (len(after) > _BYTES_AFTER_HIT)
