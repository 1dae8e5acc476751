"""Making a conversation's agent, from the user's `make_agent` and what the server adds to it."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from cyclops.core import Agent, ConfigurationError, Middleware, PendingApproval
from cyclops.core._addons import SessionHandle, SessionLog, session_of
from cyclops.memory import Store
from cyclops.server._conversations import ServedSession, owner_and_thread
from cyclops.server._decisions import Decisions
from cyclops.server._http.bodies import Json
from cyclops.server._http.failures import Refusal
from cyclops.server._runs.browser_tools import add_browser_tools
from cyclops.server._runs.client import Client
from cyclops.server._runs.live_run import LiveRun
from cyclops.server._runs.middleware import RecordModelCalls, RequireShownPatch
from cyclops.toolkit import maybe_await, run_in_thread
from cyclops.toolkit._addons import patch_of_call

MakeAgent = Callable[..., Agent | Awaitable[Agent]]


class Agents:
    def __init__(self, make_agent: MakeAgent, store: Store) -> None:
        self._make_agent, self._store = make_agent, store
        self.takes_client = _takes_client(make_agent)
        self.live: dict[str, LiveRun] = {}  # By the session's id.

    async def for_run(self, log: SessionLog, data: Json | None) -> Agent:
        """The runner's factory."""
        data = data or {}
        client = Client(data.get("client"))
        agent = await self.from_make_agent(log, data, client)
        try:
            add_browser_tools(agent, data.get("tools", []), taints_answers="taints_answers" in data)
        except Refusal as refusal:
            raise ConfigurationError(str(refusal)) from None
        client._saved = SessionHandle(agent)
        live = LiveRun(ServedSession.with_id(self._store, log.id), agent, self.live)
        agent.subscribe(live.on_event)
        added: list[Middleware] = [RecordModelCalls(live)]
        if "has_patches" in data:
            records = (await Decisions(self._store).of_session(log.id)).values()
            added.append(RequireShownPatch([r for r in records if r.shown and not r.ending]))
        # A copy, because every conversation may share one config.
        middleware = [*agent.config.middleware, *added]
        agent.config = agent.config.model_copy(update={"middleware": middleware})
        return agent

    async def from_make_agent(
        self, log: SessionLog, data: Any, client: Client | None = None
    ) -> Agent:
        """The agent without the server's additions. It is the owner's, whoever has decided."""
        rest = [client or Client((data or {}).get("client"))] if self.takes_client else []
        try:
            agent = await maybe_await(self._make_agent(log, owner_and_thread(log.id)[0], *rest))
            if (saved := session_of(agent)) is None or saved.log is not log:
                raise TypeError("make_agent must return a new Agent(..., session=session).")
        except Exception as error:
            raise RuntimeError("make_agent failed.") from error
        return agent

    async def patch_of(self, log: SessionLog, data: Any, call: PendingApproval) -> str | None:
        """What a pending call of a file tool would change, as the CLI shows it."""
        # Only such a call is worth making an agent for. An inner call, whose id has a slash, may
        # belong to a sub-agent with another folder.
        if call.kind != "approval" or "path" not in call.arguments or "/" in call.tool_call_id:
            return None
        agent = await self.from_make_agent(log, data)
        tool = next((tool for tool in agent.tools if tool.name == call.name), None)
        return await run_in_thread(lambda: patch_of_call(tool, call.arguments)) if tool else None


def _takes_client(make_agent: MakeAgent) -> bool:
    """A third parameter with a default may mean anything, so it must be named `client`."""
    third = list(inspect.signature(make_agent).parameters.values())[2:3]
    return any(
        parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        and (parameter.default is parameter.empty or parameter.name == "client")
        for parameter in third
    )
