"""Many sessions in one store: shared commits, and pages of the list."""

import asyncio
import contextlib
import json
import random
import sqlite3
import struct
from pathlib import Path

import pytest

from cyclops.core import Agent, ApprovalRequired, SessionConflict
from cyclops.memory import StoreError, open_store
from cyclops.toolkit import tool
from support.model_server import calls


def commits_in(database):
    """In SQLite's log, the frame that ends a commit has the size of the database."""
    log = Path(f"{database}-wal").read_bytes()
    (page_size,) = struct.unpack_from(">I", log, 8)
    frames = range(32, len(log), 24 + page_size)
    return sum(struct.unpack_from(">I", log, frame + 4)[0] > 0 for frame in frames)


async def appends_behind_a_lock(database, appends):
    """They all wait at once, since another connection is writing."""
    with contextlib.closing(sqlite3.connect(database, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        tasks = [asyncio.ensure_future(append) for append in appends]
        await asyncio.sleep(0)
        other.execute("ROLLBACK")
    return tasks


async def test_saves_that_wait_at_once_share_a_commit(tmp_path):
    database = tmp_path / "agents.db"
    with open_store(f"sqlite:///{database}") as store:
        await store.session("first").append(0, "{}", "")
        before, sessions = commits_in(database), [store.session(str(n)) for n in range(40)]
        appends = [session.append(0, session.id, "") for session in sessions]
        await asyncio.gather(*await appends_behind_a_lock(database, appends))
        assert commits_in(database) - before in (1, 2)
        assert [await session.read() for session in sessions] == [[str(n)] for n in range(40)]


async def test_a_stale_or_cancelled_save_changes_nothing_for_the_others_in_its_commit(tmp_path):
    database = tmp_path / "agents.db"
    with open_store(f"sqlite:///{database}") as store:
        a, b, c, d = map(store.session, "abcd")
        await b.append(0, "old", "")
        appends = [a.append(0, "a", ""), b.append(1, "b", "other"), c.append(0, "c1", "")]
        appends += [c.append(0, "c2", ""), d.append(0, "d", "")]
        tasks = await appends_behind_a_lock(database, appends)
        tasks[-1].cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        none = type(None)
        assert list(map(type, outcomes)) == [none, SessionConflict, none, SessionConflict, none]
        assert [await s.read() for s in (a, b, c, d)] == [["a"], ["old"], ["c1"], ["d"]]
    with pytest.raises(StoreError, match="closed"):
        await a.append(1, "late", "a")


async def test_a_page_of_many_sessions_is_the_start_of_the_whole_list(store, monkeypatch):
    monkeypatch.setattr("cyclops.memory._sessions.listing._QUICK_TO_SORT", 2)
    monkeypatch.setattr("cyclops.memory._sessions.listing._RECENT_ENTRIES", 25)
    rng, counts = random.Random(0), {}
    for number in range(90):
        id = f"{'old' if number < 30 else 'new'}/{rng.randrange(12)}"
        counts[id] = counts.get(id, 0) + 1
        await store.session(id).append(counts[id] - 1, "{}", "{}")
    for prefix in ("", "old/", "new/", "none/"):
        whole = await store.list_sessions(prefix=prefix)
        assert [info.id for info in whole if info.id not in counts] == []
        for limit in (0, 1, 5, 9, 20, 50):
            assert await store.list_sessions(prefix=prefix, limit=limit) == whole[:limit]


def test_a_decision_saves_as_much_with_30_calls_waiting_as_with_3(server, store):
    refund = tool(lambda order: "Refunded.", name="refund", requires_approval=True)
    saved = []
    for count in (3, 30):
        server.script(calls(*[("refund", {"order": n}) for n in range(count)]))
        session = store.session(str(count))
        agent = Agent(server.config(), [refund], session=session)
        with pytest.raises(ApprovalRequired) as pause:
            agent.run("Go.")
        before = len(asyncio.run(session.read()))
        with pytest.raises(ApprovalRequired) as again:
            agent.resume({pause.value.calls[0].id: True})
        assert again.value.calls == pause.value.calls[1:]
        assert Agent(server.config(), [refund], session=session).state.pending_approvals == (
            again.value.calls
        )
        entries = map(json.loads, asyncio.run(session.read())[before:])
        saved.append((before, [[change["kind"] for change in e["changes"]] for e in entries]))
    assert saved[0] == saved[1]
