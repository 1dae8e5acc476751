"""Erasing a fact, an entity or a scope, with the traces that they leave in other records."""

import json

from cyclops.memory._database.driver import Sql
from cyclops.memory._records import rows
from cyclops.memory._records.rows import WITH_CONTEXT, Filter, labels
from cyclops.memory._records.types import Entity, Fact, Relationship
from cyclops.memory._search.text_index import text_index

_LABELLED = "seq IN (SELECT seq FROM cyclops_labels WHERE label = ?)"
_PAGE = 500


def erase_record(
    sql: Sql, revision: int, kind: type[Fact | Entity | Relationship], id: str
) -> bool:
    facts = rows.get(sql, Fact, [id]) if kind is Fact else []
    if kind is Entity:
        rows.delete(sql, revision, _LABELLED, *labels(Relationship, "entity", [id]))
    existed = bool(rows.delete(sql, revision, "kind = ? AND id = ?", kind.__name__, id))
    for fact in facts:
        _erase_from_contexts(sql, revision, fact.content, rows.scopes_of(fact))
    return existed


def erase_scope(sql: Sql, revision: int, tag: str) -> int:
    """Erase a scope's records, and return how many of them were facts."""
    count, mentioned_entity_ids = 0, set[str]()
    while facts := rows.find(sql, Fact, Filter([labels(Fact, "scope", [tag])]), _PAGE):
        ids = [fact.id for fact in facts]
        count += rows.delete(
            sql, revision, f"kind = 'Fact' AND id IN ({rows.placeholders(ids)})", *ids
        )
        for fact in facts:
            mentioned_entity_ids.update(fact.entity_ids)
            if other_scopes := [scope for scope in rows.scopes_of(fact) if scope != tag]:
                _erase_from_contexts(sql, revision, fact.content, other_scopes)
    while entities := rows.find(sql, Entity, Filter([labels(Entity, "scope", [tag])]), _PAGE):
        for entity in entities:
            erase_record(sql, revision, Entity, entity.id)
    for entity in rows.get(sql, Entity, mentioned_entity_ids):
        about = Filter([labels(Fact, "entity", [entity.id])])
        if not entity.tags and not rows.find(sql, Fact, about, 1):
            erase_record(sql, revision, Entity, entity.id)
    rows.delete(sql, revision, _LABELLED, *labels(Relationship, "scope", [tag]))
    sql("DELETE FROM cyclops_learned WHERE scope = ?", tag)
    sql(text_index(sql).purge)
    return count


def erase_graph(sql: Sql, revision: int) -> None:
    rows.delete(sql, revision, "id IS NOT NULL")
    sql("DELETE FROM cyclops_learned")
    sql(text_index(sql).purge)


def _erase_from_contexts(sql: Sql, revision: int, text: str, scopes: list[str]) -> None:
    matching = Filter([[WITH_CONTEXT], labels(Fact, "scope", scopes)])
    rarest, *other_groups = rows.rarest_first(sql, matching.groups)
    condition, values = rows.sql_condition(Filter(other_groups))
    found = sql.rows(
        "SELECT id FROM cyclops_labels l CROSS JOIN cyclops_records r WHERE r.seq = l.seq "
        f"AND l.label IN ({rows.placeholders(rarest)}) {condition} "
        "AND replace(record, ?, '') <> record",
        *(*rarest, *values, json.dumps(text)[1:-1]),
    )
    for fact in rows.get(sql, Fact, [id for (id,) in found]):
        if text in (context := fact.context or ""):
            while text in context:  # Taking one copy out can join the halves of another.
                context = context.replace(text, "")
            fact.context = context
            rows.put(sql, revision, [fact])
