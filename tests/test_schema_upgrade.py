"""From the schema of the first release, which stored/1 holds, to today's."""

import contextlib
import json
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

from cyclops.memory import open_store, remember_tool

# Stops at the 600th fact, until it is killed or gets a line.
OPEN_SLOWLY = """
import itertools, sys
from cyclops.memory import _schema, open_store

index_fact, count = _schema.index_fact, itertools.count()

def stopping(*arguments):
    if next(count) == 600:
        print("halfway", flush=True)
        input()
    index_fact(*arguments)

_schema.index_fact = stopping
print("opening", flush=True)
open_store(sys.argv[1]).close()
"""


def connect(url):
    if url.startswith("sqlite"):
        return contextlib.closing(sqlite3.connect(url[10:], isolation_level=None))
    return psycopg.connect(url, autocommit=True)


@pytest.fixture
def old_url(store_url):
    kind = store_url.partition(":")[0]
    dump = (Path(__file__).parent / f"stored/1/{kind}.sql").read_text(encoding="utf-8")
    with connect(store_url) as connection:
        getattr(connection, "executescript", connection.execute)(dump)
    with connect(store_url) as connection:
        records = [json.dumps({"id": f"f{n}", "content": f"北京 INV-{n}"}) for n in range(1200)]
        rows = [f"('Fact', 'f{n}', 1, 0, {2**62}, '{each}')" for n, each in enumerate(records)]
        connection.execute(
            "INSERT INTO cyclops_records (kind, id, revision, valid_from, valid_until, record) "
            f"VALUES {', '.join(rows)}"
        )
    return store_url


@contextlib.contextmanager
def opening(url):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", OPEN_SLOWLY, url], **pipes) as process:
        try:
            assert process.stdout.readline() == "opening\n"
            yield process
        finally:
            process.kill()


async def assert_indexed(url):
    with open_store(url) as store:
        graph = store.graph()
        for query, id in ("INV-0", "f0"), ("INV-1199", "f1199"), ("shipping", "new"):
            assert (await graph.retrieve(query=query)).facts[0].id == id
        assert len((await graph.retrieve(query="北京", limit=100)).facts) == 100
        remember = remember_tool(store=graph, scope_tags=["shop"])
        assert (await remember.execute(content="It has shipped."))["id"] == "new"


async def test_a_kill_in_the_middle_leaves_the_old_schema_whole(old_url):
    with opening(old_url) as process:
        assert process.stdout.readline() == "halfway\n"
    assert process.returncode == -signal.SIGKILL
    with connect(old_url) as connection:
        assert connection.execute("SELECT version FROM cyclops_schema").fetchall() == [(1,)]
        with pytest.raises(Exception, match="cyclops_words"):
            connection.execute("SELECT 1 FROM cyclops_words")
    await assert_indexed(old_url)


async def test_of_two_processes_one_migrates_and_the_other_waits(old_url):
    with opening(old_url) as first:
        assert first.stdout.readline() == "halfway\n"
        with opening(old_url) as second:
            with pytest.raises(subprocess.TimeoutExpired):
                second.wait(0.5)
            first.communicate("\n")
            assert (second.communicate()[0], first.returncode, second.returncode) == ("", 0, 0)
    await assert_indexed(old_url)
