"""What a model has seen of each file."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from cyclops.toolkit import ToolContext, ToolError
from cyclops.toolkit._workspace.jail import CheckedPath
from cyclops.toolkit._workspace.text import marked_encoding


class WorkspaceSession:
    """Tools that share one refuse to change a file that was not read, or that changed since.

    In a run, what was read belongs to the conversation, so agents can share the tools.
    """

    def __init__(self) -> None:
        self._outside_runs: dict[Path, str] = {}  # For direct calls, and for an MCP server.
        self._encodings_outside_runs: dict[Path, str | None] = {}

    def _record_digest(self, place: CheckedPath, data: bytes, context: ToolContext) -> None:
        digest = digest_of(data)
        context._details.update(workspace_file=place.inside, sha256=digest)
        if encoding := marked_encoding(data):
            context._details["marked_encoding"] = encoding
        if context._in_run is None:
            self._outside_runs[place.resolved] = digest
            self._encodings_outside_runs[place.resolved] = encoding

    def _marked_encoding_at(self, place: CheckedPath, context: ToolContext) -> str | None:
        """The encoding of the file last read at this path, if it had a byte order mark."""
        encoding = None if context._in_run else self._encodings_outside_runs.get(place.resolved)
        for details in context._earlier_details():
            if isinstance(details, dict) and details.get("workspace_file") == place.inside:
                encoding = details.get("marked_encoding")
        return encoding

    def _carry_reads(
        self, folder: CheckedPath, digests: dict[Path, str], context: ToolContext
    ) -> None:
        """Mark a moved folder's files as read. `digests` is keyed by their paths in the folder."""
        context._details["moved_files"] = {
            Path(folder.inside, path).as_posix(): digest for path, digest in digests.items()
        }
        if context._in_run is None:
            self._outside_runs |= {folder.resolved / path: digests[path] for path in digests}

    def _require_read_and_unchanged(
        self, place: CheckedPath, data: bytes, context: ToolContext
    ) -> None:
        seen = set(_digests_in_conversation(place, context))
        if context._in_run is None and place.resolved in self._outside_runs:
            seen.add(self._outside_runs[place.resolved])
        if not seen:
            raise ToolError(f"{place.given!r} has not been read. Read it with read_file first.")
        if digest_of(data) not in seen:
            raise ToolError(f"{place.given!r} has changed since it was read. Read it again.")


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _digests_in_conversation(place: CheckedPath, context: ToolContext) -> Iterator[str]:
    """The digests of the versions that were read, which are saved so that a resume finds them."""
    for details in context._earlier_details():
        if not isinstance(details, dict):
            continue
        if details.get("workspace_file") == place.inside:
            yield str(details.get("sha256"))
        if isinstance(moved := details.get("moved_files"), dict) and place.inside in moved:
            yield str(moved[place.inside])


def create_workspace_session() -> WorkspaceSession:
    """A session for the `session` option of the tools that read and write."""
    return WorkspaceSession()
