import asyncio
import contextlib
import sqlite3
from pathlib import Path

import psycopg
import pytest

from cyclops.core import Agent, ConfigurationError
from cyclops.memory import Fact, StoreError, _schema, open_store
from cyclops.memory._database import postgres as postgres_driver
from cyclops.memory._database import sqlite as sqlite_driver
from cyclops.toolkit import ToolContext
from support.model_server import calls
from support.programs import free_port, start_python

WRITER = """
    import asyncio, sys
    from cyclops.memory import Fact, open_store

    async def main(url, name, count):
        store = open_store(url)
        for n in range(int(count)):
            await store.graph().put_fact(Fact(content=f"{name}{n}", embedding=[1, 0]))
            await store.memory("shared").store(f"{name}{n}", n)
            print(f"{name}{n}", flush=True)

    asyncio.run(main(*sys.argv[1:]))
"""


def raw(url):
    if url.startswith("sqlite"):
        path = url.removeprefix("sqlite:///")
        return contextlib.closing(sqlite3.connect(path, isolation_level=None))
    return psycopg.connect(url, autocommit=True)


async def test_key_value_memory_keeps_namespaces_apart(store):
    ours, theirs = store.memory("ours"), store.memory("theirs")
    await ours.store("b", 1)
    await ours.store("a", {"x": ["\0", "\ud800", None]}, {"source": "test"})
    await ours.store("b", 2)
    await theirs.store("b", 3)
    with pytest.raises(ConfigurationError, match="no JSON form"):
        await ours.store("b", object())
    assert await ours.list_keys() == ["b", "a"]
    assert [await ours.retrieve(key) for key in "abc"] == [{"x": ["\0", "\ud800", None]}, 2, None]
    await ours.clear()
    assert (await ours.list_keys(), await theirs.retrieve("b")) == ([], 3)


async def test_sync_and_async_agents_share_a_store(server, store):
    async def count(context: ToolContext) -> None:
        await context.memory.store("n", (await context.memory.retrieve("n") or 0) + 1)

    server.script(calls(("count", {})), "ok", calls(("count", {})), "ok")
    Agent(server.config(), [count], store.memory()).run("go")
    await Agent(server.config(), [count], store.memory()).arun("go")
    assert await store.memory().retrieve("n") == 2


async def test_processes_write_at_once_and_a_killed_one_loses_nothing(store_url):
    counts = {"a": 30, "b": 30, "killed": 10**6}
    *others, killed = [start_python(WRITER, store_url, *each) for each in counts.items()]
    acknowledged = [killed.stdout.readline().strip() for _ in range(10)]
    with open_store(store_url) as store:
        killed.kill()
        for process in (*others, killed):
            with process:
                acknowledged += process.stdout.read().split()
        assert [process.returncode for process in others] == [0, 0]
        assert {f.content for f in await store.graph().find_facts(limit=10**6)} >= {*acknowledged}
        assert {*await store.memory("shared").list_keys()} >= {*acknowledged}


async def test_a_search_sees_what_another_connection_wrote(store, store_url):
    assert (await store.graph().retrieve(embedding=[1])).facts == []
    with open_store(store_url) as other:
        fact = await other.graph().put_fact(Fact(content="x", embedding=[1]))
        assert (await store.graph().retrieve(embedding=[1])).facts == [fact]
        await other.graph().delete_fact(fact.id)
    assert (await store.graph().retrieve(embedding=[1])).facts == []


async def test_waiting_for_a_lock_leaves_the_event_loop_free(store, store_url):
    with raw(store_url) as other:
        other.execute("BEGIN")
        other.execute("UPDATE cyclops_schema SET version = version")
        write = asyncio.create_task(store.graph().put_fact(Fact(content="x")))
        assert not (await asyncio.wait([write], timeout=0.1))[0]
        other.execute("COMMIT")
    assert [await write] == await store.graph().find_facts()


@pytest.mark.parametrize("kind", ["newer", "foreign"])
def test_a_newer_or_foreign_database_is_refused_untouched(store_url, tmp_path, kind):
    table = "cyclops_schema" if kind == "newer" else "invoices"
    with raw(store_url) as connection:
        connection.execute(f"CREATE TABLE {table} (version INTEGER)")
        connection.execute(f"INSERT INTO {table} VALUES (99)")
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(StoreError, match="newer Cyclops" if kind == "newer" else "'invoices'"):
        open_store(store_url)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files
    with raw(store_url) as connection, pytest.raises(Exception, match="cyclops_values"):
        connection.execute("SELECT 1 FROM cyclops_values")


async def test_a_migration_is_all_or_nothing(store_url, monkeypatch):
    with open_store(store_url) as store:
        await store.memory().store("kept", 1)
    add, released = "ALTER TABLE cyclops_values ADD COLUMN note TEXT", _schema.MIGRATIONS
    monkeypatch.setattr(_schema, "MIGRATIONS", [*released, [add, "NONSENSE"]])
    with pytest.raises(StoreError, match="NONSENSE"):
        open_store(store_url)
    monkeypatch.setattr(_schema, "MIGRATIONS", [*released, [add]])
    for _ in range(2):
        with open_store(store_url) as store:
            assert await store.memory().retrieve("kept") == 1


def test_sqlite_is_private_and_in_wal_mode(tmp_path):
    url = f"sqlite:///{tmp_path}/new folder/a.db"
    open_store(url).close()
    assert Path(tmp_path, "new folder/a.db").stat().st_mode & 0o777 == 0o600
    with raw(url) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)


def test_options_are_not_taken_for_part_of_a_files_name(tmp_path):
    with pytest.raises(ConfigurationError, match=r"no \?options"):
        open_store(f"sqlite:///{tmp_path}/a.db?check_same_thread=False")
    assert not list(tmp_path.iterdir())


def test_a_file_that_is_no_database_is_left_alone(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("my notes\n" * 100)
    with pytest.raises(StoreError, match="notes.txt: file is not a database"):
        open_store(f"sqlite:///{notes}")
    assert notes.read_text() == "my notes\n" * 100


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@127.0.0.1:{port}/db",
        "postgresql://me:a@hunter2@127.0.0.1:{port}/db",
        "postgresql://me:hunter2/a@127.0.0.1:{port}/db",
        "postgresql://me:hunter2%zz@127.0.0.1:{port}/db",
        "mysql://me:hunter2@127.0.0.1:{port}/db",
    ],
)
def test_no_error_holds_the_password(url):
    with pytest.raises((StoreError, ConfigurationError)) as raised:
        open_store(url.format(port=free_port()))
    assert "hunter2" not in str(raised.value) and raised.value.__cause__ is None


async def test_a_restart_of_postgresql_goes_unnoticed(postgres):
    with open_store(postgres.new_database()) as store:
        await store.memory().store("a", 1)
        postgres.restart()
        assert await store.memory().retrieve("a") == 1
    with pytest.raises(StoreError, match="is closed"):
        await store.memory().retrieve("a")


async def test_a_database_that_publishes_its_changes_can_be_written(postgres):
    with raw(url := postgres.new_database()) as connection:
        connection.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    with open_store(url) as store:
        fact = await store.graph().put_fact(Fact(content="x"))
        assert await store.graph().delete_fact(fact.id)


async def test_a_database_in_another_encoding_keeps_text_or_says_why_not(postgres):
    with raw(url := postgres.new_database()) as connection:
        for name in ("sql_ascii", "latin1"):
            connection.execute(f"CREATE DATABASE {name} ENCODING '{name}' TEMPLATE template0")
    server = url.rpartition("/")[0]
    for _ in range(2):
        with open_store(f"{server}/sql_ascii") as store:
            await store.memory().store("日本", 1)
            assert await store.memory().list_keys() == ["日本"]
    with open_store(f"{server}/latin1") as store, pytest.raises(StoreError, match="LATIN1"):
        await store.memory().store("日本", 1)


async def test_a_writer_stops_waiting_for_a_lock(store_url, monkeypatch):
    for driver in (postgres_driver, sqlite_driver):
        monkeypatch.setattr(driver, "LOCK_WAIT_S", 1)
    with open_store(store_url) as store, raw(store_url) as other:
        other.execute("BEGIN")
        other.execute("UPDATE cyclops_schema SET version = version")
        with pytest.raises(StoreError, match="lock"):
            await store.graph().put_fact(Fact(content="x"))
