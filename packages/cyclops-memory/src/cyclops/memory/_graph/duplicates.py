"""Finding the fact that a scope already holds, where it would get the same one again."""

from cyclops.memory._database.driver import Sql
from cyclops.memory._graph.retrieval import facts_in
from cyclops.memory._records import rows
from cyclops.memory._records.rows import labels
from cyclops.memory._records.types import Fact, now


def held_duplicate(
    sql: Sql, fact: Fact, scope: list[str] | None, *, same_entities: bool
) -> Fact | None:
    """With `same_entities`, "It has shipped." about one order is no duplicate of another's."""
    matching = facts_in(scope, max(now(), fact.valid_from or now()))
    required = labels(Fact, "entity", fact.entity_ids if same_entities else ())
    if scope is None:  # Then its tags are its scopes, and each of those must hold it.
        required += labels(Fact, "scope", fact.scope_tags or fact.tags)
    matching = matching.and_any_of([rows.text_label("Fact", fact.content)])
    for held in rows.find(sql, Fact, matching, 1000):
        if {*required} <= {*rows.labels_of(Fact, dict(held))}:
            return held
    return None
