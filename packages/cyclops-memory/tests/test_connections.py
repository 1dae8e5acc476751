"""A store behind a pooler, behind a relay that stalls, and with the URLs that hosts hand out."""

import asyncio
import contextlib
import socket
import sqlite3

import pytest

from cyclops.core import Agent, ConfigurationError, RunAborted
from cyclops.memory import Fact, StoreError, open_store
from support.model_server import calls, say


async def test_two_stores_behind_pgbouncer_never_run_each_others_statements(postgres, server):
    with (
        postgres.behind_pgbouncer(postgres.new_database()) as url,
        open_store(url) as one,
        open_store(url) as two,
    ):
        await two.memory("kept").store("key", 1)
        for _ in range(10):  # psycopg would prepare a statement at its sixth use.
            await one.memory("scratch").clear()
        for _ in range(10):
            assert await two.memory("kept").list_keys() == ["key"]
        await asyncio.gather(*(s.graph().put_fact(Fact(content="x")) for s in [one, two] * 10))
        assert len(await one.graph().find_facts()) == 20
        server.script(say("Hi"))
        await Agent(server.config(), session=one.session("s")).arun("Hello")
        assert len((await two.export_session("s"))["messages"]) == 2


class Relay:
    """Passes bytes on. A stalled connection stays open, and what it is sent is dropped."""

    def __init__(self):
        self.writers, self.stalled, self.stalls_new_connections = [], set(), False

    def stall(self):
        self.stalled.update(self.writers)

    async def serve(self, port, reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        self.writers += [writer, far_writer]
        if self.stalls_new_connections:
            self.stall()
        await asyncio.gather(self._pass_on(reader, far_writer), self._pass_on(far_reader, writer))

    async def _pass_on(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(65536):
                if writer not in self.stalled:
                    writer.write(data)


@pytest.fixture
async def relayed(postgres):
    relay = Relay()
    listener = await asyncio.start_server(
        lambda *streams: relay.serve(postgres.port, *streams), "127.0.0.1"
    )
    port = listener.sockets[0].getsockname()[1]
    url = postgres.new_database().replace(f":{postgres.port}/", f":{port}/")
    store = await asyncio.to_thread(open_store, f"{url}?connect_timeout=2", timeout=1)
    await asyncio.gather(*(store.list_sessions() for _ in range(8)))  # Fills the pool.
    yield store, relay
    await asyncio.to_thread(store.close)
    listener.close()
    for writer in relay.writers:
        writer.close()
    await asyncio.sleep(0.05)


async def test_a_stalled_run_fails_and_the_next_gets_a_new_connection(relayed, server):
    store, relay = relayed
    relay.stall()
    with pytest.raises(StoreError, match="sent nothing for 1 s"):
        await Agent(server.config(), session=store.session("a")).arun("Hello")
    server.script(say("Hi"))
    assert await Agent(server.config(), session=store.session("b")).arun("Hello") == "Hi"


async def test_an_aborted_run_ends_though_its_save_has_stalled(relayed, server):
    store, relay = relayed

    async def stall() -> str:
        relay.stall()
        asyncio.get_running_loop().call_later(0.2, agent.abort)
        return "stalled"

    server.script(calls(("stall", {})))
    agent = Agent(server.config(), [stall], session=store.session("a"))
    with pytest.raises((RunAborted, StoreError)):
        await asyncio.wait_for(agent.arun("Hello"), 20)
    assert len(server.requests) == 1


async def test_calls_queued_during_an_outage_do_not_each_wait_in_turn(relayed):
    store, relay = relayed
    relay.stall()
    relay.stalls_new_connections = True
    waiting = [store.list_sessions() for _ in range(200)]
    errors = await asyncio.gather(*waiting, return_exceptions=True)
    assert errors and all(isinstance(error, StoreError) for error in errors)
    assert sum("does not answer" in str(error) for error in errors) >= 180


@pytest.mark.parametrize("option", ["pgbouncer=true", "schema=public", "supa=base-pooler.x"])
def test_an_option_of_another_library_is_named(option):
    with pytest.raises(ConfigurationError, match=f"option '{option.split('=')[0]}'") as refused:
        open_store(f"postgresql://me:hunter2@127.0.0.1:1/db?sslmode=require&{option}")
    assert "hunter2" not in str(refused.value)


def test_a_password_is_never_named_as_an_option():
    with pytest.raises(ConfigurationError) as refused:
        open_store("postgresql://me:a/b?hunter2=x@127.0.0.1:1/db")
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize(
    ("options", "expected"),
    [("", [30, 60_000]), ("?keepalives_idle=7&tcp_user_timeout=9000", [7, 9000])],
)
async def test_a_vanished_host_is_noticed_unless_the_url_says_otherwise(
    postgres, options, expected
):
    def tcp_settings(sql):
        with socket.fromfd(sql.connection.fileno(), socket.AF_INET, socket.SOCK_STREAM) as copy:
            names = socket.TCP_KEEPIDLE, socket.TCP_USER_TIMEOUT
            return [copy.getsockopt(socket.IPPROTO_TCP, name) for name in names]

    with open_store(postgres.new_database() + options) as store:
        assert await store._database.run(tcp_settings) == expected


def test_a_sqlite_that_is_too_old_is_refused_on_opening(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(StoreError, match=r"SQLite 3\.35 or later"):
        open_store(f"sqlite:///{tmp_path}/a.db")
    assert not list(tmp_path.iterdir())


async def test_sqlite_syncs_through_to_the_disk(tmp_path):
    with open_store(f"sqlite:///{tmp_path}/a.db") as store:
        assert await store._database.run(lambda sql: sql.rows("PRAGMA fullfsync")) == [(1,)]
