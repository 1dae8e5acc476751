"""What a fix saves beside its conversation, so that another process can resume it."""

from pathlib import Path

from pydantic import BaseModel

from cyclops.cli._sessions.store import Sessions


class Fix(BaseModel):
    """A fix's saved state. The fields from `task` on describe its latest task."""

    source: Path
    clone: Path
    branch: str
    task: str
    publish: bool
    is_finished: bool = False
    prompts_before: int = 0
    """How many of the conversation's prompts came before this task."""
    written: list[str] = []
    """The files that the agent wrote or moved. No other new file is committed."""
    moved: set[str] = set()
    open_calls: dict[str, list[str]] = {}
    """For each running call that may write, the files that were untracked when it began."""


class SavedFix:
    def __init__(self, sessions: Sessions, id: str, fix: Fix) -> None:
        self.sessions, self.id, self.fix = sessions, id, fix
        self.is_stored = False

    @staticmethod
    async def load(sessions: Sessions, id: str) -> "SavedFix":
        return SavedFix(sessions, id, Fix.model_validate(await sessions.fix_record(id)))

    async def save(self) -> None:
        await self.sessions.save_fix_record(self.id, self.fix.model_dump(mode="json"))
        self.is_stored = True
