"""What the server itself keeps in a store: each user's list of conversations."""

from typing import Any, NamedTuple, Self
from urllib.parse import quote, unquote

from cyclops.memory import Store
from cyclops.memory._addons import Session, delete_session
from cyclops.server._http.failures import Refusal

SERVED = "served/"
_TITLE_CHARS = 80


class ThreadInfo(NamedTuple):
    id: str
    title: str
    updated_at: int  # Times here are milliseconds since 1970.
    waiting: int  # How many of its calls are pending.


class Entry(NamedTuple):
    saved_at: int
    digest: int
    text: str


def prefix_of(owner: str | None) -> str:
    """How the ids of an owner's sessions start, or those of all owners."""
    return SERVED if owner is None else f"{SERVED}{quote(owner, safe='@')}/"


def owner_and_thread(session_id: str) -> tuple[str, str]:
    owner, _, thread = session_id.removeprefix(SERVED).partition("/")
    return unquote(owner), thread


class ServedSession(Session):
    """One user's conversation."""

    def __init__(self, store: Store, owner: str, thread: str) -> None:
        super().__init__(store._database, prefix_of(owner) + thread, store._worker)
        self.owner, self.thread = owner, thread

    @classmethod
    def with_id(cls, store: Store, session_id: str) -> Self:
        return cls(store, *owner_and_thread(session_id))

    async def move_to_top(self, title: str, *, retitles: bool = False) -> None:
        """Move it to the top of its owner's list. A title that the owner gave it always stays."""
        await self._query(
            "INSERT INTO cyclops_threads (session_id, owner, thread, title, updated_at) "
            "SELECT session_id, ?, ?, ?, {now_ms} FROM cyclops_entries "
            "WHERE session_id = ? AND position = 0 {lock_against_delete} "
            "ON CONFLICT (session_id) DO UPDATE SET updated_at = excluded.updated_at, title = CASE "
            "WHEN cyclops_threads.title = '' OR cyclops_threads.is_renamed < ? THEN excluded.title "
            "ELSE cyclops_threads.title END",
            *(self.owner, self.thread, _as_title(title) or "Attachment", self.id, int(retitles)),
        )

    async def rename(self, title: str) -> bool:
        if not (shown := _as_title(title)):
            raise Refusal(400, "The name is empty. Write one.")
        statement = "UPDATE cyclops_threads SET title = ?, is_renamed = 1 WHERE session_id = ?"
        return bool(await self._query(f"{statement} RETURNING 1", shown, self.id))

    async def delete(self) -> bool:
        """The record of who approved or denied which call stays, for the operator to delete."""
        return await self._database.run(
            lambda sql: delete_session(sql, self.id, keeps_decisions=True)
        )

    async def read_from(self, position: int) -> list[Entry]:
        """The entries from `position` on, after the one before it, whose text is left out.

        By that one, a reader can tell that the conversation has not been deleted and begun again.
        """
        rows = await self._query(
            "SELECT saved_at / 1000, digest, CASE WHEN position < ? THEN '' ELSE entry END "
            "FROM cyclops_entries WHERE session_id = ? AND position >= ? ORDER BY position",
            *(position, self.id, position - 1),
        )
        return [Entry(*row) for row in rows]

    async def saved_title(self) -> str:
        rows = await self._query("SELECT title FROM cyclops_threads WHERE session_id = ?", self.id)
        return str(rows[0][0]) if rows else ""

    async def _query(self, query: str, *values: Any) -> list[Any]:
        return await self._database.run(lambda sql: sql.rows(query, *values))


async def list_threads(
    store: Store, owner: str, before: tuple[int, str], limit: int
) -> list[ThreadInfo]:
    query = """
        SELECT thread, title, updated_at, (SELECT COUNT(*) FROM cyclops_approvals c
            WHERE c.session_id = t.session_id AND decided_at = 0)
        FROM cyclops_threads t WHERE owner = ? AND (updated_at, thread) < (?, ?)
        ORDER BY updated_at DESC, thread DESC LIMIT ?"""
    rows = await store._database.run(lambda sql: sql.rows(query, owner, *before, limit))
    return [ThreadInfo(*row) for row in rows]


def _as_title(text: str) -> str:
    words = " ".join(text[: _TITLE_CHARS * 10].split())
    return "".join(filter(str.isprintable, words))[:_TITLE_CHARS]
