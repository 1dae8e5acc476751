"""A run's steps for one client, made from the runner's events."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from functools import partial

from cyclops.core import (
    AssistantMessage,
    PendingApproval,
    ToolResultMessage,
)
from cyclops.core._addons import Conversation, changes, changes_in
from cyclops.runner import RunEvent, Runner
from cyclops.server._conversations import ServedSession
from cyclops.server._http import bodies
from cyclops.server._http.failures import explanation_of, logged_refusal_for
from cyclops.server._runs import notes
from cyclops.server._runs.steps import (
    Delta,
    End,
    Result,
    State,
    Step,
    calls_step,
    reached_length_limit,
    result_step,
    saved_steps,
)

PausedAt = Callable[[Sequence[PendingApproval]], Awaitable[End]]


class Stream:
    """What one client is sent: for a repeat the saved steps from `start` on, and then `rest`.

    A slow reader never holds up the run.
    """

    def __init__(
        self, saved: Conversation, start: int, rest: "RunSteps | End", *, is_repeat: bool
    ) -> None:
        self.saved, self.start, self._rest = saved, start, rest
        self.is_repeat = is_repeat  # Then the client may have some of the steps already.
        # It waits until a new prompt is saved, and raises the error of one that was refused.
        self.started: Callable[[], Awaitable[None]] = partial(asyncio.sleep, 0)

    async def batches(self) -> AsyncGenerator[list[Step], None]:
        """The last step is an `End`. An empty batch means that time has passed."""
        if self.is_repeat and (earlier := list(saved_steps(self.saved.messages, self.start))):
            yield earlier
        if isinstance(self._rest, End):
            yield [self._rest]
            return
        batches: asyncio.Queue[list[Step]] = asyncio.Queue(1)
        reading = asyncio.create_task(self._rest.read_into(batches))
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


class RunSteps:
    """A run's steps for the messages from `start` on."""

    def __init__(
        self, runner: Runner, session: ServedSession, run_id: str, start: int, paused_at: PausedAt
    ) -> None:
        self._runner = runner
        self._session = session
        self._run_id = run_id
        self._start = start
        self._paused_at = paused_at
        self._reply_id = ""
        self._pending: list[PendingApproval] = []
        self.state_from: int | None = None  # The entry from which to look for a new shared state.

    async def require_started(self) -> None:
        """Wait until the prompt is saved. Raises the error of a run that failed before that."""
        async with contextlib.aclosing(self._events()) as events:
            first = await anext(events)
        if first.type == "agent_end" and first.status == "failed":
            await self._runner.result(self._session.id, first.run_id)

    def _events(self) -> AsyncGenerator[RunEvent, None]:
        return self._runner.events(self._session.id, run_id=self._run_id)

    async def read_into(self, batches: "asyncio.Queue[list[Step]]") -> None:
        try:
            async with contextlib.aclosing(self._events()) as events:
                async for event in events:
                    if event.type == "agent_end":
                        end = await self._end(event.run_id, event.status, event.messages[-1:])
                    elif steps := list(self._steps_of(event)):
                        has_result = isinstance(steps[0], Result)
                        await batches.put(
                            [*steps, *await self._new_state()] if has_result else steps
                        )
        except Exception as error:
            end = End(str(logged_refusal_for(error)))
        await batches.put([end])

    async def _new_state(self) -> list[State]:
        if (position := self.state_from) is None:
            return []
        texts = [entry.text for entry in await self._session.read_from(position) if entry.text]
        self.state_from = position + len(texts)
        found = changes_in([text for text in texts if notes.STATE in text])
        noted = [c for c in found if isinstance(c, changes.Noted) and c.key == notes.STATE]
        return [State(note.value["state"]) for note in noted[-1:]]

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
            yield result_step(event.index, event.message)

    async def _end(self, run_id: str, status: str, last: Sequence[object]) -> End:
        if status == "failed":
            try:
                await self._runner.result(self._session.id, run_id)
            except Exception as failure:
                return End(explanation_of(failure))
        end = await self._paused_at(self._pending)
        is_cut_off = any(map(reached_length_limit, last))
        return end._replace(was_stopped=status == "aborted", reached_length_limit=is_cut_off)
