"""The memory_search tool."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from cyclops.memory._graph.memory_store import InMemoryMemoryIndex, MemoryStore, checked_scope
from cyclops.memory._records.types import Fact, GraphRecord, MemoryResult, Names, Time
from cyclops.memory._search.embedders import Embed, require_embedder
from cyclops.toolkit import (
    BaseTool,
    PackParameters,
    PackTool,
    ToolContext,
    ToolDefinitionError,
    ToolError,
)
from cyclops.toolkit._addons import require_positive

_MAX_ENTITIES, _MAX_RELATIONSHIPS = 50, 100


class MemorySearchParameters(PackParameters):
    """The arguments of `memory_search`."""

    query: str | None = Field(default=None, max_length=10_000, description="What to look for")
    entity_ids: Names | None = Field(default=None, description="Entities to start from")
    tags: Names | None = Field(default=None, description="Only facts with one of these tags")
    limit: int | None = Field(default=None, ge=1, le=100)
    as_of: Time | None = Field(default=None, description="What was true then. By default, now")


def memory_search_tool(
    *,
    store: MemoryStore,
    index: InMemoryMemoryIndex | None = None,
    embed: Embed | None = None,
    scope_tags: Sequence[str] | None = None,
    max_results: int = 10,
    min_similarity: float = 0.2,
    untrusted: bool = False,
    timeout_ms: float = 10_000,
) -> BaseTool:
    """`memory_search`: facts by text, entity or tag, at any time, and only within `scope_tags`.

    With no `scope_tags` it sees only facts that have no scope. With `untrusted`, every result
    taints. Otherwise only facts that were written tainted do.
    """
    require_positive(max_results=max_results)
    if not -1 <= min_similarity <= 1:
        raise ToolDefinitionError("min_similarity is a cosine, from -1 to 1.")
    scope = checked_scope(store, scope_tags)
    require_embedder(embed)

    async def run(arguments: MemorySearchParameters, context: ToolContext) -> dict[str, Any]:
        query = (arguments.query or "").strip() or None
        if not (query or arguments.entity_ids or arguments.tags or scope_tags):
            raise ToolError("Give a query, tags or entity_ids.")
        found = await store.retrieve(
            query=query,
            embed=embed,
            entity_ids=arguments.entity_ids or (),
            tags=arguments.tags or (),
            scope_tags=scope,
            as_of=arguments.as_of,
            limit=min(arguments.limit or max_results, max_results, 100),
            min_similarity=min_similarity,
            index=index,
        )
        return _result_for_model(found, context)

    return PackTool(
        "memory_search",
        "Search long-term memory by free text, tags or entity ids.",
        MemorySearchParameters,
        run,
        timeout_ms=timeout_ms,
        taints=untrusted,
        idempotent=True,
    )


def fact_for_model(fact: Fact) -> dict[str, Any]:
    """A fact as the model sees it. It has the id, so that the model can supersede it."""
    fields = fact.model_dump(mode="json", include={"id", "content", "valid_from", "tags"})
    return fields | fact.model_dump(mode="json", include={"valid_until"}, exclude_none=True)


def _result_for_model(found: MemoryResult, context: ToolContext) -> dict[str, Any]:
    entities = {entity.id: entity for entity in found.entities[:_MAX_ENTITIES]}
    links = [r for r in found.relationships if {r.source_id, r.target_id} <= entities.keys()]
    links = links[:_MAX_RELATIONSHIPS]
    records: list[GraphRecord] = [*found.facts, *entities.values(), *links]
    for record in records:
        for source in record.provenance.taint:
            context.mark_tainted(source)
    left_out = len(found.entities) + len(found.relationships) - len(entities) - len(links)
    result: dict[str, Any] = {
        "facts": [fact_for_model(fact) for fact in found.facts],
        "entities": [
            {"id": e.id, "name": e.name, "type": e.entity_type} for e in entities.values()
        ],
        "relationships": [
            {"source_id": r.source_id, "target_id": r.target_id, "type": r.relation_type}
            for r in links
        ],
    }
    if left_out:
        result["note"] = f"{left_out} more entities and relationships are left out."
    return result
