"""Finding out whether a scope has a fact already, so that it is not stored twice."""

from cyclops.memory._database.driver import Sql
from cyclops.memory._graph.retrieval import facts_in
from cyclops.memory._records import rows
from cyclops.memory._records.rows import NO_SCOPE, labels
from cyclops.memory._records.types import Fact, now


def find_duplicate(sql: Sql, fact: Fact, scope: list[str], *, same_entities: bool) -> Fact | None:
    """The valid fact in `scope` that has the same content, if there is one.

    With `same_entities` it must be about the same entities too, because "It has shipped." about
    one order does not repeat the same sentence about another.
    """
    matching = facts_in(scope, max(now(), fact.valid_from or now()))
    required = labels(Fact, "entity", fact.entity_ids if same_entities else ())
    if scope == NO_SCOPE:  # A duplicate must be visible in every scope that would see the new fact.
        required += labels(Fact, "scope", fact.scope_tags or fact.tags)
    matching = matching.and_any_of([rows.text_label("Fact", fact.content)])
    for existing in rows.find(sql, Fact, matching, 1000):
        if {*required} <= {*rows.labels_of(Fact, dict(existing))}:
            return existing
    return None
