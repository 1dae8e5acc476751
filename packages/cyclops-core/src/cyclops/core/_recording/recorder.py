"""A run's use of a recording. It stands in for the model's client, inside all middleware."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from cyclops.core._data.errors import ConfigurationError, ProviderError, ReplayMismatch
from cyclops.core._data.messages import AssistantMessage
from cyclops.core._data.stream_events import AssistantMessageEvent
from cyclops.core._data.usage import Usage
from cyclops.core._loop.run import Run
from cyclops.core._models.adapters.common.history import Round, RoundCache
from cyclops.core._models.client import ModelClient, OnUsage
from cyclops.core._models.reply_writer import OnEvent
from cyclops.core._models.request import ModelRequest
from cyclops.core._recording.outcome import Failure, Outcome, note_event
from cyclops.core._recording.parts import message_part, opening_parts
from cyclops.core._recording.recording import Recording
from cyclops.toolkit import RunAborted
from cyclops.toolkit._addons import log

_WAIT_FOR_ABORT_S = 5


class Recorder:
    def __init__(self, recording: Recording, is_outermost: bool) -> None:
        self.recording, self._tape, self._is_outermost = recording, recording._open(), is_outermost
        self._history = RoundCache[int]()
        self._opening: tuple[object, list[int]] = None, []

    def around(self, client: ModelClient, run: Run, provider_tools: Sequence[Any]) -> "Recorder":
        """Wrap the client of the agent that now answers."""
        self._client, self._parent, self._provider_tools = client, run.parent, provider_tools
        return self

    async def call(
        self, request: ModelRequest, on_event: OnEvent | None, on_usage: OnUsage
    ) -> AssistantMessage:
        return await (self._replay if self._tape.replays else self._record)(
            request, on_event, on_usage
        )

    async def context_window(self, request: ModelRequest) -> int:
        """Record the window too, so that a replay need not start a local model to learn it."""
        if self._tape.replays:
            return self._tape.windows.get(str(request.model), request.model.context_window)
        self._tape.add_window(
            str(request.model), tokens := await self._client.context_window(request)
        )
        return tokens

    async def end_run(self, run: Run) -> None:
        if self._tape.replays:
            return
        if isinstance(run.failure, ProviderError | ConfigurationError):
            log.warning("%s is not saved, because a model call failed.", self.recording._path)
            await asyncio.to_thread(self._tape.discard)
        # This is Ctrl-C.
        elif self._is_outermost and isinstance(run.failure, asyncio.CancelledError):
            self._tape.discard()
        elif self._is_outermost and self.recording._saves_each_run:
            await asyncio.to_thread(self._tape.save)

    async def _record(
        self, request: ModelRequest, on_event: OnEvent | None, on_usage: OnUsage
    ) -> AssistantMessage:
        began, client = time.monotonic(), self._client
        usage, noted, reply = list[Usage](), list[list[Any]](), AssistantMessage()

        def count(used: Usage) -> None:
            usage.append(used)
            on_usage(used)

        async def forward(event: AssistantMessageEvent) -> bool | None:
            nonlocal reply
            reply = getattr(event, "partial", reply)
            if event.type == "start":
                noted.clear()  # The earlier events came from a failed attempt.
            note_event(noted, event)
            return await (on_event or _ignore)(event)

        def keep(**ending: Any) -> None:
            # A key from a function is known only after the call.
            self._tape.hide([client.last_key])
            spent = None if usage == [reply.usage] else usage
            outcome = Outcome(reply=reply, usage=spent, events=noted, **ending)
            self._tape.add_call(self._numbers_of(request), outcome)

        try:
            reply = await client.call(request, on_event and forward, count)
        # Compaction or a fallback may recover from these.
        except (ProviderError, ConfigurationError) as error:
            keep(error=Failure.of(error))
            raise
        except (RunAborted, asyncio.CancelledError):
            keep(aborted_after_s=round(time.monotonic() - began, 1))
            raise
        except Exception:  # Other errors, such as from a user's adapter, cannot be replayed.
            self._tape.discard()
            raise
        keep()
        return reply

    async def _replay(
        self, request: ModelRequest, on_event: OnEvent | None, on_usage: OnUsage
    ) -> AssistantMessage:
        try:
            outcome = self._tape.take(self._numbers_of(request))
            await asyncio.sleep(0)  # A live call lets other tasks run, and some wait for that.
            try:
                reply = await outcome.play(on_event or _ignore)
            finally:
                for used in [outcome.reply.usage] if outcome.usage is None else outcome.usage:
                    on_usage(used)
            if outcome.aborted_after_s is not None:
                await asyncio.sleep(outcome.aborted_after_s + _WAIT_FOR_ABORT_S)
                raise self._tape.mismatch("The recorded run was aborted here, and this was not.")
        except ReplayMismatch as mismatch:
            # Otherwise a sub-agent's mismatch would be just an error result to the agent above.
            above = self._parent
            while above is not None:
                above.fail(mismatch)
                above = above.parent
            raise
        if outcome.error is not None:
            raise outcome.error.to_error()
        return reply

    def _numbers_of(self, request: ModelRequest) -> list[int]:
        tape, model = self._tape, request.model
        # Recordings list the agent's provider tools for a summary too, though it sends none.
        if request.purpose == "summary":
            request = request.replace(provider_tools=self._provider_tools)
        if (opening := vars(request) | {"messages": None}) != self._opening[0]:
            key = model.api_key if isinstance(model.api_key, str) else None
            tape.hide([key, *(model.headers or {}).values()])
            self._opening = opening, list(map(tape.number_of, opening_parts(request)))

        def number(round: Round) -> list[int]:
            return [tape.number_of(message_part(message)) for message in (round[0], *round[1])]

        return self._opening[1] + self._history.convert(request.messages, number, True)


async def _ignore(event: object) -> None:
    pass
