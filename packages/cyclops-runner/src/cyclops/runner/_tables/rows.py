"""Reading a session's runs, and the lock under which they change."""

import contextlib
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from cyclops.core import ConfigurationError
from cyclops.memory._addons import OPEN_RUN, Sql

Status = Literal["queued", "running", "paused", "done", "failed", "aborted"]

ENTRY_COUNT = "(SELECT COALESCE(MAX(position) + 1, 0) FROM cyclops_entries WHERE session_id = ?)"
# PostgreSQL uses an index for a comparison with the time only if that is read once, in a subquery.
NOW = "(SELECT {now_ms})"


class RunRow(NamedTuple):
    seq: int
    session_id: str
    id: str
    kind: str  # A queued message becomes a "prompt" if no run takes it.
    agent: str  # Empty if no agent was known when it was submitted.
    status: Status  # Or "joined", for a queued message that a run has taken.
    worker: str | None
    attempts: int  # Since a call last ended, or the run last paused.
    progress: int | None  # How many calls had ended when an attempt last began.
    is_aborted: int
    has_news: int  # Whether a message or an abort waits for the worker to read it.
    joined_to: str | None
    first_position: int | None  # Of its entries in the session.
    end_position: int | None  # How many entries there were when it last paused or ended.
    created_at: int

    @property
    def identity(self) -> tuple[int, int]:
        """SQLite gives the number of a deleted row to the next one."""
        return self.seq, self.created_at

    @property
    def is_under_way(self) -> bool:
        return self.status in ("queued", "running")


COLUMNS = ", ".join(RunRow._fields)


def runs_where(sql: Sql, condition: str, *values: Any) -> list[RunRow]:
    query = f"SELECT {COLUMNS} FROM cyclops_runs WHERE {condition}"
    return [RunRow(*row) for row in sql.rows(query, *values)]


def current_run(sql: Sql, session_id: str, lock: str = "") -> RunRow | None:
    """The session's oldest open run. The others wait behind it."""
    condition = f"session_id = ? AND {OPEN_RUN} ORDER BY seq LIMIT 1 {lock}"
    return next(iter(runs_where(sql, condition, session_id)), None)


def run_by_id(sql: Sql, session_id: str, id: str) -> RunRow | None:
    return next(iter(runs_where(sql, "session_id = ? AND id = ?", session_id, id)), None)


def find_run(sql: Sql, session_id: str, id: str | None) -> RunRow:
    """With no id, the current or latest run. For a queued message, the run that it is part of."""
    if id is None:
        latest = "session_id = ? AND kind = 'prompt' ORDER BY seq DESC LIMIT 1"
        run = current_run(sql, session_id) or next(iter(runs_where(sql, latest, session_id)), None)
    elif (run := run_by_id(sql, session_id, id)) and run.joined_to:
        run = run_by_id(sql, session_id, run.joined_to)
    elif run and run.kind != "prompt" and run.is_under_way and not run.is_aborted:
        current = current_run(sql, session_id)
        # The run may have ended between the two queries.
        is_same = run_by_id(sql, session_id, id) == run
        return current if current and is_same else find_run(sql, session_id, id)
    if run is None:
        raise unknown_run(session_id, id)
    return run


def unknown_run(session_id: str, id: str | None) -> ConfigurationError:
    wanted = "runs" if id is None else f"run {id!r}"
    return ConfigurationError(f"Conversation {session_id!r} has no {wanted}.")


def outcome_text(sql: Sql, run: RunRow) -> str | None:
    query = "SELECT outcome FROM cyclops_runs WHERE seq = ? AND created_at = ?"
    return next((text for (text,) in sql.rows(query, *run.identity)), None)


@contextlib.contextmanager
def locked(sql: Sql, session_id: str) -> Iterator[RunRow | None]:
    """A transaction in which nobody else changes the session's runs. It gives the current one."""
    with sql.transaction():
        sql.rows("{lock_name}", session_id)
        yield current_run(sql, session_id, "{lock_rows}")


def wake(sql: Sql, run: RunRow) -> None:
    """Have the current run look at what has come in for it."""
    if run.worker:
        sql("UPDATE cyclops_runs SET has_news = 1 WHERE seq = ?", run.seq)
    elif run.status == "paused":
        make_due(sql, run)


def make_due(sql: Sql, run: RunRow) -> None:
    sql(
        "UPDATE cyclops_runs SET kind = 'prompt', status = 'queued', worker = NULL, "
        "due_at = {now_ms}, updated_at = {now_ms} WHERE seq = ?",
        run.seq,
    )
