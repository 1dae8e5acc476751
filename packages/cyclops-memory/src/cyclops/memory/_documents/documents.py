"""A collection of documents."""

import builtins
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from cyclops.core import ConfigurationError
from cyclops.memory._database.database import Database, require_name
from cyclops.memory._database.driver import Sql
from cyclops.memory._documents import rows
from cyclops.memory._documents.adding import (
    DocumentAdder,
    OnProgress,
    embed_missing,
    metadata_as_json,
)
from cyclops.memory._documents.files import find_files, folder_id, require_readers
from cyclops.memory._documents.search import PassageSearch, Query, label_groups
from cyclops.memory._documents.types import AddResult, DocumentError, DocumentInfo, Passage
from cyclops.memory._search.embedders import Embed, embed_all, model_of, require_embedder
from cyclops.memory._search.languages import checked_language
from cyclops.memory._search.words import require_query
from cyclops.toolkit import FileContent, maybe_await, run_in_thread

MAX_LIMIT = 100
_RERANKED_FOR_EACH_RESULT = 4
_MAX_NAMED_FAILURES = 10

Rerank = Callable[[str, list[Passage]], Iterable[Passage] | Awaitable[Iterable[Passage]]]


class Documents:
    """A collection of documents, from `Store.documents`. It never sees another's passages."""

    def __init__(
        self,
        database: Database,
        search: PassageSearch,
        name: str,
        language: str | None,
        embed: Embed | None,
    ) -> None:
        require_embedder(embed)
        self._database, self._search, self._embed = database, search, embed
        self._name = require_name(name, "A collection's name")
        self._language = checked_language(language)

    async def add(
        self,
        source: str | os.PathLike[str] | FileContent,
        *,
        id: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        on_progress: OnProgress | None = None,
        delete_missing: bool = False,
    ) -> AddResult:
        """Add a PDF, DOCX, HTML, Markdown or text file, or all of those in a folder.

        A document's id is its file's name, or its path from the folder's parent. `id` replaces the
        name of the file or of the folder. Adding an id again replaces that document and its
        `metadata`, all at once. `on_progress(done, total)` counts files. With `delete_missing`,
        the documents under a folder's id are deleted if their files are no longer in it.

        Raises `DocumentError` if a file cannot be read, after adding the others.
        """
        require_readers()
        if id is not None:
            require_name(id, "A document's id")
        result = AddResult()
        adder = DocumentAdder(
            self._database, self._name, self._embed, metadata_as_json(metadata), result
        )
        files = await run_in_thread(lambda: find_files(source, id, result))
        folder = folder_id(source, id)
        if delete_missing and folder is None:
            raise ConfigurationError("delete_missing=True is for a folder, and this is a file.")
        await self._database.run(self._add_language)
        await adder.add_all(files, on_progress)
        if delete_missing and folder is not None:
            await adder.delete_missing(folder)
        if self._embed:
            await embed_missing(self._database, self._name, self._embed)
            await self._database.run(self._start_index)
        result.added.sort()
        result.unchanged.sort()
        result.skipped.sort()
        result.deleted.sort()
        if failures := sorted(result.failed.values()):
            named, more = failures[:_MAX_NAMED_FAILURES], failures[_MAX_NAMED_FAILURES:]
            if more:
                named.append(f"{len(more)} more files cannot be read.")
            if result.added or result.unchanged:
                named.append("The other files were added.")
            raise DocumentError("\n".join(named), result)
        return result

    async def search(
        self,
        query: str,
        *,
        limit: int = 5,
        where: Mapping[str, Any] | None = None,
        rerank: Rerank | None = None,
    ) -> builtins.list[Passage]:
        """The passages that best match a plain text, the best first.

        `where={"team": "sales", "year": [2024, 2025]}` keeps to documents with that metadata.
        `rerank(query, passages)` gets four times `limit`, and returns them in a better order.
        """
        require_query(query)
        if type(limit) is not int or not 1 <= limit <= MAX_LIMIT:
            raise ConfigurationError(f"limit= takes a whole number from 1 to {MAX_LIMIT}.")
        require_reranker(rerank)
        groups = label_groups(where)
        if not (query.strip() and all(groups)):
            return []
        embedding = (await embed_all(self._embed, [query]))[0] if self._embed else None
        wanted = Query(
            query, embedding, groups, limit * (_RERANKED_FOR_EACH_RESULT if rerank else 1)
        )
        found = await self._database.run(lambda sql: self._find(sql, wanted, may_embed=True))
        if found is None:
            assert self._embed is not None
            await embed_missing(self._database, self._name, self._embed)
            found = await self._database.run(lambda sql: self._find(sql, wanted, may_embed=False))
        if not (rerank and found):
            return found or []
        return (await _reranked(rerank, query, found))[:limit]

    async def list(self, *, limit: int | None = None, offset: int = 0) -> list[DocumentInfo]:
        """The documents in the order of their ids: all, or a page of them."""
        if (limit is not None and limit < 1) or offset < 0:
            raise ConfigurationError("Give a limit above 0 and an offset from 0.")
        return await self._database.run(
            lambda sql: rows.list_documents(sql, self._name, limit, offset)
        )

    async def delete(self, id: str) -> bool:
        """Delete a document, and say whether it was there."""
        require_name(id, "A document's id")
        return await self._database.run(lambda sql: rows.delete_by_id(sql, self._name, id))

    async def clear(self) -> None:
        """Erase the collection, with its languages and its choice of embedder."""

        def work(sql: Sql) -> None:
            collection = rows.delete_collection(sql, self._name)
            self._search.forget(collection)
            if collection.dimensions:
                self._search.pgvector.drop_index(sql, collection.seqs, collection.dimensions)

        await self._database.run(work)

    def _find(self, sql: Sql, query: Query, may_embed: bool) -> builtins.list[Passage] | None:
        """Search, or return `None` if some passages must be embedded first."""
        collection = rows.get_collection(sql, self._name)
        if collection and self._language and self._language not in collection.languages:
            rows.add_language(sql, self._name, self._language)
            collection = rows.get_collection(sql, self._name)
        if collection is None:
            return []
        if self._embed and query.embedding:
            rows.require_same_embedder(collection, model_of(self._embed), len(query.embedding))
            if may_embed and collection.lacks_embeddings:
                return None
        return self._search.search(sql, self._name, collection, query)

    def _add_language(self, sql: Sql) -> None:
        collection = rows.get_collection(sql, self._name)
        if self._language and not (collection and self._language in collection.languages):
            rows.add_language(sql, self._name, self._language)

    def _start_index(self, sql: Sql) -> None:
        collection, pgvector = rows.get_collection(sql, self._name), self._search.pgvector
        if collection and collection.dimensions and pgvector.can_search(sql, collection.dimensions):
            pgvector.has_index(sql, collection.seqs, collection.dimensions)


def require_reranker(rerank: Rerank | None) -> None:
    if rerank is not None and not callable(rerank):
        raise ConfigurationError("rerank= takes a function of the query and a list of passages.")


async def _reranked(rerank: Rerank, query: str, passages: list[Passage]) -> list[Passage]:
    # It is called in a thread, because a sync reranker may run a model.
    answer: object = await maybe_await(await run_in_thread(lambda: rerank(query, passages)))
    ordered: list[Any] = list(answer) if isinstance(answer, Iterable) else [answer]
    if not all(isinstance(passage, Passage) for passage in ordered):
        raise ConfigurationError("rerank must return the passages to keep, the best first.")
    return ordered
