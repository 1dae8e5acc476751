"""The search tool."""

import re
from collections.abc import Collection, Iterator
from functools import partial
from itertools import islice
from unicodedata import normalize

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
from cyclops.tools.workspace._files import encoded
from cyclops.tools.workspace._literal_search import search_folder
from cyclops.tools.workspace._pattern_search import FileHits, PatternSearch, files_of
from cyclops.tools.workspace._walk import Listing, Tree, skipped_note

_MAX_QUERY_BYTES = 1_000
_LINES_OF_ONE_FILE = 100
_LOOKS_LIKE_REGEX = re.compile(r"\\[bdswBDSW(.]|\.[*+]|\w\|\w|^\^|\w\$$")
_EXAMPLE = ToolExample(
    prompt="Where is load_user defined?",
    arguments={"query": "def load_user"},
    result="app/users.py\n  12: def load_user(name):",
    answer="In app/users.py, on line 12.",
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


class _Scope:
    """The files that one call looks at, and afterwards, what it passed over."""

    def __init__(self, tree: Tree, arguments: SearchParameters, token: CancellationToken) -> None:
        self._tree, self._path, self._token = tree, arguments.path or ".", token
        self._matches = glob_matcher(arguments.glob) if arguments.glob else None
        self.skipped: list[str] = []
        self.has_files = False

    def is_one_file(self) -> bool:
        return self._tree.is_text_file(self._path)

    def __iter__(self) -> Iterator[Listing]:
        self.skipped = []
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
    """`search`: the first `max_hits` files with a text or a pattern, each with its first lines."""
    require_positive(max_hits=max_hits, max_lines_per_file=max_lines_per_file)
    tree, max_files = Tree(root, skip_dirs), int(max_hits)
    jail = Jail(root)
    secrets = SecretFiles(jail, allow_files)

    def refuse_secret(path: str) -> None:
        with jail.locate(path) as place:
            if not place.resolved.is_dir():
                secrets.refuse(place)

    def without_secrets(hits: list[FileHits]) -> list[FileHits]:
        """They go unmentioned, or a model could spell a key out from which patterns match it."""
        return [hit for hit in hits if not secrets.includes(hit.path)]

    def find_bytes(
        needle: bytes, scope: _Scope, max_lines: int, token: CancellationToken
    ) -> list[FileHits]:
        hits = (
            FileHits(listing.path + name, lines[:max_lines], len(lines) > max_lines)
            for listing in scope
            for name, lines in search_folder(listing, needle, max_lines + 1, scope.skipped, token)
        )
        return list(islice(hits, max_files + 1))

    async def find(
        query: str,
        arguments: SearchParameters,
        scope: _Scope,
        max_lines: int,
        token: CancellationToken,
    ) -> list[FileHits]:
        if not (arguments.regex or arguments.ignore_case or arguments.context):
            return await run_in_thread(lambda: find_bytes(query.encode(), scope, max_lines, token))
        search = PatternSearch(
            pattern=query if arguments.regex else re.escape(query),
            ignore_case=arguments.ignore_case,
            context=arguments.context,
            max_lines=max_lines,
            max_files=max_files + 1,
        )
        folders = await run_in_thread(lambda: files_of(tree.root, scope))
        return await search.run(folders, scope.skipped, timeout_ms)

    async def run(arguments: SearchParameters, context: ToolContext) -> str:
        query, scope = arguments.query, _Scope(tree, arguments, context.cancellation)
        if b"\n" in encoded("query", query, _MAX_QUERY_BYTES):
            raise ToolError("`query` has several lines. Search for one of them.")
        await run_in_thread(lambda: refuse_secret(arguments.path or "."))
        is_one_file = await run_in_thread(scope.is_one_file)
        max_lines = int(max(max_lines_per_file, _LINES_OF_ONE_FILE if is_one_file else 0))
        # An accent can be part of its letter or follow it, and the two look the same. In a
        # regular expression, splitting a letter in two would change the meaning.
        forms = [] if arguments.regex else [normalize("NFC", query), normalize("NFD", query)]
        for spelling in dict.fromkeys([query, *forms]):
            hits = await find(spelling, arguments, scope, max_lines, context.cancellation)
            if shown := hits and await run_in_thread(partial(without_secrets, hits)):
                return _report(shown[:max_files], len(hits) > max_files, is_one_file)
        return _report_miss(arguments, scope) + skipped_note(scope.skipped)

    return PackTool(
        "search",
        "Find the files and lines of the workspace that contain a text, or match a pattern.",
        SearchParameters,
        run,
        timeout_ms=timeout_ms,
        taints=True,
        idempotent=True,
        examples=[_EXAMPLE],
    )


def _report(hits: list[FileHits], has_more_files: bool, is_one_file: bool) -> str:
    more_lines = (
        "[more lines match]" if is_one_file else "[more lines match: give this file as the path]"
    )
    parts = ["\n  ".join([hit.path, *hit.lines, *[more_lines] * hit.has_more]) for hit in hits]
    if any("\ufffd" in part for part in parts):
        parts.append("[\ufffd may stand for bytes that are not UTF-8.]")
    if has_more_files:
        parts.append("[More files match. Use a longer query, or give a path.]")
    return "\n".join(parts)


def _report_miss(arguments: SearchParameters, scope: _Scope) -> str:
    query = arguments.query
    if arguments.glob and not scope.has_files:
        return f"no file has a name like '{arguments.glob}', so nothing was searched"
    encodings = "" if query.isascii() else " in UTF-8"
    if arguments.regex:
        advice = "\n[Each line is matched alone.]" if "\\n" in query else ""
        return f"no file matches '{query}'{encodings}{advice}"
    advice = "\n[That was taken as exact text. For a pattern, set regex.]"
    return f"no file contains '{query}'{encodings}{advice * bool(_LOOKS_LIKE_REGEX.search(query))}"
