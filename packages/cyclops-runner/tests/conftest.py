import contextlib

import pytest

from cyclops import Agent
from cyclops.runner import Runner


@pytest.fixture
async def start(store, server):
    """Enters a runner whose one agent has these tools. It is left when the test ends."""
    async with contextlib.AsyncExitStack() as stack:

        async def enter(*tools, settings=None, **options):
            config = server.config(**settings or {})
            agents = {"main": lambda session: Agent(config, tools, session=session)}
            return await stack.enter_async_context(Runner(agents, store, **options))

        yield enter


@pytest.fixture
def client(store):
    return Runner({}, store, max_runs=0)
