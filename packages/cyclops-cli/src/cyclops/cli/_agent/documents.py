"""Collections of documents, for `cyclops docs`, `--docs` and `--collection`."""

import sys
from contextlib import AsyncExitStack
from pathlib import Path

from cyclops.cli._config.default_model import DEFAULT_MODEL
from cyclops.cli._config.options import Options
from cyclops.cli._config.stores import open_named_store
from cyclops.cli._failures import UsageError
from cyclops.cli._terminal.output import note
from cyclops.memory import (
    AddResult,
    DocumentError,
    Documents,
    Store,
    document_search_tool,
    local_embedder,
)
from cyclops.toolkit import BaseTool

_RESULTS_FOR_LOCAL_MODEL = 3  # A local model reads slowly, and more passages confuse it.


async def open_collection(
    store: Store, name: str, language: str | None = None, embeds: bool = False
) -> Documents:
    embed = local_embedder() if embeds else None
    if embed:
        await embed("")  # The first use downloads the model, which would outlast a tool's timeout.
    return store.documents(name, language=language, embed=embed)


async def add_with_progress(
    documents: Documents,
    path: Path,
    metadata: dict[str, str] | None = None,
    delete_missing: bool = False,
) -> AddResult:
    """Add with a progress bar. Unreadable files are listed in the result instead of raising."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = ("Adding", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    hidden = not sys.stderr.isatty()
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=hidden) as bar:
        task = bar.add_task("", total=None)
        try:
            return await documents.add(
                path,
                metadata=metadata,
                delete_missing=delete_missing,
                on_progress=lambda done, total: bar.update(task, completed=done, total=total),
            )
        except DocumentError as error:
            if not error.result.failed:
                raise UsageError(f"There is no file or folder {path}.") from None
            return error.result


def summary_of(result: AddResult) -> str:
    counts = {
        "unchanged": len(result.unchanged),
        "removed": len(result.deleted),
        "skipped (blank, other types or links)": len(result.skipped),
        "failed": len(result.failed),
    }
    others = "".join(f", {count:,} {name}" for name, count in counts.items() if count)
    return f"Documents: {len(result.added):,} added{others}."


async def search_tool(options: Options, url: str | None, stack: AsyncExitStack) -> BaseTool:
    if options.docs and options.collection:
        raise UsageError("Give either --docs FOLDER or --collection NAME.")
    store = stack.enter_context(open_named_store(url, create=bool(options.docs)))
    name = options.collection or str(options.docs)
    documents = await open_collection(store, name, options.language, options.embed)
    if options.docs:
        await _mirror(documents, options.docs)
    if not await documents.list(limit=1):
        raise UsageError(
            f"{name} has no PDF, DOCX, HTML, Markdown or text file that can be read."
            if options.docs
            else f"The collection {name!r} is empty. Fill it with 'cyclops docs add'."
        )
    if (options.model or DEFAULT_MODEL).strip().startswith("local/"):
        return document_search_tool(documents, max_results=_RESULTS_FOR_LOCAL_MODEL)
    return document_search_tool(documents)


async def _mirror(documents: Documents, folder: Path) -> None:
    """Make the collection match the folder, deleting the documents whose files are gone."""
    result = await add_with_progress(documents, folder, delete_missing=folder.is_dir())
    for problem in result.failed.values():
        note(f"warning: {problem}")
    if result.added or result.deleted:
        note(summary_of(result))
