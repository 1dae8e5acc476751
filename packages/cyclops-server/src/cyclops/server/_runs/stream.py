"""A run's steps for one client, made from the runner's events."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence

from cyclops.core import (
    AssistantMessage,
    PendingApproval,
    ToolResultMessage,
)
from cyclops.runner import RunEvent, Runner
from cyclops.server._http import bodies
from cyclops.server._http.failures import as_refusal
from cyclops.server._runs import notes
from cyclops.server._runs.steps import (
    Delta,
    End,
    Step,
    calls_step,
    reached_length_limit,
    result_step,
)

PausedAt = Callable[[Sequence[PendingApproval]], Awaitable[End]]


class SavedStream:
    """The answer to a request that is sent again, after its run has ended or paused."""

    is_repeat = True

    def __init__(self, steps: list[Step]) -> None:
        self._steps = steps

    async def batches(self) -> AsyncGenerator[list[Step], None]:
        yield self._steps


class RunStream:
    """The steps of the messages from `start` on. The run never waits for its reader."""

    is_repeat = False

    def __init__(
        self, runner: Runner, session_id: str, run_id: str | None, start: int, paused_at: PausedAt
    ) -> None:
        self._runner, self._session_id, self._run_id = runner, session_id, run_id
        self._start, self._paused_at = start, paused_at
        self._reply_id = ""
        self._pending: list[PendingApproval] = []

    async def require_started(self) -> None:
        """Wait until the prompt is saved. Raises the error of a run that failed before that."""
        async with contextlib.aclosing(self._events()) as events:
            first = await anext(events)
        if first.type == "agent_end" and first.status == "failed":
            await self._runner.result(self._session_id, first.run_id)

    async def batches(self) -> AsyncGenerator[list[Step], None]:
        """The last step is an `End`. An empty batch means that time has passed."""
        batches: asyncio.Queue[list[Step]] = asyncio.Queue(1)
        reading = asyncio.create_task(self._read_into(batches))
        try:
            batch: list[Step] = []
            while not (batch and isinstance(batch[-1], End)):
                batch = []
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(bodies.KEEP_ALIVE_S):
                        batch = await batches.get()
                yield batch
        finally:
            reading.cancel()

    def _events(self) -> AsyncGenerator[RunEvent, None]:
        return self._runner.events(self._session_id, run_id=self._run_id)

    async def _read_into(self, batches: "asyncio.Queue[list[Step]]") -> None:
        try:
            async with contextlib.aclosing(self._events()) as events:
                async for event in events:
                    if event.type == "agent_end":
                        end = await self._end(event.run_id, event.status, event.messages[-1:])
                    elif steps := list(self._steps_of(event)):
                        await batches.put(steps)
        except Exception as error:
            end = End(str(as_refusal(error)))
        await batches.put([end])

    def _steps_of(self, event: RunEvent) -> Iterator[Step]:
        if event.type == "approval_required":
            self._pending.append(event.call)
        elif getattr(event, "index", -1) < self._start:
            return
        elif event.type == "message_start":
            self._reply_id = notes.saved_id(event.index, event.message)
        elif event.type == "message_update":
            inner = event.assistant_message_event
            if inner.type == "text_delta":
                yield Delta("text", self._reply_id, inner.delta)
            elif inner.type == "thinking_delta":
                yield Delta("thinking", self._reply_id, inner.delta)
        elif event.type == "message_end" and isinstance(event.message, AssistantMessage):
            yield calls_step(self._reply_id, event.message)
        elif event.type == "message_end" and isinstance(event.message, ToolResultMessage):
            yield result_step(event.message)

    async def _end(self, run_id: str, status: str, last: Sequence[object]) -> End:
        if status == "failed":
            await self._runner.result(self._session_id, run_id)  # It raises the run's error.
        end = await self._paused_at(self._pending)
        is_cut_off = any(map(reached_length_limit, last))
        return end._replace(was_stopped=status == "aborted", reached_length_limit=is_cut_off)


Stream = SavedStream | RunStream
