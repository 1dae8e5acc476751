"""What a model has seen of each file."""

import hashlib
from pathlib import Path

from cyclops.toolkit import ToolError
from cyclops.tools.workspace._jail import Place


class WorkspaceSession:
    """Tools that share one refuse to edit a file that was not read, or that changed since."""

    def __init__(self) -> None:
        self._seen: dict[Path, bytes] = {}

    def _record(self, place: Place, data: bytes) -> None:
        self._seen[place.resolved] = hashlib.sha256(data).digest()

    def _require_fresh(self, place: Place, data: bytes) -> None:
        seen = self._seen.get(place.resolved)
        if seen is None:
            raise ToolError(f"{place.given!r} has not been read. Read it with read_file first.")
        if seen != hashlib.sha256(data).digest():
            raise ToolError(f"{place.given!r} has changed since it was read. Read it again.")


def create_workspace_session() -> WorkspaceSession:
    """A session for the `session` option of the read, edit and create tools. Use one per agent."""
    return WorkspaceSession()
