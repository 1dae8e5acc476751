"""A run's use of a recording. It stands in for the innermost model call, under every feature."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from cyclops.core._data.errors import ConfigurationError, ProviderError, ReplayMismatch
from cyclops.core._data.events import AgentEvent
from cyclops.core._data.messages import AssistantMessage
from cyclops.core._data.stream_events import AssistantMessageEvent
from cyclops.core._data.usage import Usage
from cyclops.core._features.recording.outcome import Failure, Outcome, note_event
from cyclops.core._features.recording.parts import message_part, opening_parts
from cyclops.core._features.recording.recording import Recording, RecordingFeature
from cyclops.core._loop.run import Run
from cyclops.core._models.history import Round, RoundCache
from cyclops.core._models.reply_builder import OnEvent
from cyclops.core._models.request import CallModel, ModelRequest
from cyclops.toolkit import RunAborted
from cyclops.toolkit._addons import log

MakeCall = Callable[[Callable[[Usage], None]], CallModel]  # From who is to hear of its usage.

_WAIT_FOR_ABORT_S = 5


class Recorder(RecordingFeature):
    def __init__(self, run: Run, recording: Recording) -> None:
        self._run, self.recording, self._tape = run, recording, recording._open()
        self.replays = self._tape.replays
        self._history = RoundCache[int]()
        self._opening: tuple[object, list[int]] = None, []

    def around(self, make_call: MakeCall) -> CallModel:
        if self.replays:
            return self._replay
        return lambda request, on_event: self._record(make_call, request, on_event)

    async def window_of(
        self, ask: Callable[[ModelRequest], Awaitable[int]], request: ModelRequest
    ) -> int:
        """Only a local model's server knows its window, and a replay must not start that."""
        if self.replays:
            return self._tape.windows.get(str(request.model), request.model.context_window)
        self._tape.add_window(str(request.model), tokens := await ask(request))
        return tokens

    def on_event(self, event: AgentEvent) -> Awaitable[None] | None:
        return self._end_run() if event.type == "agent_end" and not self.replays else None

    async def _end_run(self) -> None:
        run = self._run
        above = run.parent.features.find(Recorder) if run.parent else None
        if isinstance(run.failure, ProviderError | ConfigurationError):
            log.warning("%s is not saved, because a model call failed.", self.recording._path)
            await asyncio.to_thread(self._tape.discard)
        elif above is None and isinstance(run.failure, asyncio.CancelledError):  # As by Ctrl-C.
            self._tape.discard()
        elif above is None and self.recording._saves_each_run:
            await asyncio.to_thread(self._tape.save)

    async def _record(
        self, make_call: MakeCall, request: ModelRequest, on_event: OnEvent
    ) -> AssistantMessage:
        numbers, began = self._numbers_of(request), time.monotonic()
        usage, noted, reply = list[Usage](), list[list[Any]](), AssistantMessage()

        def on_usage(used: Usage) -> None:
            usage.append(used)
            self._run.meter.add(used)

        def forward(event: AssistantMessageEvent) -> Awaitable[None]:
            nonlocal reply
            reply = getattr(event, "partial", reply)
            note_event(noted, event)
            return on_event(event)

        def keep(**ending: Any) -> None:
            spent = None if usage == [reply.usage] else usage
            self._tape.add_call(numbers, Outcome(reply=reply, usage=spent, events=noted, **ending))

        try:
            reply = await make_call(on_usage)(request, forward)
        except (ProviderError, ConfigurationError) as error:  # Compaction or a fallback may go on.
            keep(error=Failure.of(error))
            raise
        except (RunAborted, asyncio.CancelledError):
            keep(aborted_after_s=round(time.monotonic() - began, 1))
            raise
        except Exception:  # Such as from a `stream_fn`. It could not be replayed.
            self._tape.discard()
            raise
        keep()
        return reply

    async def _replay(self, request: ModelRequest, on_event: OnEvent) -> AssistantMessage:
        try:
            outcome = self._tape.take(self._numbers_of(request))
            await asyncio.sleep(0)  # A live call lets other tasks run, and some wait for that.
            try:
                reply = await outcome.play(on_event)
            finally:
                for used in [outcome.reply.usage] if outcome.usage is None else outcome.usage:
                    self._run.meter.add(used)
            if outcome.aborted_after_s is not None:
                await asyncio.sleep(outcome.aborted_after_s + _WAIT_FOR_ABORT_S)
                raise self._tape.mismatch("The recorded run was aborted here, and this was not.")
        except ReplayMismatch as mismatch:
            # Otherwise a sub-agent's mismatch would be just an error result to the agent above.
            above = self._run.parent
            while above is not None:
                above.fail(mismatch)
                above = above.parent
            raise
        if outcome.error is not None:
            raise outcome.error.to_error()
        return reply

    def _numbers_of(self, request: ModelRequest) -> list[int]:
        tape, model = self._tape, request.model
        tools = [(tool._parameters, tool.name, tool.description) for tool in request.tools]
        shape = request.system_prompt, request.may_call_tools, request.output_schema
        if (opening := (model, request.options, shape, tools)) != self._opening[0]:
            tape.hide([request.options.api_key, *(model.headers or {}).values()])
            self._opening = opening, list(map(tape.number_of, opening_parts(request)))

        def number(round: Round) -> list[int]:
            return [tape.number_of(message_part(each)) for each in (round[0], *round[1])]

        return self._opening[1] + self._history.convert(request.messages, number, True)
