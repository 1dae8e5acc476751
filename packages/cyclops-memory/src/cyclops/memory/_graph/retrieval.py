"""Answering a query: by seed entities, words, embedding or tags, in one scope at one time."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime

from pydantic import BaseModel, ConfigDict, Field

from cyclops.memory._database.driver import Sql
from cyclops.memory._graph.text_search import rank_by_words
from cyclops.memory._graph.vector_search import VectorSearch
from cyclops.memory._records.rows import (
    NO_SCOPE,
    UNTAGGED,
    Filter,
    facts_by_seq,
    find,
    get,
    has_scope,
    labels,
)
from cyclops.memory._records.types import Entity, Fact, MemoryResult, Names, Relationship, Time
from cyclops.memory._search.fusion import FUSION_DEPTH, fuse

_MAX_ENTITIES = 500
_MAX_RELATIONSHIPS = 2000
_QUARANTINED = "quarantined"


class Query(BaseModel):
    model_config = ConfigDict(defer_build=True, title="retrieve()")

    entity_ids: Names
    tags: Names
    # An empty scope is refused: it is probably a mistake, and would show every record.
    scope_tags: Names | None = Field(min_length=1)
    as_of: Time
    limit: int = Field(ge=1, le=100)
    max_hops: int = Field(ge=0, le=5)
    min_similarity: float = Field(ge=-1, le=1)

    @property
    def facts(self) -> Filter:
        matching = facts_in(self.scope_tags, self.as_of).and_any_of(labels(Fact, "tag", self.tags))
        return replace(matching, without=None) if _QUARANTINED in self.tags else matching


def facts_in(scope: list[str] | None, at: datetime | None) -> Filter:
    (hidden,) = labels(Fact, "tag", [_QUARANTINED])
    return replace(in_scope(scope), at=at, without=hidden)


def in_scope(scope: list[str] | None) -> Filter:
    if scope == NO_SCOPE:
        return Filter(unscoped_only=True)
    return Filter().and_any_of(labels(Fact, "scope", scope))


def retrieve(
    sql: Sql,
    query: Query,
    text: str | None,
    embedding: Sequence[float] | None,
    vectors: VectorSearch,
) -> MemoryResult:
    result, matching, min_score = MemoryResult(), query.facts, query.min_similarity
    if query.entity_ids:
        result.entities, result.relationships = _subgraph(sql, query)
        if not result.entities:
            return result
    if text is not None or embedding is not None:
        if result.entities:  # The entities choose the facts, and the search only orders them.
            ids = [entity.id for entity in result.entities]
            matching = matching.and_any_of(labels(Fact, "entity", ids))
            min_score = -2  # This is below every cosine, so no fact is dropped.
        depth = query.limit + (0 if text is None or embedding is None else FUSION_DEPTH)
        by_words = rank_by_words(sql, text, matching, depth) if text else {}
        cosines = {}
        if embedding is not None:
            cosines = vectors.search(sql, embedding, matching, depth, min_score, by_words)
        best = list(fuse(by_words, cosines))[: query.limit]
        for seq, fact in facts_by_seq(sql, best, matching).items():
            result.facts.append(fact)
            if seq in cosines:
                result.scores[fact.id] = cosines[seq]
        if not result.entities:
            mentioned = [id for fact in result.facts for id in fact.entity_ids][:_MAX_ENTITIES]
            result.entities = visible_entities(sql, mentioned, query.scope_tags, query.as_of)
            return result
    if not result.entities:
        result.facts = find(sql, Fact, matching, query.limit)
        return result
    facts = {fact.id: fact for fact in result.facts}
    for entity in result.entities:  # Those nearest to the seeds come first.
        if len(facts) >= query.limit:
            break
        about = query.facts.and_any_of(labels(Fact, "entity", [entity.id]))
        facts |= {fact.id: fact for fact in find(sql, Fact, about, query.limit)}
    result.facts = list(facts.values())[: query.limit]
    return result


def visible_entities(
    sql: Sql, ids: Iterable[str], scope: list[str] | None, at: datetime
) -> list[Entity]:
    """A scope sees entities that carry one of its tags, and untagged ones that its facts name."""
    if scope is None:
        return get(sql, Entity, ids, Filter([], at))

    def is_named(entity: Entity, facts: Filter) -> bool:
        return bool(find(sql, Fact, facts.and_any_of(labels(Fact, "entity", [entity.id])), 1))

    entities = get(sql, Entity, ids, _scoped_or_untagged(Entity, scope, at))
    facts = facts_in(scope, at)
    if scope != NO_SCOPE:
        return [entity for entity in entities if entity.tags or is_named(entity, facts)]
    # An entity that only scoped facts name is hidden from a search with no scope.
    return [
        entity
        for entity in entities
        if not has_scope(dict(entity))
        and (is_named(entity, facts) or not is_named(entity, Filter()))
    ]


def _subgraph(sql: Sql, query: Query) -> tuple[list[Entity], list[Relationship]]:
    """Walk links breadth first, both ways, but not through an entity that the scope cannot see."""
    scope, at = query.scope_tags, query.as_of
    frontier = visible_entities(sql, query.entity_ids, scope, at)[:_MAX_ENTITIES]
    entities, seen = {entity.id: entity for entity in frontier}, set(query.entity_ids)
    links: dict[str, Relationship] = {}
    usable = _scoped_or_untagged(Relationship, scope, at)
    for _ in range(query.max_hops):
        nearer, frontier = frontier, []
        for entity in nearer:
            if len(entities) >= _MAX_ENTITIES or len(links) >= _MAX_RELATIONSHIPS:
                break
            touching = usable.and_any_of(labels(Relationship, "entity", [entity.id]))
            found = find(sql, Relationship, touching, _MAX_RELATIONSHIPS)
            if scope == NO_SCOPE:
                found = [link for link in found if not has_scope(dict(link))]
            ends = [id for link in found for id in (link.source_id, link.target_id)]
            new = visible_entities(sql, [id for id in ends if id not in seen], scope, at)
            seen.update(ends)
            for neighbour in new[: _MAX_ENTITIES - len(entities)]:
                entities[neighbour.id] = neighbour
                frontier.append(neighbour)
            links |= {r.id: r for r in found if r.source_id in entities and r.target_id in entities}
    return list(entities.values()), list(links.values())[:_MAX_RELATIONSHIPS]


def _scoped_or_untagged(
    kind: type[Entity | Relationship], scope: list[str] | None, at: datetime
) -> Filter:
    if scope is None or scope == NO_SCOPE:
        return Filter([], at)
    return Filter([], at).and_any_of(labels(kind, "scope", [*scope, UNTAGGED]))
