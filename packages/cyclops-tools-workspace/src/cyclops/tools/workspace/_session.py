"""What a model has seen of each file."""

import hashlib
from pathlib import Path

from cyclops.toolkit import ToolContext, ToolError
from cyclops.tools.workspace._jail import CheckedPath


class WorkspaceSession:
    """Tools that share one refuse to change a file that was not read, or that changed since."""

    def __init__(self) -> None:
        self._digests: dict[Path, str] = {}

    def _record_digest(self, place: CheckedPath, data: bytes, context: ToolContext) -> None:
        digest = self._digests[place.resolved] = digest_of(data)
        context._details.update(workspace_file=place.inside, sha256=digest)

    def _carry_reads(self, folder: Path, digests: dict[Path, str]) -> None:
        """For the files of a folder that was moved. These reads last only in this process."""
        self._digests.update({folder / path: digest for path, digest in digests.items()})

    def _require_read_and_unchanged(
        self, place: CheckedPath, data: bytes, context: ToolContext
    ) -> None:
        digest, seen = digest_of(data), self._digests.get(place.resolved)
        if digest == seen:
            return
        seen = _digest_in_conversation(place, context) or seen
        if seen is None:
            raise ToolError(f"{place.given!r} has not been read. Read it with read_file first.")
        if seen != digest:
            raise ToolError(f"{place.given!r} has changed since it was read. Read it again.")


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _digest_in_conversation(place: CheckedPath, context: ToolContext) -> str | None:
    """The digest saved with an earlier result. After a pause, the read was in another process."""
    digests = [
        details.get("sha256")
        for details in context._earlier_details()
        if isinstance(details, dict) and details.get("workspace_file") == place.inside
    ]
    return digests[-1] if digests else None


def create_workspace_session() -> WorkspaceSession:
    """A session for the `session` option of the tools that read and write. Use one per agent."""
    return WorkspaceSession()
