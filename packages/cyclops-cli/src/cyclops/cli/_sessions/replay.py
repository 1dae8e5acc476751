"""What `cyclops sessions replay` does."""

import dataclasses
import inspect
import sys
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

from rich.console import Console
from rich.progress import track

from cyclops.cli._agent.setup import open_agent
from cyclops.cli._config.options import Options
from cyclops.cli._failures import UsageError
from cyclops.cli._terminal.output import note, one_line, shortened, write
from cyclops.cli._terminal.questions import ASK_USER
from cyclops.cli._user_code import import_attribute
from cyclops.core import Agent, CyclopsError
from cyclops.core._addons import SessionLog
from cyclops.core.testing import replay_session
from cyclops.memory import Store
from cyclops.toolkit import maybe_await

MakeAgent = Callable[[SessionLog], object]

_OUTCOMES = {
    "held": "would have waited for approval",
    "blocked": "would have been blocked",
    "invalid": "would have had invalid arguments",
    "missing_tool": "would have lacked a tool",
    "output": "would have had an answer turned down",
}
_PLAIN_PROGRESS_EVERY = 1000


@asynccontextmanager
async def agent_maker(
    options: Options, factory: str | None, store: str | None
) -> AsyncIterator[MakeAgent]:
    if factory is None:
        # No model is called. A hosted one is named because a local one is given fewer tools.
        hosted = dataclasses.replace(options, model="openai/unused", unconfined_check=True)
        async with open_agent(hosted, store=store) as agent:
            if all(tool.name != ASK_USER.name for tool in agent.tools):
                agent.tools = [*agent.tools, ASK_USER]
            yield lambda session: agent
        return
    found = import_attribute(factory, "the function that makes your agent", "shop:make_agent")
    if not callable(found):
        yield lambda session: found
        return
    # A factory takes nothing, a session as for Temporal, or a session and a user as for `serve`.
    count = sum(
        parameter.default is parameter.empty and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
        for parameter in inspect.signature(found).parameters.values()
    )
    yield lambda session: found(*(_ReadOnly(session), None)[:count])


class _ReadOnly:
    def __init__(self, session: SessionLog) -> None:
        self.id, self.read = session.id, session.read

    async def append(self, *_: object) -> None:
        raise UsageError("A replay writes nothing, so the factory must not run its agent.")


async def replay_all(store: Store, ids: Sequence[str], make_agent: MakeAgent) -> dict[str, Any]:
    differing, unreadable = [], []
    has_terminal = sys.stderr.isatty()
    shown = track(
        ids, "Replaying", console=Console(stderr=True), transient=True, disable=not has_terminal
    )
    for done, id in enumerate(shown):
        if done and not (has_terminal or done % _PLAIN_PROGRESS_EVERY):
            note(f"Replayed {done:,} of {len(ids):,}")
        agent = await maybe_await(make_agent(session := store.session(id)))
        if not isinstance(agent, Agent):
            raise UsageError(f"The factory must give an Agent, not a {type(agent).__name__}.")
        try:
            report = await replay_session(session, agent)
        except CyclopsError as error:
            unreadable.append({"session": id, "error": str(error)})
        else:
            if report.differences:
                differing.append({"session": id} | report.model_dump())
    return {
        "replayed": len(ids) - len(unreadable),
        "differing": differing,
        "unreadable": unreadable,
    }


def write_table(report: dict[str, Any]) -> None:
    # found[kind][tool][session] is the first reason why that session differs.
    found: dict[str, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    for result in report["differing"]:
        for difference in result["differences"]:
            sessions = found[difference["kind"]][difference["tool_name"] or "a guardrail"]
            sessions.setdefault(result["session"], difference["reason"])
    total, lines = report["replayed"], []
    for kind in filter(found.__contains__, _OUTCOMES):
        counts = Counter({place: len(ids) for place, ids in found[kind].items()}).most_common()
        count, (top, most) = len(set().union(*found[kind].values())), counts[0]
        heading = f"{count:,} of {total:,} conversations {_OUTCOMES[kind]}"
        lines.append(one_line(f"{heading}, {most:,} of them at {top}"))
        width = max(len(one_line(place)) for place, _ in counts)
        for place, number in counts:
            id, reason = next(iter(found[kind][place].items()))
            example = shortened(one_line(f"such as {id}: {reason}"), 200)
            lines.append(f"  {number:>6,}  {one_line(place):{width}}  {example}")
    if not lines:
        lines.append(f"No difference in {total:,} conversation{'s' * (total != 1)}.")
    lines += [
        one_line(f"Could not replay {result['session']}: {result['error']}")
        for result in report["unreadable"]
    ]
    write("".join(f"{line}\n" for line in lines))
