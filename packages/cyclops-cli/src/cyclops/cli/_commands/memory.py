"""cyclops memory"""

from typing import TYPE_CHECKING, Annotated

import typer

from cyclops.cli._config.options import ApiBase, Json, Memory, Model, Options, Store
from cyclops.cli._failures import UsageError
from cyclops.cli._terminal.output import note, one_line, write, write_json

if TYPE_CHECKING:
    from cyclops.cli._sessions.store import Sessions
    from cyclops.memory import Fact

app = typer.Typer(help="Search, learn and forget facts in long-term memory.")
_Scopes = Annotated[
    list[str] | None,
    typer.Option("--scope", metavar="TAG", help="Such as user:17. By default, the whole graph."),
]


@app.command()
def search(
    query: Annotated[list[str], typer.Argument(metavar="WORDS...", help="What to look for.")],
    scope: _Scopes = None,
    as_of: Annotated[
        str | None, typer.Option("--as-of", metavar="TIME", help="What was true then.")
    ] = None,
    limit: Annotated[
        int, typer.Option("--limit", metavar="N", min=1, max=100, help="The most facts to show.")
    ] = 10,
    json: Json = False,
    memory: Memory = None,
) -> None:
    """Find facts by their words and meaning, the best first."""
    from cyclops.cli._agent.setup import memory_embedder
    from cyclops.toolkit._addons import run_sync

    with _open(memory) as opened:
        finding = opened.store.graph().retrieve(
            query=" ".join(query),
            embed=run_sync(memory_embedder()),
            scope_tags=scope or None,
            as_of=as_of,
            limit=limit,
        )
        facts = run_sync(finding).facts
    if json:
        write_json([_as_json(fact) for fact in facts])
    elif facts:
        write("".join(map(_line, facts)))
    else:
        note("No fact matches.")


@app.command()
def learn(
    session: Annotated[str, typer.Argument(metavar="SESSION", help="The saved conversation.")],
    scope: Annotated[
        list[str] | None,
        typer.Option("--scope", metavar="TAG", help="Such as user:17. By default, no scope."),
    ] = None,
    timezone: Annotated[
        str | None,
        typer.Option("--timezone", metavar="ZONE", help="The user's. By default, this machine's."),
    ] = None,
    json: Json = False,
    memory: Memory = None,
    store: Store = None,
    model: Model = None,
    api_base: ApiBase = None,
) -> None:
    """Have the model extract a conversation's lasting facts, and save them."""
    from cyclops import memory as library
    from cyclops.cli._agent.setup import config_from, memory_embedder
    from cyclops.cli._sessions.store import Sessions
    from cyclops.toolkit._addons import run_sync

    with Sessions(store) as sessions:
        run_sync(sessions.require(session))
        messages = run_sync(sessions.store.export_session(session))["messages"]
    with _open(memory, create=True) as opened:
        learning = library.learn(
            messages,
            store=opened.store.graph(),
            config=config_from(Options(model=model, api_base=api_base)),
            scope_tags=scope or None,
            embed=run_sync(memory_embedder()),
            timezone=timezone,
        )
        learned = run_sync(learning)
    changes = {"added": learned.added, "superseded": learned.superseded}
    if json:
        changed = {kind: list(map(_as_json, facts)) for kind, facts in changes.items()}
        write_json(changed | {"skipped": learned.skipped})
    elif learned.added or learned.superseded:
        write("".join(f"{kind:11}{_line(f)}" for kind, facts in changes.items() for f in facts))
    else:
        note("There was nothing new to learn.")


@app.command()
def forget(
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="ID...", help="Facts, as search prints them.")
    ] = None,
    scope: Annotated[
        str | None, typer.Option("--scope", metavar="TAG", help="Erase all of this scope.")
    ] = None,
    memory: Memory = None,
) -> None:
    """Erase facts, or a whole scope, for good."""
    from cyclops.toolkit._addons import run_sync

    if bool(ids) == (scope is not None):
        raise UsageError("Give either the ids of facts, or --scope TAG to erase a whole scope.")
    with _open(memory) as opened:
        graph, ids = opened.store.graph(), list(dict.fromkeys(ids or ()))
        if missing := [id for id in ids if not run_sync(graph.get_fact(id))]:
            raise UsageError(f"There is no fact {missing[0]!r}. Nothing was erased.")
        count = sum(run_sync(graph.delete_fact(id)) for id in ids)
        if scope is not None:
            count = run_sync(graph.delete_scope(scope))
    note(f"Erased {count} {'fact' if count == 1 else 'facts'}.")


def _open(url: str | None, *, create: bool = False) -> "Sessions":
    from cyclops.cli._sessions.store import Sessions

    if not url:
        raise UsageError("Name the database: --memory sqlite:///memory.db, or CYCLOPS_MEMORY.")
    return Sessions(url, create=create, option="--memory")


def _line(fact: "Fact") -> str:
    since = fact.valid_from.date() if fact.valid_from else "always"
    taint = f"  (untrusted: {', '.join(fact.provenance.taint)})" if fact.provenance.taint else ""
    return one_line(f"{fact.id}  {since}  {fact.content}{taint}") + "\n"


def _as_json(fact: "Fact") -> object:
    return fact.model_dump(mode="json", exclude={"embedding", "context"})
