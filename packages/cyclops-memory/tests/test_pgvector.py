"""Embeddings that are searched in PostgreSQL."""

import asyncio
import zlib
from pathlib import Path

import numpy as np
import psycopg
import pytest

from cyclops.memory import Fact, open_store
from cyclops.memory._documents.rows import get_collection
from cyclops.memory._search import pgvector, word_sample
from cyclops.toolkit import FileContent
from support.postgres import Postgres
from support.programs import TOOLS

ROWS = 200
INDEXES = (
    "SELECT COUNT(*) FROM pg_index WHERE indisvalid AND indexrelid::regclass::text ~ 'nearest'"
)
SCANS = "SELECT COALESCE(SUM(idx_scan), 0) FROM pg_stat_user_indexes WHERE indexrelname ~ 'nearest'"


@pytest.fixture(scope="module")
def server_with_pgvector():
    if not [*TOOLS.glob("conda/conda-meta/pgvector-*")]:
        pytest.skip("pgvector is not installed")
    with Postgres(TOOLS.resolve() / "conda/bin/pg_ctl") as started:
        yield started


@pytest.fixture
def url(server_with_pgvector, monkeypatch):
    monkeypatch.setattr(pgvector, "MAX_EXACT_ROWS", 50)  # So that a few rows get an index.
    return server_with_pgvector.new_database()


async def scattered(text):
    """Depends on a text's last word only."""
    return np.random.default_rng(zlib.crc32(text.split()[-1].encode())).normal(size=8).tolist()


async def nearest(query, words):
    vectors = np.array([await scattered(word) for word in words])
    cosines = vectors @ await scattered(query) / np.linalg.norm(vectors, axis=1)
    return [words[row] for row in np.argsort(-cosines)[:5]]


async def until(url, query, holds):
    with psycopg.connect(url, autocommit=True) as connection:
        async with asyncio.timeout(30):
            while not holds(connection.execute(query).fetchone()[0]):
                await asyncio.sleep(0.02)


def file_of(name, words):
    return FileContent("".join(f"# h\n{word}\n" for word in words).encode(), "text/markdown", name)


async def test_a_large_collection_gets_an_index_of_its_own(url):
    words, rare = [f"w{n}x" for n in range(ROWS)], [f"r{n}x" for n in range(6)]
    with open_store(url) as store:
        documents, other = (store.documents(name, embed=scattered) for name in "ab")
        await other.add(file_of("theirs", ["query"]))
        await documents.add(file_of("rare", rare), metadata={"kind": "rare"})
        await documents.add(file_of("many", words), metadata={"kind": "many"})
        await until(url, INDEXES, lambda count: count == 1)
        for where, among in (None, words + rare), ({"kind": "many"}, words):
            found = await documents.search("query", where=where)
            assert [passage.text for passage in found] == await nearest("query", among)
        found = await documents.search("query", where={"kind": "rare"}, limit=1)
        assert found[0].text == (await nearest("query", rare))[0]
        assert (await documents.search("w7x"))[0].text == "w7x"
        await documents.delete("many")
        assert {passage.document_id for passage in await documents.search("query")} == {"rare"}
    await until(url, SCANS, lambda count: count >= 3)
    with open_store(url) as store:
        await store.documents("a").clear()
        await until(url, INDEXES, lambda count: count == 0)


async def test_the_graph_is_searched_by_index_within_its_scope_and_time(url):
    words = [f"w{n}x" for n in range(ROWS)]
    with open_store(url) as store:
        graph, query = store.graph(), await scattered("query")

        async def found(**arguments):
            result = await graph.retrieve(embedding=query, min_similarity=-1, limit=5, **arguments)
            return [fact.id for fact in result.facts]

        tags = [["few"] if n < 8 else ["many"] for n in range(ROWS)]
        await graph.put_facts(map(lambda w, t: Fact(id=w, content=w, tags=t), words, tags))
        await graph.embed_missing(scattered)
        best = await nearest("query", words)
        assert await found() == best
        await until(url, INDEXES, lambda count: count == 1)
        assert await found() == best
        assert await found(scope_tags=["few"]) == await nearest("query", words[:8])
        assert await found(scope_tags=["many"]) == await nearest("query", words[8:])
        await graph.delete_fact(best[0])
        await graph.supersede_fact(best[1], Fact(content="new"))
        assert await found() == await nearest("query", [w for w in words if w not in best[:2]])
    await until(url, SCANS, lambda count: count >= 3)


@pytest.mark.parametrize("version", ["1", "2"])
async def test_embeddings_of_earlier_releases_are_found(url, version):
    dump = Path(__file__).parents[3] / f"tests/stored/{version}/postgresql.sql"
    with psycopg.connect(url) as connection:
        connection.execute(dump.read_text(encoding="utf-8"))
    with open_store(url) as store:
        then = await store.graph().retrieve(embedding=[1, 0], as_of="2021-01-01")
    assert [fact.id for fact in then.facts] == ["old"]
    await until(url, "SELECT COUNT(*) FROM pg_extension WHERE extname = 'vector'", bool)


async def test_a_role_that_may_not_create_the_extension_searches_in_memory(url):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE ROLE app LOGIN; GRANT ALL ON SCHEMA public TO app")
    words = [f"w{n}x" for n in range(60)]
    with open_store(url.replace("cyclops@", "app@")) as store:
        documents = store.documents(embed=scattered)
        await documents.add(file_of("many", words))
        found = await documents.search("query")
    assert [passage.text for passage in found] == await nearest("query", words)


async def test_common_words_count_only_together_unless_more_results_are_needed(url, monkeypatch):
    monkeypatch.setattr(word_sample, "MAX_RANKED_PASSAGES", 20)
    texts = [*["tea"] * 40, *["cups"] * 50, *["tea cups"] * 3, "kettle"]
    with open_store(url) as store:
        documents = store.documents()
        await documents.add(file_of("old", ["kettle"]), metadata={"old": True})
        assert len(await documents.search("kettles")) == 1
        await documents.add(file_of("new", texts))
        for limit in 5, 7:
            found = await documents.search("teas cup kettles", limit=limit)
            best = [*["kettle"] * 2, *["tea cups"] * 3, *["tea"] * (limit - 5)]
            assert sorted(passage.text for passage in found) == sorted(best)
        (found,) = await documents.search("tea cup kettle", limit=1, where={"old": True})
        assert found.document_id == "old"

        def shortlist(sql):
            sample = documents._search._sample_of(sql, get_collection(sql, "default"))
            return sample.shortlist(["teas", "cup", "kettles"])

        assert (await documents._database.run(shortlist)).groups == [("kettles",), ("teas", "cup")]
