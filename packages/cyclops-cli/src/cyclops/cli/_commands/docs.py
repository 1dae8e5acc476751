"""cyclops docs"""

import dataclasses
import os
from pathlib import Path
from typing import Annotated

import typer

from cyclops.cli._config.options import Embed, Json, Language, Store
from cyclops.cli._config.stores import open_named_store
from cyclops.cli._failures import FAILED, UsageError
from cyclops.cli._terminal.output import note, one_line, write, write_json

app = typer.Typer(help="Add, search, list and remove documents.")
_Collection = Annotated[
    str, typer.Option("--collection", metavar="NAME", help="Collections share nothing.")
]
_Paths = Annotated[
    list[Path], typer.Argument(metavar="PATH...", exists=True, help="Files and folders.")
]
_Metadata = Annotated[
    list[str] | None,
    typer.Option("--metadata", metavar="KEY=VALUE", help="For search's --where; may be repeated."),
]
_DeleteMissing = Annotated[
    bool, typer.Option("--delete-missing", help="Remove a folder's documents whose files are gone.")
]
_Where = Annotated[
    list[str] | None,
    typer.Option("--where", metavar="KEY=VALUE", help="Only documents with this metadata."),
]


@app.command()
def add(
    paths: _Paths,
    collection: _Collection = "default",
    metadata: _Metadata = None,
    delete_missing: _DeleteMissing = False,
    language: Language = None,
    embed: Embed = False,
    store: Store = None,
) -> None:
    """Add PDF, DOCX, HTML, Markdown and text files, or replace those that have changed."""
    import asyncio

    from cyclops.cli._agent.documents import add_with_progress, open_collection, summary_of
    from cyclops.memory import AddResult

    fields, total = _pairs(metadata, "--metadata"), AddResult()
    path_by_name: dict[str, Path] = {}
    for path in paths:
        name = Path(os.path.abspath(path)).name  # noqa: PTH100 (an id has a link's own name)
        if not (other := path_by_name.setdefault(name, path)).samefile(path):
            raise UsageError(
                f"{other} and {path} have one name, so one would replace the other. "
                "Add a folder that holds both."
            )

    async def add_all() -> None:
        documents = await open_collection(opened, collection, language, embed)
        for path in path_by_name.values():
            result = await add_with_progress(
                documents, path, fields, delete_missing and path.is_dir()
            )
            total.added += result.added
            total.unchanged += result.unchanged
            total.skipped += result.skipped
            total.deleted += result.deleted
            total.failed |= result.failed
            for problem in result.failed.values():
                note(f"error: {problem}")

    with open_named_store(store, create=True) as opened:
        asyncio.run(add_all())
    note(summary_of(total))
    if total.failed:
        raise typer.Exit(FAILED)


@app.command()
def search(
    query: Annotated[list[str], typer.Argument(metavar="WORDS...", help="What to look for.")],
    collection: _Collection = "default",
    where: _Where = None,
    limit: Annotated[
        int, typer.Option("--limit", metavar="N", min=1, max=100, help="The most passages to show.")
    ] = 5,
    embed: Embed = False,
    json: Json = False,
    store: Store = None,
) -> None:
    """Find passages, the best first."""
    import asyncio

    from cyclops.cli._agent.documents import open_collection
    from cyclops.cli._terminal.sources import place_of

    with open_named_store(store) as opened:
        documents = asyncio.run(open_collection(opened, collection, embeds=embed))
        wanted = _pairs(where, "--where")
        passages = asyncio.run(documents.search(" ".join(query), limit=limit, where=wanted))
    if json:
        write_json(list(map(dataclasses.asdict, passages)))
    elif passages:
        write("\n".join(f"{place_of(passage)}\n{passage.text}\n" for passage in passages))
    else:
        note("No passage matches.")


@app.command("list")
def list_documents(
    collection: _Collection = "default", json: Json = False, store: Store = None
) -> None:
    """List a collection's documents."""
    import asyncio

    with open_named_store(store) as opened:
        found = asyncio.run(opened.documents(collection).list())
    if json:
        write_json(list(map(dataclasses.asdict, found)))
    elif found:
        write("".join(f"{one_line(info.id)}  {one_line(info.title)}\n" for info in found))
    else:
        note("There are no documents. 'cyclops docs add PATH' adds some.")


@app.command()
def remove(
    ids: Annotated[
        list[str] | None,
        typer.Argument(metavar="ID...", help="Documents, as list prints them, or their folders."),
    ] = None,
    collection: _Collection = "default",
    everything: Annotated[bool, typer.Option("--all", help="Erase the whole collection.")] = False,
    store: Store = None,
) -> None:
    """Remove documents from a collection. The files themselves stay."""
    import asyncio

    if bool(ids) == everything:
        raise UsageError("Give either the ids of documents, or --all.")

    async def remove_all() -> int:
        documents = opened.documents(collection)
        stored, chosen = [document.id for document in await documents.list()], set[str]()
        if everything:
            await documents.clear()
            return len(stored)
        for wanted in ids or ():
            folder = f"{wanted.rstrip('/')}/"
            if not (matching := {id for id in stored if id == wanted or id.startswith(folder)}):
                raise UsageError(f"There is no document {wanted!r}. Nothing was removed.")
            chosen |= matching
        return sum([await documents.delete(id) for id in chosen])

    with open_named_store(store) as opened:
        count = asyncio.run(remove_all())
    note(f"Removed {count:,} {'document' if count == 1 else 'documents'}.")


def _pairs(given: list[str] | None, option: str) -> dict[str, str]:
    pairs = {key: value for key, _, value in (text.partition("=") for text in given or ())}
    if len(pairs) < len(given or ()) or not all("=" in text for text in given or ()):
        raise UsageError(f"{option} takes KEY=VALUE, such as team=sales, and each key once.")
    return pairs
