"""Collections, documents and passages as rows.

`seq` is a row's number. Each collection has its own range of seqs, in which a document's passages
are consecutive, so an index finds a collection's rows without a join. No seq is used twice.
"""

import contextlib
import hashlib
import json
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from cyclops.core import ConfigurationError
from cyclops.memory._database.driver import Sql
from cyclops.memory._documents.types import DocumentInfo
from cyclops.memory._search.text_index import PASSAGE_WORDS, text_index
from cyclops.memory._search.vector_table import RANGE_SIZE, put_vectors, within
from cyclops.memory._search.words import indexed_words

if TYPE_CHECKING:
    from cyclops.memory._search.vector_table import Matrix

_BATCH = 200


class Collection(NamedTuple):
    number: int
    revision: int  # A new random number after each change.
    next_passage: int
    languages: list[str]
    embedder: str  # The name of its model, if that is known.
    dimensions: int | None
    lacks_embeddings: bool

    @property
    def seqs(self) -> range:
        return range(self.number * RANGE_SIZE, (self.number + 1) * RANGE_SIZE)


class Embeddings(NamedTuple):
    embedder: str
    vectors: "Matrix"


class StoredVersion(NamedTuple):
    digest: str
    metadata: str


@dataclass
class NewDocument:
    id: str
    title: str
    pages: int | None
    version: StoredVersion
    passages: list[tuple[int | None, list[str], str]]  # Each one's page, headings and text.
    embeddings: Embeddings | None = None


def get_collection(sql: Sql, name: str) -> Collection | None:
    found = sql.rows(
        """SELECT seq, revision, next_passage, languages, embedder, dimensions, EXISTS (
            SELECT 1 FROM cyclops_documents WHERE collection = c.seq AND embedded < passages)
        FROM cyclops_collections c WHERE name = ?""",
        name,
    )
    for number, revision, next_passage, languages, *rest in found:
        return Collection(number, revision, next_passage, languages.split(), *rest)
    return None


@contextlib.contextmanager
def changing(sql: Sql, name: str) -> Iterator[Collection]:
    """Open a transaction that locks the collection, and create the collection if it is new."""
    lock = "UPDATE cyclops_collections SET revision = ? WHERE name = ? RETURNING seq"
    with sql.transaction():
        while not sql.rows(lock, secrets.randbits(62), name):
            sql("INSERT INTO cyclops_collections (name) VALUES (?) ON CONFLICT DO NOTHING", name)
        collection = get_collection(sql, name)
        assert collection is not None
        yield collection


def stored_versions(sql: Sql, name: str, ids: Sequence[str]) -> dict[str, StoredVersion]:
    query = (
        "SELECT id, digest, metadata FROM cyclops_documents WHERE collection = "
        "(SELECT seq FROM cyclops_collections WHERE name = ?) "
        f"AND id IN ({', '.join('?' * len(ids))})"
    )
    return {id: StoredVersion(*rest) for id, *rest in sql.rows(query, name, *ids)} if ids else {}


def count_passages(sql: Sql, collection: Collection) -> int:
    query = "SELECT SUM(passages) FROM cyclops_documents WHERE collection = ?"
    return int(sql.rows(query, collection.number)[0][0] or 0)


def list_documents(sql: Sql, name: str, limit: int | None, offset: int) -> list[DocumentInfo]:
    found = sql.rows(
        "SELECT id, title, pages, passages, metadata FROM cyclops_documents WHERE collection = "
        "(SELECT seq FROM cyclops_collections WHERE name = ?) ORDER BY id LIMIT ? OFFSET ?",
        *(name, limit or RANGE_SIZE, offset),
    )
    return [
        DocumentInfo(id=id, title=title, pages=pages, passages=count, metadata=json.loads(metadata))
        for id, title, pages, count, metadata in found
    ]


def put_document(sql: Sql, name: str, document: NewDocument) -> None:
    """Write a document, replacing any earlier version in the same transaction."""

    def words_in(languages: list[str]) -> list[tuple[str, str]]:
        return [
            _words(document.id, document.title, headings, text, languages)
            for _, headings, text in document.passages
        ]

    # Stemming takes longer than writing, so it is done before the lock is taken.
    before = get_collection(sql, name)
    languages = before.languages if before else []
    words = words_in(languages)
    with changing(sql, name) as collection:
        if collection.languages != languages:
            words = words_in(collection.languages)
        _delete_document(sql, collection, document.id)
        first, count = collection.seqs.start + collection.next_passage, len(document.passages)
        sql(
            "UPDATE cyclops_collections SET next_passage = next_passage + ? WHERE seq = ?",
            *(count, collection.number),
        )
        sql(
            "INSERT INTO cyclops_documents VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0)",
            *(first, collection.number, document.id, document.title, document.pages),
            *(*document.version, count),
        )
        _put_labels(sql, first, document.version.metadata)
        passages = [
            (seq, first, page, json.dumps(headings, ensure_ascii=False), text)
            for seq, (page, headings, text) in enumerate(document.passages, first)
        ]
        _write_all(sql, "INSERT INTO cyclops_passages VALUES (?, ?, ?, ?, ?)", passages)
        indexed = [(seq, *pair) for seq, pair in enumerate(words, first)]
        _write_all(sql, text_index(sql, PASSAGE_WORDS).upsert, indexed)
        if document.embeddings:
            put_embeddings(sql, collection, first, 0, document.embeddings)


def put_metadata(sql: Sql, name: str, id: str, version: StoredVersion) -> bool:
    """Update the metadata. Returns False if the document was replaced or deleted meanwhile."""
    with changing(sql, name) as collection:
        found = sql.rows(
            "UPDATE cyclops_documents SET metadata = ? WHERE collection = ? AND id = ? "
            "AND digest = ? RETURNING seq",
            *(version.metadata, collection.number, id, version.digest),
        )
        for (seq,) in found:
            sql("DELETE FROM cyclops_document_labels WHERE document = ?", seq)
            _put_labels(sql, seq, version.metadata)
        return bool(found)


def unembedded_passages(sql: Sql, name: str, limit: int) -> list[Any]:
    """The next passages of one document that lack embeddings: document, seq, headings, text."""
    found = sql.rows(
        "SELECT seq, embedded, passages FROM cyclops_documents WHERE embedded < passages "
        "AND collection = (SELECT seq FROM cyclops_collections WHERE name = ?) LIMIT 1",
        name,
    )
    for first, embedded, count in found:
        seqs = range(first + embedded, first + min(embedded + limit, count))
        query = "SELECT document, seq, headings, text FROM cyclops_passages"
        return sql.rows(f"{query} WHERE {within(seqs)} ORDER BY seq")
    return []


def put_embeddings(
    sql: Sql, collection: Collection, document: int, offset: int, embeddings: Embeddings
) -> None:
    """Nothing is written if the document is gone, or another process has embedded these."""
    count, dimensions = embeddings.vectors.shape
    require_same_embedder(collection, embeddings.embedder, dimensions)
    if sql.rows(
        "UPDATE cyclops_documents SET embedded = ? WHERE seq = ? AND embedded = ? RETURNING seq",
        *(offset + count, document, offset),
    ):
        put_vectors(sql, range(document + offset, document + offset + count), embeddings.vectors)
        sql(
            "UPDATE cyclops_collections SET embedder = ?, dimensions = ? WHERE seq = ?",
            *(collection.embedder or embeddings.embedder, dimensions, collection.number),
        )


def require_same_embedder(collection: Collection, embedder: str, dimensions: int) -> None:
    is_other_model = embedder and collection.embedder not in ("", embedder)
    if is_other_model or collection.dimensions not in (None, dimensions):
        raise ConfigurationError(
            f"This collection was embedded by {collection.embedder or 'a function'} "
            f"({collection.dimensions} dimensions), not by {embedder or 'this function'} "
            f"({dimensions}). Use that one, or clear the collection and add its documents again."
        )


def add_language(sql: Sql, name: str, language: str) -> None:
    """Index the collection's passages again, with this language's stems as well."""
    with changing(sql, name) as collection:
        if language in collection.languages:
            return
        languages, seqs = [*collection.languages, language], collection.seqs
        update = "UPDATE cyclops_collections SET languages = ? WHERE seq = ?"
        sql(update, " ".join(languages), collection.number)
        while page := sql.rows(
            "SELECT p.seq, id, title, headings, text FROM cyclops_passages p "
            f"JOIN cyclops_documents d ON d.seq = p.document WHERE {within(seqs, 'p.seq')} "
            f"ORDER BY p.seq LIMIT {_BATCH}"
        ):
            indexed = [
                (seq, *_words(id, title, json.loads(headings), text, languages))
                for seq, id, title, headings, text in page
            ]
            _write_all(sql, text_index(sql, PASSAGE_WORDS).upsert, indexed)
            seqs = range(page[-1][0] + 1, seqs.stop)


def delete_by_id(sql: Sql, name: str, id: str) -> bool:
    # Locking the collection would create it, and make searches read its embeddings again.
    if not stored_versions(sql, name, [id]):
        return False
    with changing(sql, name) as collection:
        return _delete_document(sql, collection, id)


def _delete_document(sql: Sql, collection: Collection, id: str) -> bool:
    query = "SELECT seq, passages FROM cyclops_documents WHERE collection = ? AND id = ?"
    found = sql.rows(query, collection.number, id)
    for first, count in found:
        _delete_range(sql, range(first, first + count))
    return bool(found)


def delete_collection(sql: Sql, name: str) -> Collection:
    with changing(sql, name) as collection:
        _delete_range(sql, collection.seqs)
        sql("DELETE FROM cyclops_collections WHERE seq = ?", collection.number)
        sql(text_index(sql, PASSAGE_WORDS).purge)
        return collection


def label_of(key: str, value: Any) -> str:
    """The label under which `where` finds documents whose metadata has this key and value."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return hashlib.sha256(json.dumps([key, value]).encode()).hexdigest()[:32]


def _put_labels(sql: Sql, document: int, metadata: str) -> None:
    fields: Mapping[str, Any] = json.loads(metadata)
    labels = {
        label_of(key, item)
        for key, value in fields.items()
        for item in (value if isinstance(value, list) else [value])
    }
    insert = "INSERT INTO cyclops_document_labels VALUES (?, ?)"
    _write_all(sql, insert, [(document, label) for label in labels])


def _words(
    id: str, title: str, headings: list[str], text: str, languages: list[str]
) -> tuple[str, str]:
    """A passage's own words, and those of its file name, title and headings, which count less."""
    file_name = id.rpartition("/")[2].rsplit(".", 1)[0]
    own = "\n".join([*headings[-1:], text])
    place = "\n".join(dict.fromkeys([file_name, title, *headings]))
    return indexed_words(own, languages), indexed_words(place, languages)


def _delete_range(sql: Sql, seqs: range) -> None:
    for table, column in (
        ("cyclops_documents", "seq"),
        ("cyclops_document_labels", "document"),
        ("cyclops_passages", "seq"),
        ("cyclops_vectors", "seq"),
        (PASSAGE_WORDS, text_index(sql, PASSAGE_WORDS).key),
    ):
        sql(f"DELETE FROM {table} WHERE {within(seqs, column)}")


def _write_all(sql: Sql, statement: str, rows: Sequence[Sequence[Any]]) -> None:
    """Write in batches, because each statement must end within the store's timeout."""
    for start in range(0, len(rows), _BATCH):
        sql.for_each(statement, rows[start : start + _BATCH])
