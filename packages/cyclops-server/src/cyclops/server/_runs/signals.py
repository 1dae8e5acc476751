"""Stopping and steering a run, in this process or, through the database, in another."""

import asyncio
import json
from collections.abc import Mapping

from cyclops.core import Agent, CyclopsError, UserMessage
from cyclops.memory import Store
from cyclops.memory._addons import ServedIndex, ServedSession
from cyclops.server._runs.live_run import LiveRun
from cyclops.server._runs.submission import ClientPrompt
from cyclops.toolkit._addons import log

_POLL_S = 0.3
_DELIVERY_POLLS = 10


class Signals:
    """A signal is a prompt to steer with, or `None` to stop."""

    def __init__(self, store: Store, live: Mapping[str, LiveRun]) -> None:
        self._index, self._live = ServedIndex(store), live
        self._listening: asyncio.Task[None] | None = None

    async def send(self, session: ServedSession, prompt: ClientPrompt | None) -> bool:
        """Send the signal, and return whether a run received it."""
        if run := self._live.get(session.id):
            return _deliver(run, prompt)
        payload = prompt and {"id": prompt.id, "message": prompt.message.model_dump()}
        if (id := await session.send_signal(json.dumps(payload))) is None:
            return False
        for left in reversed(range(_DELIVERY_POLLS)):
            await asyncio.sleep(_POLL_S)
            if not await session.is_signal_waiting(id, withdraw=not left):
                return True
        return False

    def listen(self) -> None:
        """One query serves all of this process's runs, for as long as it has any."""
        if self._listening is None or self._listening.done():
            self._listening = asyncio.create_task(self._poll())

    async def _poll(self) -> None:
        while self._live:
            await asyncio.sleep(_POLL_S)
            runs = {id: run for id, run in self._live.items() if run.agent}
            try:
                for session_id, text in await self._index.take_signals(runs) if runs else ():
                    sent = json.loads(text)
                    prompt = sent and ClientPrompt(sent["id"], UserMessage(**sent["message"]))
                    if not _deliver(runs[session_id], prompt):
                        await self._queue_for_next_run(runs[session_id], prompt)
            except CyclopsError as error:
                log.warning("A signal from another server process was not handled. %s", error)

    async def _queue_for_next_run(self, run: LiveRun, prompt: ClientPrompt) -> None:
        """The run ended while the signal was read, and its sender has been told that it arrived."""
        await run.ended.wait()
        async with run.session.lease():
            agent = Agent(session=run.session)
            await agent.aload()
            await agent.asteer(prompt.message)


def _deliver(run: LiveRun, prompt: ClientPrompt | None) -> bool:
    if prompt is not None:
        return run.steer(prompt)
    run.stop()
    return True
