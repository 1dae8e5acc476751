"""The temporal knowledge graph."""

import copy
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from cyclops.core import ConfigurationError
from cyclops.memory._database.database import Database, require_name
from cyclops.memory._database.driver import Sql
from cyclops.memory._database.sqlite import SqliteDriver
from cyclops.memory._graph.erasure import erase_graph, erase_record, erase_scope
from cyclops.memory._graph.retrieval import Query, in_scope, retrieve
from cyclops.memory._graph.vector_search import VectorSearch
from cyclops.memory._records import rows
from cyclops.memory._records.rows import NO_SCOPE, Filter, R, labels
from cyclops.memory._records.types import Entity, Fact, MemoryResult, Relationship, as_id, now
from cyclops.memory._schema import open_database
from cyclops.memory._search.embedders import EMBED_BATCH, Embed, embed_all, require_embedder
from cyclops.memory._search.languages import checked_language
from cyclops.memory._search.pgvector import Pgvector
from cyclops.memory._search.words import require_query
from cyclops.toolkit import ToolDefinitionError

if TYPE_CHECKING:
    from cyclops.memory._graph.vectors import Vectors

T = TypeVar("T")

# This is a distinct object, so that the default can be told from a caller's own 0.5.
_UNSET_SIMILARITY = float("0.5")


class InMemoryMemoryIndex:
    """A graph's embeddings in this process's memory. It catches up before each search.

    Every graph has one of its own, so passing one is never necessary. With pgvector it is unused.
    """

    def __init__(self) -> None:
        self._store: Database | None = None

    async def rebuild(self, store: "MemoryStore") -> None:
        """Load the embeddings now, so that the first search does not have to."""
        vars(self).pop("_vectors", None)
        self._store = None
        await store._database.run(self._search_for(store).prepare)

    def _search_for(self, store: "MemoryStore") -> VectorSearch:
        return VectorSearch(store._pgvector, lambda: self._vectors_for(store))

    def _vectors_for(self, store: "MemoryStore") -> "Vectors":
        if self._store not in (None, store._database):
            raise ConfigurationError("This index follows another store. Make one for each.")
        self._store = store._database
        return self._vectors

    @cached_property
    def _vectors(self) -> "Vectors":
        # This imports numpy, which a program that only saves sessions should not wait for.
        from cyclops.memory._graph.vectors import Vectors

        return Vectors()


class MemoryStore:
    """Entities, relationships and facts, from `Store.graph()`. A `put` replaces by id."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._index = InMemoryMemoryIndex()
        self._pgvector = Pgvector(database.driver)
        self._language: str | None = None

    async def put_fact(self, fact: Fact) -> Fact:
        """Write a fact. To change what is true and keep what was, use `supersede_fact`."""
        return (await self._put(Fact, [fact]))[0]

    async def put_facts(self, facts: Iterable[Fact]) -> list[Fact]:
        """Write many facts, all or none."""
        return await self._put(Fact, facts)

    async def put_entity(self, entity: Entity) -> Entity:
        """Write an entity."""
        return (await self._put(Entity, [entity]))[0]

    async def put_relationship(self, relationship: Relationship) -> Relationship:
        """Write a relationship."""
        return (await self._put(Relationship, [relationship]))[0]

    async def supersede_fact(self, old_id: str, new: Fact) -> Fact:
        """Write `new`, and close the old fact at the moment when `new` becomes valid."""
        old_id, new = as_id(old_id), _validated_copy(Fact, new)

        def change(sql: Sql, revision: int) -> None:
            rows.put(sql, revision, [superseded(old_id, rows.get(sql, Fact, [old_id]), new), new])

        await self._write(change)
        return new

    async def get_fact(self, id: str) -> Fact | None:
        """The fact with this id, valid or not."""
        return await self._get(Fact, id)

    async def get_entity(self, id: str) -> Entity | None:
        """The entity with this id, valid or not."""
        return await self._get(Entity, id)

    async def get_relationship(self, id: str) -> Relationship | None:
        """The relationship with this id, valid or not."""
        return await self._get(Relationship, id)

    async def find_facts(
        self, *, tags: Sequence[str] = (), limit: int = 100, offset: int = 0
    ) -> list[Fact]:
        """A page of all facts, closed ones too, in the order written. `tags` match on any."""
        return await self._page(Fact, "tag", tags, limit, offset)

    async def find_entities(
        self, *, tags: Sequence[str] = (), limit: int = 100, offset: int = 0
    ) -> list[Entity]:
        """A page of all entities, in the order written."""
        return await self._page(Entity, "tag", tags, limit, offset)

    async def find_relationships(
        self, *, entity_ids: Sequence[str] = (), limit: int = 100, offset: int = 0
    ) -> list[Relationship]:
        """A page of all relationships, or of those that touch these entities."""
        return await self._page(Relationship, "entity", entity_ids, limit, offset)

    async def delete_fact(self, id: str) -> bool:
        """Erase a fact from the past too, and from others' `context`. Says whether it was there."""
        return await self._delete(Fact, id)

    async def delete_entity(self, id: str) -> bool:
        """Erase an entity and its relationships. Facts about it stay."""
        return await self._delete(Entity, id)

    async def delete_relationship(self, id: str) -> bool:
        """Erase a relationship."""
        return await self._delete(Relationship, id)

    async def delete_scope(self, tag: str) -> int:
        """Erase all that a scope holds, from the past too. Returns how many facts that was."""
        tag = as_id(tag)
        return await self._write(lambda sql, revision: erase_scope(sql, revision, tag))

    async def clear(self) -> None:
        """Erase the whole graph."""
        await self._write(erase_graph)

    async def retrieve(
        self,
        *,
        query: str | None = None,
        embed: Embed | None = None,
        entity_ids: Sequence[str] = (),
        embedding: Sequence[float] | None = None,
        tags: Sequence[str] = (),
        scope_tags: Sequence[str] | None = None,
        as_of: datetime | str | None = None,
        limit: int = 20,
        max_hops: int = 2,
        min_similarity: float = _UNSET_SIMILARITY,
        index: InMemoryMemoryIndex | None = None,
    ) -> MemoryResult:
        """What was true at `as_of`, by default now: by words, entities, similarity or last added.

        `query` is plain text. With `embed` or an `embedding`, similarity is fused with its words.
        `tags` narrow the facts. `scope_tags` bind entities and relationships too.
        """
        if min_similarity is _UNSET_SIMILARITY and query is not None:
            min_similarity = 0.2
        wanted = Query.model_validate(
            {
                "entity_ids": entity_ids,
                "tags": tags,
                "scope_tags": None if scope_tags is NO_SCOPE else scope_tags,
                "as_of": now() if as_of is None else as_of,
                "limit": limit,
                "max_hops": max_hops,
                "min_similarity": min_similarity,
            }
        )
        if scope_tags is NO_SCOPE:
            wanted.scope_tags = NO_SCOPE
        if isinstance(embedding, str):
            raise ConfigurationError("embedding= takes a vector, such as `await embed(text)`.")
        if query is not None:
            require_query(query)
        require_embedder(embed)
        if embed and embedding is None and query and query.strip():
            await self.embed_missing(embed, scope_tags=wanted.scope_tags)
            (embedding,) = await embed_all(embed, [query])
        vectors = (index or self._index)._search_for(self)
        return await self._run(lambda sql: retrieve(sql, wanted, query, embedding, vectors))

    async def embed_missing(self, embed: Embed, *, scope_tags: Sequence[str] | None = None) -> int:
        """Give each fact that has no embedding one, and return how many that was."""
        if isinstance(scope_tags, str) or not (scope_tags is None or scope_tags):
            raise ConfigurationError("scope_tags is a list of tags, or None for the whole graph.")
        matching = in_scope(list(scope_tags or ())).and_any_of([rows.UNEMBEDDED])
        count = 0
        while facts := await self._database.run(
            lambda sql: rows.find(sql, Fact, matching, EMBED_BATCH)
        ):
            texts = [fact.content for fact in facts]
            vectors = dict(zip(texts, await embed_all(embed, texts), strict=True))
            count += await self._add_embeddings([fact.id for fact in facts], vectors)
        return count

    async def _add_embeddings(self, ids: list[str], by_content: dict[str, list[float]]) -> int:
        def change(sql: Sql, revision: int) -> int:
            # Read again: a fact may have been closed or rewritten while it was embedded.
            facts = [fact for fact in rows.get(sql, Fact, ids) if fact.content in by_content]
            for fact in facts:
                fact.embedding = fact.embedding or by_content[fact.content]
            rows.put(sql, revision, facts)
            return len(facts)

        return await self._write(change)

    async def _put(self, kind: type[R], records: Iterable[R]) -> list[R]:
        given = list(records)

        def work(sql: Sql) -> list[R]:
            checked = [_validated_copy(kind, record) for record in given]
            with rows.write_transaction(sql) as revision:
                rows.put(sql, revision, checked)
            return checked

        return await self._run(work)

    async def _get(self, kind: type[R], id: str) -> R | None:
        id = as_id(id)
        return next(iter(await self._database.run(lambda sql: rows.get(sql, kind, [id]))), None)

    async def _page(
        self, kind: type[R], role: str, names: Sequence[str], limit: int, offset: int
    ) -> list[R]:
        if isinstance(names, str) or limit < 1 or offset < 0:
            raise ConfigurationError("Give a list of names, a limit above 0 and an offset from 0.")
        matching = Filter().and_any_of(labels(kind, role, map(as_id, names)))
        return await self._database.run(
            lambda sql: rows.find(sql, kind, matching, limit, offset, newest_first=False)
        )

    async def _delete(self, kind: type[Fact | Entity | Relationship], id: str) -> bool:
        id = as_id(id)
        return await self._write(lambda sql, revision: erase_record(sql, revision, kind, id))

    async def _write(self, change: Callable[[Sql, int], T]) -> T:
        """Run `change(sql, revision)` in one transaction."""

        def work(sql: Sql) -> T:
            with rows.write_transaction(sql) as revision:
                return change(sql, revision)

        return await self._run(work)

    async def _run(self, work: Callable[[Sql], T]) -> T:
        """Run work that indexes or searches words, after adding the language if it is new."""

        def in_language(sql: Sql) -> T:
            if self._language:
                rows.add_language(sql, self._language)
            return work(sql)

        return await self._database.run(in_language)

    def _in_language(self, language: str | None) -> "MemoryStore":
        if language is None:
            return self
        graph = copy.copy(self)  # The embeddings in memory are shared.
        graph._language = checked_language(language)
        return graph


class InMemoryMemoryStore(MemoryStore):
    """A graph that is gone when the process ends. `language` is as in `Store.graph`."""

    def __init__(self, *, language: str | None = None) -> None:
        super().__init__(open_database(SqliteDriver(":memory:")))
        self._language = checked_language(language)


def checked_scope(store: MemoryStore, scope_tags: Sequence[str] | None) -> list[str]:
    if not isinstance(store, MemoryStore):
        raise ToolDefinitionError("store= takes a graph: open_store(url).graph().")
    if scope_tags is not None and (isinstance(scope_tags, str) or not scope_tags):
        raise ToolDefinitionError("scope_tags is a list of tags, or None for facts with no scope.")
    return NO_SCOPE if scope_tags is None else [require_name(tag, "A tag") for tag in scope_tags]


def _validated_copy(kind: type[R], record: R) -> R:
    """Validate a record again, because `model_copy` and assignment check nothing."""
    if not isinstance(record, kind):
        raise ConfigurationError(f"Expected a {kind.__name__}, not a {type(record).__name__}.")
    return kind.model_validate(dict(record))


def may_supersede(old: Fact, scope: list[str], taint: Collection[str]) -> bool:
    """False if another scope sees the old fact, or if it is trusted and the new one is not."""
    return {*old.scope_tags} <= {*scope} and bool(old.provenance.taint or not taint)


def superseded(old_id: str, found: list[Fact], new: Fact) -> Fact:
    """The old fact, closed when `new` becomes valid. `found` is the result of looking it up."""
    if not found:
        raise ConfigurationError(f"There is no fact {old_id!r} to supersede.")
    (old,) = found
    if old.invalidated_by:
        raise ConfigurationError(
            f"Fact {old.id!r} is already superseded by {old.invalidated_by!r}. Supersede that one."
        )
    if new.id == old.id:
        raise ConfigurationError("The new fact needs an id of its own, so that the old is kept.")
    if new.valid_from is None or (old.valid_from and new.valid_from < old.valid_from):
        raise ConfigurationError(
            f"The new fact cannot become valid before the old one did, at {old.valid_from}."
        )
    end = min(old.valid_until or new.valid_from, new.valid_from)
    return old.model_copy(update={"valid_until": end, "invalidated_by": new.id})
