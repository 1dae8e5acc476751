"""The remember tool."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from pydantic import Field

from cyclops.core import ConfigurationError
from cyclops.memory._database.driver import Sql
from cyclops.memory._graph.duplicates import find_duplicate
from cyclops.memory._graph.memory_store import MemoryStore, checked_scope, may_supersede, superseded
from cyclops.memory._graph.retrieval import visible_entities
from cyclops.memory._records import rows
from cyclops.memory._records.types import Fact, Name, Names, Provenance, Time, now
from cyclops.memory._search.embedders import Embed, embed_all, require_embedder
from cyclops.memory._tools.search import fact_for_model
from cyclops.toolkit import BaseTool, PackParameters, PackTool, ToolContext, ToolError

_OLD_FACT_KEPT = (
    "The old fact still holds too. It cannot be superseded from here, because another scope shares "
    "it or this conversation has read untrusted content."
)


class RememberParameters(PackParameters):
    """The arguments of `remember`."""

    content: str = Field(min_length=1, max_length=10_000, description="One fact that stands alone")
    tags: Names | None = Field(default=None, max_length=50)
    entity_ids: Names | None = Field(default=None, description="Known entities that it is about")
    supersedes: Name | None = Field(default=None, description="Id of the fact that this replaces")
    valid_from: Time | None = Field(default=None, description="When it became true, if not now")


def remember_tool(
    *,
    store: MemoryStore,
    embed: Embed | None = None,
    scope_tags: Sequence[str] | None = None,
    timeout_ms: float = 10_000,
) -> BaseTool:
    """`remember`: write or supersede a fact within `scope_tags`. It keeps the writer's taint.

    A fact is not superseded from a tainted conversation if it is trusted, or if another scope
    shares it. The new one is then added beside it.
    """
    scope = checked_scope(store, scope_tags)
    own_tags = [] if scope_tags is None else scope
    require_embedder(embed)

    def is_visible(fact: Fact) -> bool:
        if not own_tags:
            return not rows.has_scope(dict(fact))
        return not {*own_tags}.isdisjoint(rows.scopes_of(fact))

    async def fact_to_supersede(id: str) -> Fact:
        old = await store.get_fact(id)
        # A fact of another scope counts as missing, so that its id cannot be probed.
        if old is None or not is_visible(old):
            raise ToolError(f"There is no fact {id!r}. Find its id with memory_search.")
        return old

    async def run(arguments: RememberParameters, context: ToolContext) -> dict[str, Any]:
        if not (content := arguments.content.strip()):
            raise ToolError("The fact is blank. Write it as a sentence.")
        if not own_tags and rows.has_scope({"tags": arguments.tags or ()}):
            raise ToolError("A tag with a colon would name a scope. Write the tags without one.")
        old = await fact_to_supersede(arguments.supersedes) if arguments.supersedes else None
        about = arguments.entity_ids or []
        known = await store._database.run(lambda sql: visible_entities(sql, about, scope, now()))
        if unknown := {*about} - {entity.id for entity in known}:
            raise ToolError(f"Unknown entity_ids: {', '.join(sorted(unknown))}. Leave them out.")
        # The new fact may inherit the old one's tags, so it inherits its taint too.
        taint = sorted(context.taint.union(old.provenance.taint if old else ()))
        fact = Fact(
            content=content,
            tags=[*dict.fromkeys([*own_tags, *(arguments.tags or (old.tags if old else ()))])],
            scope_tags=own_tags,
            entity_ids=about or (old.entity_ids if old else []),
            embedding=(await embed_all(embed, [content]))[0] if embed else None,
            valid_from=arguments.valid_from or now(),
            provenance=Provenance(source="agent", tool_name=context.tool_name, taint=taint),
        )
        is_old_kept = old is not None and not may_supersede(old, scope, taint)
        try:
            saved = await store._write(partial(_save, fact, None if is_old_kept else old, scope))
        except ConfigurationError as error:
            raise ToolError(str(error)) from None
        for source in {*taint} - context.taint:
            context.mark_tainted(source)
        if saved.id == fact.id and is_old_kept:
            return fact_for_model(saved) | {"note": _OLD_FACT_KEPT}
        if saved.id == fact.id:
            return fact_for_model(saved)
        # A tainted duplicate's tags are hidden, because an attacker may have written them. Its
        # content is safe to show, since the caller has just written the same.
        shown = saved.model_copy(update={"tags": []}) if saved.provenance.taint else saved
        note = f"This was known already. {_OLD_FACT_KEPT if is_old_kept else ''}".strip()
        return fact_for_model(shown) | {"note": note}

    return PackTool(
        "remember",
        "Save a fact to long-term memory. When a fact has changed, supersede the old one.",
        RememberParameters,
        run,
        timeout_ms=timeout_ms,
    )


def _save(fact: Fact, old: Fact | None, scope: list[str], sql: Sql, revision: int) -> Fact:
    """Store `fact` and return it, or return its duplicate if the scope has one already."""
    duplicate = find_duplicate(sql, fact, scope, same_entities=True)
    if old and duplicate and duplicate.id == old.id:
        return duplicate
    if old:
        successor = fact.model_copy(update={"id": duplicate.id}) if duplicate else fact
        rows.put(sql, revision, [superseded(old.id, rows.get(sql, Fact, [old.id]), successor)])
    if not duplicate:
        rows.put(sql, revision, [fact])
    return duplicate or fact
