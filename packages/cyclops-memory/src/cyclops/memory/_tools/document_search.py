"""The document_search tool."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from cyclops.core import Citation
from cyclops.core._addons import number_sources
from cyclops.memory._documents.documents import MAX_LIMIT, Documents, Rerank, require_reranker
from cyclops.memory._documents.search import label_groups
from cyclops.memory._documents.types import Passage
from cyclops.memory._search.words import MAX_QUERY_CHARS
from cyclops.toolkit import BaseTool, PackParameters, PackTool, ToolContext, ToolDefinitionError

_DESCRIPTION = "Search the user's documents. Use it for any question that they may answer."
_HOW_TO_CITE = "After each statement, cite its passage by number in square brackets, like [{}]."
_NOTHING_FOUND = "No passage matches. Try other words, or say that the documents do not tell."


class DocumentSearchParameters(PackParameters):
    """The arguments of `document_search`."""

    query: str = Field(min_length=1, max_length=MAX_QUERY_CHARS, description="What to look for")


def document_search_tool(
    documents: Documents,
    *,
    trusted: bool = False,
    max_results: int = 8,
    where: Mapping[str, Any] | None = None,
    rerank: Rerank | None = None,
    name: str = "document_search",
    description: str = _DESCRIPTION,
    timeout_ms: float = 60_000,
) -> BaseTool:
    """`document_search`: numbered passages. Those that the answer cites become its `citations`.

    Its results taint the conversation, unless the documents are `trusted`. `where` and `rerank` are
    as in `Documents.search`. The model can change neither.
    """
    if not isinstance(documents, Documents):
        raise ToolDefinitionError("Give a collection: open_store(url).documents(name).")
    if type(max_results) is not int or not 1 <= max_results <= MAX_LIMIT:
        raise ToolDefinitionError(f"max_results must be a whole number from 1 to {MAX_LIMIT}.")
    label_groups(where)
    require_reranker(rerank)

    async def run(arguments: DocumentSearchParameters, context: ToolContext) -> dict[str, Any]:
        found = await documents.search(
            arguments.query, limit=max_results, where=where, rerank=rerank
        )
        sources = number_sources(context, list(map(_as_source, found)))
        return {
            "passages": list(map(_for_model, sources)),
            "note": _HOW_TO_CITE.format(sources[0].number) if sources else _NOTHING_FOUND,
        }

    return PackTool(
        name,
        description,
        DocumentSearchParameters,
        run,
        timeout_ms=timeout_ms,
        taints=trusted is not True,
        idempotent=True,
    )


def _as_source(passage: Passage) -> Citation:
    return Citation(
        title=passage.title,
        text=passage.text,
        document_id=passage.document_id,
        heading=passage.heading,
        page=passage.page,
    )


def _for_model(source: Citation) -> dict[str, Any]:
    """A passage as a JSON object, so that its text cannot pose as the start of another passage."""
    fields = {
        "number": source.number,
        "document": source.document_id,
        "page": source.page,
        "heading": source.heading,
        "text": source.text,
    }
    return {key: value for key, value in fields.items() if value}
