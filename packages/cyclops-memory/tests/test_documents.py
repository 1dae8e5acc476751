"""Adding, replacing and searching documents, on both databases."""

import asyncio
import signal
import subprocess

import pytest

from cyclops.core import ConfigurationError
from cyclops.memory import DocumentError, Fact, open_store
from cyclops.toolkit import FileContent
from support.programs import start_python

# Stops when the new version's passages are written, and their words are not yet.
REPLACE_SLOWLY = """
import asyncio, sys
from cyclops import FileContent
from cyclops.memory import open_store
from cyclops.memory._documents import rows

write_all = rows._write_all

def stopping(sql, statement, values):
    write_all(sql, statement, values)
    if "cyclops_passages" in statement:
        print("halfway", flush=True)
        input()

rows._write_all = stopping
new = FileContent(b"The new rule is coffee.", "text/plain", "rules.md")
asyncio.run(open_store(sys.argv[1]).documents().add(new))
"""


def note(name, text):
    return FileContent(text.encode(), "text/markdown", name)


async def ids(documents, query, **options):
    return [passage.document_id for passage in await documents.search(query, **options)]


async def test_a_document_is_replaced_and_is_not_embedded_again_if_unchanged(store, embed):
    embedded = []
    documents = store.documents(embed=lambda text: embedded.append(text) or embed(text))
    first = note("a.md", "# Drinks\n\nWe have tea.\n\n## Outside\n\nIt may rain.")
    assert (await documents.add(first)).added == ["a.md"]
    assert (await documents.add(first)).unchanged == ["a.md"]
    assert (await documents.add(first, metadata={"year": 2025})).added == ["a.md"]
    assert len(embedded) == 2
    (found,) = await documents.search("rain")
    assert (found.title, found.heading, found.text) == ("Drinks", "Outside", "It may rain.")
    assert (found.page, found.score, found.metadata) == (None, 1, {"year": 2025})

    await documents.add(note("a.md", "Take the bike."))
    assert [await ids(documents, word) for word in ("rain", "bike")] == [[], ["a.md"]]
    assert [(info.id, info.passages) for info in await documents.list()] == [("a.md", 1)]
    assert [await documents.delete("a.md"), await documents.delete("a.md")] == [True, False]
    assert await ids(documents, "bike") == []


async def test_collections_share_nothing(store, embed):
    ours, theirs = store.documents("us", embed=embed), store.documents("them", embed=embed)
    await ours.add(note("a.md", "Our tea and bike."))
    await theirs.add(note("a.md", "".join(f"# {n}\n\nTheir tea.\n\n" for n in range(60))))
    assert [found.text for found in await ours.search("tea", limit=1)] == ["Our tea and bike."]
    await theirs.clear()
    assert len(await ours.list()) == 1 and await theirs.list() == []
    await store.documents("new", embed=embed).add(note("b.md", "New tea."))
    assert await theirs.search("tea") == []


@pytest.mark.parametrize("by_meaning", [False, True])
async def test_where_applies_before_the_limit(store, embed, by_meaning):
    documents = store.documents(embed=embed if by_meaning else None)
    await documents.add(note("many", "# a\ntea\n" * 60), metadata={"team": "it", "year": 2024})
    await documents.add(note("one", "tea or a bike"), metadata={"team": ["hr", "x"], "year": 2025})
    assert await ids(documents, "tea", limit=1) == ["many"]
    for where in {"team": "hr"}, {"year": [2025.0, 1999]}, {"team": ["it", "x"], "year": 2025}:
        assert await ids(documents, "tea", limit=1, where=where) == ["one"]
    for where in {"team": "hr", "year": 2024}, {"year": "2025"}, {"team": []}, {"' OR 1": 1}:
        assert await ids(documents, "tea", where=where) == []


async def test_a_reranker_chooses_among_more_passages_than_the_limit(store):
    documents = store.documents()
    await documents.add(note("a.md", "# a\ntea\n# b\ntea for two\n# c\ntea for all of us"))

    def longest_first(query, passages):
        return sorted(passages, key=lambda passage: -len(passage.text))

    (found,) = await documents.search("tea", limit=1, rerank=longest_first)
    assert found.heading == "c"
    with pytest.raises(ConfigurationError, match="must return the passages"):
        await documents.search("tea", rerank=lambda query, passages: [0.5])


async def test_each_language_is_stemmed_in_documents_and_in_the_graph(store):
    cases = [
        ("de", "Die Häuser sind alt.", "Haus"),
        ("ru", "Сборка пакетов в чистой среде.", "пакеты"),
        ("tr-TR", "Kitapları okudum.", "kitap"),
    ]
    documents = store.documents()
    for language, text, query in cases:
        await documents.add(note(language, text))
        await store.graph().put_fact(Fact(content=text))
        assert await ids(documents, query) == []
        assert (await store.graph().retrieve(query=query)).facts == []
        assert await ids(store.documents(language=language), query) == [language]
        assert (await store.graph(language=language).retrieve(query=query)).facts[0].content == text
    await documents.add(note("other", "Two puppies. 休暇は年に二十日です。"))
    for query, id in ("Haus", "de"), ("puppy", "other"), ("休暇は何日", "other"):
        assert await ids(documents, query) == [id]


async def test_an_embedder_that_comes_later_fills_in_and_another_is_refused(store, embed):
    await store.documents().add(note("a.md", "Teapots hold steam."))
    assert await ids(store.documents(), "tea") == []
    assert await ids(store.documents(embed=embed), "tea") == ["a.md"]
    other = store.documents(embed=lambda text: [1.0, 0.0])
    for attempt in other.search("tea"), other.add(note("a.md", "Changed.")):
        with pytest.raises(ConfigurationError, match="clear the collection"):
            await attempt
    assert await ids(store.documents(), "steam") == ["a.md"]


async def test_a_failed_file_keeps_its_earlier_version_and_the_rest_is_added(store, tmp_path):
    folder, documents, progress = tmp_path / "wiki", store.documents(), []
    (folder / "sub").mkdir(parents=True)
    (folder / "a.txt").write_text("The old rule is tea.")
    await documents.add(folder)
    (tmp_path / "secret.txt").write_text("tea")
    (folder / "link.txt").symlink_to(tmp_path / "secret.txt")
    (folder / "a.txt").write_bytes(b"\x89PNG\0")
    for name in "sub/B.MD", ".hidden.md", "~$open.docx", "photo.jpg":
        (folder / name).write_text("Rain.")
    with pytest.raises(DocumentError, match=r"wiki/a\.txt: .*\nThe other files were") as caught:
        await documents.add(folder, on_progress=lambda *counts: progress.append(counts))
    result = caught.value.result
    assert (result.added, list(result.failed)) == (["wiki/sub/B.MD"], ["wiki/a.txt"])
    assert result.skipped == ["wiki/link.txt", "wiki/photo.jpg"]
    assert progress == [(0, 2), (1, 2), (2, 2)]
    assert [found.text for found in await documents.search("tea")] == ["The old rule is tea."]


async def test_a_blank_file_in_a_folder_is_no_error_and_its_old_text_goes(store, tmp_path):
    folder, documents = tmp_path / "wiki", store.documents()
    folder.mkdir()
    (folder / "a.md").write_text("The password is tea.")
    (folder / "b.txt").touch()
    assert (await documents.add(folder)).skipped == ["wiki/b.txt"]
    (folder / "a.md").write_text("\n")
    assert (await documents.add(folder)).deleted == ["wiki/a.md"]
    assert await ids(documents, "password") == []


async def test_delete_missing_takes_only_the_folders_files_that_are_gone(store, tmp_path):
    folder, documents = tmp_path / "wiki", store.documents()
    folder.mkdir()
    for name in "old.md", "damaged.md":
        (folder / name).write_text("Tea.")
    await documents.add(folder)
    await documents.add(note("wiki2/a.md", "Tea."))
    (folder / "old.md").rename(folder / "new.md")
    assert (await documents.add(folder)).deleted == []
    (folder / "damaged.md").write_bytes(b"\x89PNG\0")
    with pytest.raises(DocumentError) as caught:
        await documents.add(folder, delete_missing=True)
    assert caught.value.result.deleted == ["wiki/old.md"]
    assert sorted(await ids(documents, "tea")) == ["wiki/damaged.md", "wiki/new.md", "wiki2/a.md"]


async def test_a_kill_in_the_middle_leaves_the_earlier_version_whole(store, store_url):
    documents = store.documents()
    await documents.add(note("rules.md", "The old rule is tea."))
    with start_python(REPLACE_SLOWLY, store_url, stdin=subprocess.PIPE) as process:
        assert process.stdout.readline() == "halfway\n"
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert [found.text for found in await documents.search("rule")] == ["The old rule is tea."]


async def test_writers_of_one_document_leave_one_whole_version(store_url):
    with open_store(store_url) as first, open_store(store_url) as second:
        versions = [note("a.md", f"# x\ntea {n}\n# y\ntea {n}") for n in range(6)]
        stores = [first, second] * 3
        await asyncio.gather(*map(lambda s, file: s.documents().add(file), stores, versions))
        one, other = await first.documents().search("tea")
    assert one.text == other.text


async def test_mistakes_are_named():
    with open_store("sqlite:///:memory:") as store:
        documents = store.documents()
        for attempt, advice in [
            (documents.add("Staff get 25 days."), "put it in a FileContent"),
            (documents.add(FileContent(b"a", "text/plain")), "needs an id="),
            (documents.add(note("a", "a"), metadata={"a": {1}}), "JSON values"),
            (documents.search("a", limit=0), "from 1 to 100"),
            (documents.search("a" * 10_001), "10,000 characters"),
            (documents.search("a", where={"year": {"$gt": 1}}), "where= takes"),
        ]:
            with pytest.raises((ConfigurationError, DocumentError), match=advice):
                await attempt
        with pytest.raises(ConfigurationError, match="two letters"):
            store.documents(language="German")
