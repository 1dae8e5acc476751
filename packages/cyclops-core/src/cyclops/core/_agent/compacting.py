"""Compaction that the user asks for, between runs."""

from cyclops.core._agent.base import BaseAgent
from cyclops.core._loop.context import RunContext
from cyclops.core._loop.model_call import ModelCall
from cyclops.core._loop.run import Run
from cyclops.core._loop.start import NoTurn
from cyclops.core._middleware.compaction import with_summary
from cyclops.core._models.sizes import estimate_tokens
from cyclops.toolkit._addons import Interruptible


async def compact(agent: BaseAgent) -> int | None:
    """Returns about how many tokens a turn now sends, or None if nothing could be summarised."""
    tokens = None

    async def summarise(run: Run) -> None:
        nonlocal tokens
        call, earlier = ModelCall(run), run.summary
        with Interruptible(run.token):
            await call.through_middleware(0, False, call.request.replace(purpose="summary"))
        if run.summary is not earlier:
            tokens = estimate_tokens(with_summary(call.request, RunContext._of(run)))

    if agent.config.compaction and (failure := (await agent._drive(NoTurn(summarise))).failure):
        raise failure
    return tokens
