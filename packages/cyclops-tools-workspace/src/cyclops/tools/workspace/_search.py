"""The search tool."""

import re
import sys
from collections.abc import Collection, Iterator
from typing import Any

from pydantic import Field

from cyclops.toolkit import (
    BaseTool,
    CancellationToken,
    PackParameters,
    PackTool,
    ToolContext,
    ToolError,
    ToolExample,
    run_in_thread,
)
from cyclops.toolkit._addons import require_positive
from cyclops.toolkit._workspace.glob import glob_matcher
from cyclops.toolkit._workspace.ignore import SKIP_DIRS
from cyclops.toolkit._workspace.jail import Jail, PathText, Root
from cyclops.toolkit._workspace.secret_files import SecretFiles
from cyclops.tools.workspace._files import encoded, stop_if_cancelled
from cyclops.tools.workspace._literal_search import search_folder
from cyclops.tools.workspace._pattern_search import FileHits, FolderFiles, PatternSearch, files_of
from cyclops.tools.workspace._walk import Listing, Tree, skipped_note

_MAX_QUERY_BYTES = 1_000
_LINES_OF_ONE_FILE = 100
_MAX_SCRIPT_LINES = 50_000
_MAX_NAMED = 10
_LOOKS_LIKE_REGEX = re.compile(r"\\[bdswBDSW(.]|\.[*+]|\w\|\w|^\^|\w\$$")
_EXAMPLE = ToolExample(
    prompt="Where is load_user defined?",
    arguments={"query": "def load_user"},
    result="app/users.py\n  12: def load_user(name):",
    answer="In app/users.py, on line 12.",
)


def _object(**fields: Any) -> dict[str, Any]:
    return {"type": "object", "properties": fields, "required": list(fields)}


_LINE = _object(line={"type": "integer"}, text={"type": "string"}, is_match={"type": "boolean"})
_FILE = _object(path={"type": "string"}, lines={"type": "array", "items": _LINE})
_SCRIPT_RESULT = _object(
    files={"type": "array", "items": _FILE},
    not_searched={"type": "array", "items": {"type": "string"}},
)


class SearchParameters(PackParameters):
    """The arguments of `search`."""

    query: str = Field(min_length=2, description="Exact text on one line, unless regex is set")
    path: PathText | None = Field(
        default=None,
        description="Only this folder or file. Name an ignored or build folder to search it",
    )
    regex: bool = Field(default=False, description="The query is a Python regular expression")
    ignore_case: bool = False
    glob: PathText | None = Field(default=None, description="Only files such as *.py")
    context: int = Field(default=0, ge=0, le=50, description="Lines to show around each match")
    offset: int | None = Field(default=None, ge=1, description="First file to show, from 1")


class _SearchedFiles:
    """The files that one search looks at. It also records the ones that were skipped."""

    def __init__(self, tree: Tree, arguments: SearchParameters, token: CancellationToken) -> None:
        self._tree, self._path, self._token = tree, arguments.path or ".", token
        self._matches = glob_matcher(arguments.glob) if arguments.glob else None
        self.skipped: list[str] = []
        self.unsearched: list[str] = []
        self.has_files = False

    def is_one_file(self) -> bool:
        return self._tree.is_text_file(self._path)

    def __iter__(self) -> Iterator[Listing]:
        for listing in self._tree.walk(self._path, self._token):
            self.skipped += [listing.path + name for name in listing.skipped]
            if self._matches:
                names = [name for name in listing.names if self._matches(listing.path + name)]
                listing = listing._replace(names=names)
            self.has_files = self.has_files or bool(listing.names)
            yield listing


def search_tool(
    root: Root,
    *,
    allow_files: Collection[str] = (),
    max_hits: int = 40,
    max_lines_per_file: int = 3,
    skip_dirs: Collection[str] = SKIP_DIRS,
    timeout_ms: float = 15_000,
) -> BaseTool:
    """`search`: the files with a text or a pattern. A model gets `max_hits` at a time."""
    require_positive(max_hits=max_hits, max_lines_per_file=max_lines_per_file)
    tree, max_files = Tree(root, skip_dirs), int(max_hits)
    jail = Jail(root)
    secrets = SecretFiles(jail, allow_files)

    def refuse_secret(path: str) -> None:
        with jail.locate(path) as place:
            if not place.resolved.is_dir():
                secrets.refuse(place)

    def without_secrets(hits: list[FileHits], token: CancellationToken) -> list[FileHits]:
        """Drop secret files silently, or a model could guess a key by which patterns match."""
        kept = []
        for hit in hits:
            stop_if_cancelled(token)
            if not secrets.includes(hit.path):
                kept.append(hit)
        return kept

    def find_bytes(
        needle: bytes, scope: _SearchedFiles, search: PatternSearch, token: CancellationToken
    ) -> tuple[list[FileHits], list[FolderFiles]]:
        """The hits, and the files that are left for the worker."""
        hits: list[FileHits] = []
        left: list[FolderFiles] = []
        for listing in scope:
            others: list[str] = []
            most = search.max_lines if len(hits) < search.max_files else 0
            for name, lines in search_folder(listing, needle, most + 1, others, token):
                hits.append(FileHits(listing.path + name, lines[:most], len(lines) > most))
            if others:
                left += files_of(tree.root, [listing._replace(names=others)])
        return hits, left

    async def find(
        arguments: SearchParameters,
        scope: _SearchedFiles,
        search: PatternSearch,
        token: CancellationToken,
    ) -> list[FileHits]:
        query = arguments.query
        hits: list[FileHits] = []
        if arguments.regex or arguments.ignore_case or arguments.context or not query.isascii():
            folders = await run_in_thread(lambda: files_of(tree.root, scope))
        else:
            hits, folders = await run_in_thread(
                lambda: find_bytes(query.encode(), scope, search, token)
            )
        if folders:
            hits += await search.run(folders, scope.unsearched, timeout_ms)
        return await run_in_thread(lambda: without_secrets(hits, token))

    async def run(arguments: SearchParameters, context: ToolContext) -> str | dict[str, Any]:
        query, scope = arguments.query, _SearchedFiles(tree, arguments, context.cancellation)
        if b"\n" in encoded("query", query, _MAX_QUERY_BYTES):
            raise ToolError("`query` has several lines. Search for one of them.")
        await run_in_thread(lambda: refuse_secret(arguments.path or "."))
        is_one_file = await run_in_thread(scope.is_one_file)
        first, is_for_script = arguments.offset or 1, context._is_for_script
        max_lines = int(max(max_lines_per_file, _LINES_OF_ONE_FILE if is_one_file else 0))
        search = PatternSearch(
            pattern=query if arguments.regex else re.escape(query),
            ignore_case=arguments.ignore_case,
            context=arguments.context,
            max_lines=_MAX_SCRIPT_LINES if is_for_script else max_lines,
            # This asks for two pages, because secret files are dropped afterwards.
            max_files=sys.maxsize if is_for_script else first + 2 * max_files,
        )
        hits = await find(arguments, scope, search, context.cancellation)
        if is_for_script:
            return _for_script(hits[first - 1 :], scope.unsearched)
        if not hits:
            report = _report_miss(arguments, scope) + skipped_note(scope.skipped)
        else:
            report = _report(hits, first, max_files, is_one_file)
        return report + _unsearched_note(scope.unsearched)

    tool = PackTool(
        "search",
        "Find the files and lines of the workspace that contain a text, or match a pattern.",
        SearchParameters,
        run,
        timeout_ms=timeout_ms,
        taints=True,
        idempotent=True,
        examples=[_EXAMPLE],
    )
    tool._result_schema = _SCRIPT_RESULT
    return tool


def _for_script(hits: list[FileHits], unsearched: list[str]) -> dict[str, Any]:
    if any(hit.has_more for hit in hits) or sum(len(hit.lines) for hit in hits) > _MAX_SCRIPT_LINES:
        raise ToolError(f"Over {_MAX_SCRIPT_LINES:,} lines match. Give a path or a glob.")

    def as_data(line: str) -> dict[str, Any]:
        label, _, text = line.partition(" ")
        return {"line": int(label[:-1]), "text": text, "is_match": label.endswith(":")}

    files = [{"path": hit.path, "lines": list(map(as_data, hit.lines))} for hit in hits]
    return {"files": files, "not_searched": unsearched}


def _report(hits: list[FileHits], first: int, size: int, is_one_file: bool) -> str:
    if first > len(hits):
        raise ToolError(f"Offset {first} is past the end: {len(hits)} file(s) match.")
    page = hits[first - 1 : first - 1 + size]
    more_lines = (
        "[more lines match]" if is_one_file else "[more lines match: give this file as the path]"
    )
    parts = ["\n  ".join([hit.path, *hit.lines, *[more_lines] * hit.has_more]) for hit in page]
    if any("\ufffd" in part for part in parts):
        parts.append("[\ufffd may stand for bytes that are not UTF-8.]")
    if len(page) < len(hits):
        last = first + len(page) - 1
        more = f"; search on with offset={last + 1}" if last < len(hits) else ""
        parts.append(f"[files {first}-{last} of {len(hits)} that match{more}]")
    return "\n".join(parts)


def _unsearched_note(paths: list[str]) -> str:
    if not paths:
        return ""
    more = f" and {len(paths) - _MAX_NAMED:,} more" if len(paths) > _MAX_NAMED else ""
    names = ", ".join(paths[:_MAX_NAMED])
    return f"\n[Not searched, being unreadable or not UTF-8: {names}{more}.]"


def _report_miss(arguments: SearchParameters, scope: _SearchedFiles) -> str:
    query = arguments.query
    if arguments.glob and not scope.has_files:
        return f"no file has a name like '{arguments.glob}', so nothing was searched"
    if arguments.regex:
        advice = "\n[Each line is matched alone.]" if "\\n" in query else ""
        return f"no file matches '{query}'{advice}"
    advice = "\n[That was taken as exact text. For a pattern, set regex.]"
    return f"no file contains '{query}'{advice * bool(_LOOKS_LIKE_REGEX.search(query))}"
