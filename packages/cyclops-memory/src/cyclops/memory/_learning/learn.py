"""Turning a conversation into facts."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Any

from cyclops.core import AgentConfig, ConfigurationError
from cyclops.memory._database.driver import Sql, StoreError
from cyclops.memory._graph.duplicates import find_duplicate
from cyclops.memory._graph.memory_store import (
    MemoryStore,
    checked_scope,
    may_supersede,
    superseded,
)
from cyclops.memory._graph.retrieval import visible_entities
from cyclops.memory._learning.extraction import Extracted, extract
from cyclops.memory._learning.transcript import Turn, parts, read_conversation
from cyclops.memory._records import rows
from cyclops.memory._records.rows import NO_SCOPE, UNTAGGED, Filter, labels
from cyclops.memory._records.types import Entity, Fact, Provenance, now
from cyclops.memory._search.embedders import Embed, embed_all, require_embedder
from cyclops.memory._search.words import MAX_QUERY_CHARS, text_digest

_KNOWN_FACTS = 30
_EARLIER_TURNS = 2
_MAX_ENTITIES, _MAX_NAME_CHARS = 20, 200


@dataclass(frozen=True)
class LearnResult:
    """What `learn` changed. A `superseded` fact names its successor in `invalidated_by`."""

    added: list[Fact] = field(default_factory=list)
    superseded: list[Fact] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """The facts that were known already, or that only the assistant had stated."""


async def learn(
    messages: Iterable[Any],
    *,
    store: MemoryStore,
    config: AgentConfig,
    scope_tags: Sequence[str] | None,
    embed: Embed | None = None,
    timezone: str | tzinfo | None = None,
) -> LearnResult:
    """Have `config`'s model extract a conversation's lasting facts, and write them, all or none.

    Messages that this scope has learned already are not read again. `timezone` is the user's,
    such as `"America/Denver"`, and says which day "tomorrow" was. By default it is this machine's.
    """
    scope = checked_scope(store, scope_tags)
    require_embedder(embed)
    if not isinstance(config, AgentConfig):
        raise ConfigurationError("config= takes an AgentConfig, which names the model.")
    turns, taint = read_conversation(messages, timezone)
    start = await store._database.run(lambda sql: _count_learned(sql, scope, turns))
    if start == len(turns):
        return LearnResult()
    plan = _Plan(scope, taint)
    for part in parts(turns, start):
        shown, earlier = turns[part.start : part.stop], turns[: part.start][-_EARLIER_TURNS:]
        known = await plan.related_facts(store, shown, embed)
        for extracted in await extract(config, known, earlier, shown):
            plan.add(extracted, known, shown)
    if embed and plan.planned_facts:
        vectors = await embed_all(embed, [planned.fact.content for planned in plan.planned_facts])
        for planned, vector in zip(plan.planned_facts, vectors, strict=True):
            planned.fact.embedding = vector

    def write(sql: Sql, revision: int) -> LearnResult:
        if _count_learned(sql, scope, turns) == len(turns):  # A concurrent call learned them.
            return LearnResult()
        for tag in scope:
            mark = "INSERT INTO cyclops_learned VALUES (?, ?) ON CONFLICT DO NOTHING"
            for turn in turns[start:]:
                sql(mark, tag, turn.digest)
        return plan.write(sql, revision)

    return await store._write(write)


@dataclass
class _PlannedFact:
    fact: Fact
    entity_names: list[str]
    replaces: str | None


class _Plan:
    """The changes so far. Nothing is written until the model has read every part."""

    def __init__(self, scope: list[str], taint: set[str]) -> None:
        self.scope = scope
        self.taint = taint
        self.planned_facts: list[_PlannedFact] = []
        self.skipped: list[str] = []

    async def related_facts(
        self, store: MemoryStore, turns: list[Turn], embed: Embed | None
    ) -> list[Fact]:
        text = " ".join(t.text for t in turns if t.speaker != "assistant")[:MAX_QUERY_CHARS]
        found = await store.retrieve(query=text, embed=embed, scope_tags=self.scope)
        # "I moved to Rome" shares no word with "lives in Bern", so the list is filled up with the
        # latest facts. Facts that would add taint are left out, because it would pass to every new
        # fact.
        latest = await store.retrieve(scope_tags=self.scope, limit=_KNOWN_FACTS)
        fillers = [
            planned.fact
            for planned in reversed(self.planned_facts)
            if not planned.fact.invalidated_by
        ]
        fillers += [fact for fact in latest.facts if self.taint.issuperset(fact.provenance.taint)]
        replaced = {planned.replaces for planned in self.planned_facts}
        related = {fact.id: fact for fact in [*found.facts, *fillers] if fact.id not in replaced}
        known = list(related.values())[:_KNOWN_FACTS]
        self.taint.update(source for fact in known for source in fact.provenance.taint)
        return known

    def add(self, extracted: Extracted, known: list[Fact], turns: list[Turn]) -> None:
        turn = turns[extracted.message - 1]
        old = dict(enumerate(known, 1)).get(extracted.replaces or 0)
        is_repeat = old and text_digest(old.content) == text_digest(extracted.fact)
        if turn.speaker == "assistant" or is_repeat:
            self.skipped.append(extracted.fact)
            return
        own_tags = [] if self.scope == NO_SCOPE else self.scope
        fact = Fact(
            content=extracted.fact,
            tags=own_tags,
            scope_tags=own_tags,
            # A plan for next year is already true today, so it must not be hidden until then.
            valid_from=min(extracted.start or turn.time, turn.time),
            provenance=Provenance(source="derived", taint=sorted(self.taint)),
        )
        if old and not may_supersede(old, self.scope, self.taint):
            old = None
        if old and not own_tags:
            fact.tags = old.tags
        if old and old.valid_from and fact.valid_from and fact.valid_from <= old.valid_from:
            if turn.time < old.valid_from:  # The known fact is newer, so this one is its history.
                fact.valid_until, fact.invalidated_by = old.valid_from, old.id
                old = None
            else:
                fact.valid_from = turn.time
        names = [name.strip()[:_MAX_NAME_CHARS] for name in extracted.entities if name.strip()]
        self.planned_facts.append(
            _PlannedFact(fact, names[:_MAX_ENTITIES], old.id if old else None)
        )

    def write(self, sql: Sql, revision: int) -> LearnResult:
        added, closed = dict[str, Fact](), dict[str, Fact]()
        duplicate_ids: dict[str, str] = {}  # Maps a planned fact's id to its stored duplicate's.
        for planned in self.planned_facts:
            fact = planned.fact
            if duplicate := find_duplicate(sql, fact, self.scope, same_entities=False):
                self.skipped.append(fact.content)
                duplicate_ids[fact.id] = duplicate.id
                fact = fact.model_copy(update={"id": duplicate.id})
            else:
                ids = [self._entity_id(sql, revision, name, fact) for name in planned.entity_names]
                fact.entity_ids = list(dict.fromkeys(ids))
                rows.put(sql, revision, [fact])
                added[fact.id] = fact
            old_id = planned.replaces and duplicate_ids.get(planned.replaces, planned.replaces)
            if old_id and old_id != fact.id and old_id not in closed:
                found = rows.get(sql, Fact, [old_id])
                if not found or found[0].invalidated_by:
                    raise StoreError(
                        f"Fact {old_id!r} changed while the model was reading. Nothing was "
                        "stored. Call learn again."
                    )
                if may_supersede(found[0], self.scope, self.taint):
                    closed[old_id] = superseded(old_id, found, fact)
                    rows.put(sql, revision, [closed[old_id]])
        return LearnResult(
            [closed.get(id, fact) for id, fact in added.items()], [*closed.values()], self.skipped
        )

    def _entity_id(self, sql: Sql, revision: int, name: str, fact: Fact) -> str:
        """The scope's entity of this name, which is made if there is none."""
        named = Filter([[rows.text_label("Entity", name)]])
        named = named.and_any_of(labels(Entity, "scope", [*fact.scope_tags, UNTAGGED]))
        ids = [entity.id for entity in rows.find(sql, Entity, named, 100)]
        for entity in visible_entities(sql, ids, self.scope, now()):
            if self.taint.issuperset(entity.provenance.taint):
                return entity.id
        entity = Entity(name=name, tags=fact.scope_tags, provenance=fact.provenance)
        rows.put(sql, revision, [entity])
        return entity.id


def _count_learned(sql: Sql, scope: list[str], turns: list[Turn]) -> int:
    """How many of the turns, from the first, every tag of the scope has learned."""
    tags = list(dict.fromkeys(scope))
    query = (
        "SELECT COUNT(*) FROM cyclops_learned "
        f"WHERE digest = ? AND scope IN ({rows.placeholders(tags)})"
    )
    return bisect_left(
        turns, True, key=lambda turn: sql.rows(query, turn.digest, *tags)[0][0] < len(tags)
    )
