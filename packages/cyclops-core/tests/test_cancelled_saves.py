"""A run's task that is cancelled while a save is under way."""

import asyncio

import pytest

from cyclops import Agent, AgentConfig
from cyclops.core.testing import ScriptedModel


class SlowLog:
    """It cancels `task` as the entry at `cancels_at` is being written."""

    id = "s"

    def __init__(self, cancels_at, delay):
        self.cancels_at, self.delay, self.steps = cancels_at, delay, []

    async def read(self):
        return []

    async def acquire(self):
        return lambda: self.steps.append("released")

    async def append(self, position, entry, after):
        if position == self.cancels_at:
            self.task.cancel()
            await asyncio.sleep(self.delay)
        self.steps.append(position)

    async def run_until_cancelled(self):
        agent = Agent(AgentConfig(model="test", stream_fn=ScriptedModel("Hi.")), session=self)
        self.task = asyncio.create_task(agent.arun("Go."))
        await asyncio.wait([self.task])
        assert self.task.cancelled()


@pytest.mark.parametrize("position", [0, 1, 2])
async def test_the_save_lands_before_the_session_is_released(position):
    log = SlowLog(cancels_at=position, delay=0.05)
    await log.run_until_cancelled()
    assert position in log.steps
    assert log.steps[-1] == "released"


async def test_a_first_save_that_hangs_does_not_keep_the_task_from_ending():
    log = SlowLog(cancels_at=0, delay=3600)
    await log.run_until_cancelled()
    assert log.steps == ["released"]
