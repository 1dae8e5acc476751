"""Compaction on the user's word, between runs."""

from cyclops.core._agent.base import BaseAgent
from cyclops.core._data.events import AgentEvent
from cyclops.core._features.compaction import Compactor
from cyclops.core._loop.feature import Feature
from cyclops.core._loop.run import current_run
from cyclops.core._loop.start import NoTurn
from cyclops.core._models.request import ModelRequest


async def compact(agent: BaseAgent) -> int | None:
    """Returns about how many tokens a turn now sends, or None if nothing could be summarised."""
    feature = _CompactAtStart()
    if (failure := (await agent._drive(NoTurn(), feature)).failure) is not None:
        raise failure
    return feature.tokens


class _CompactAtStart(Feature):
    tokens: int | None = None

    async def on_event(self, event: AgentEvent) -> None:
        run = current_run.get()
        if run and event.type == "agent_start" and (compactor := run.features.find(Compactor)):
            setup = run.setup
            tools = list(setup.tools.values())
            request = ModelRequest(setup.model, setup.system_prompt, [], tools, setup.options)
            if await compactor.compact_all(request):
                self.tokens = compactor.estimate(request)
