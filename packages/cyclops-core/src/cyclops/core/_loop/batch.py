"""Scheduling the tool calls of one reply. Each gets exactly one result, unless it is held."""

import asyncio
import functools
from collections import deque
from typing import Any

from cyclops.core._data import events
from cyclops.core._data.messages import (
    AssistantMessage,
    ToolCallContent,
    ToolResultMessage,
    taint_of,
)
from cyclops.core._loop.run import Run
from cyclops.core._loop.tool_calls import CallJob
from cyclops.toolkit import AgentToolResult
from cyclops.toolkit._cancellation import call_soon
from cyclops.toolkit.tool import OUTCOME_UNKNOWN

_ABORT_GRACE_S = 1


class Batch:
    """Tools run as tasks, but only `answer` emits, so listeners hear one event at a time."""

    def __init__(self, run: Run, reply: AssistantMessage) -> None:
        self._run, self._reply, self._taint = run, reply, run.taint
        if run.messages[-1] is not reply:
            # On a resume, ignore taint from results that came after this reply.
            position = max(i for i, each in enumerate(run.messages) if each is reply)
            self._taint = taint_of(run.messages[: position + 1])
        self._results: list[ToolResultMessage] = []
        self._values: list[Any] = []
        self._updates: deque[events.ToolExecutionUpdateEvent] = deque()
        self._wakeup = asyncio.Event()
        self._loop = asyncio.get_running_loop()

    async def answer(
        self, calls: list[ToolCallContent]
    ) -> tuple[list[ToolResultMessage], list[Any]]:
        """The results, and the values that the tools returned."""
        run, tools = self._run, self._run.setup.tools
        one_at_a_time = run.tool_rules.one_at_a_time or any(
            tools[call.name].sequential for call in calls if call.name in tools
        )
        unsubscribe = run.token._on_cancel(self._wake)
        for group in [[call] for call in calls] if one_at_a_time else [calls]:
            jobs = [job for call in group if (job := await self._prepare(call))]
            for job, task in [(job, self._start(job)) for job in jobs]:
                await self._wait_for(job, task)
                await self._finish(job)
        unsubscribe()
        return self._results, self._values

    async def _prepare(self, call: ToolCallContent) -> CallJob | None:
        """The job to run, unless the call is held or has its result already."""
        job = CallJob(self._run, self._reply, call, self._taint)
        state = self._run.conversation.calls.get(call.id)
        # A held call gets no start event, so where one may be held the event waits for the gates.
        starts_late = job.may_be_held
        if not starts_late:
            await self._emit_start(call)
        if not await job.prepare(state):
            return None
        if starts_late:
            await self._emit_start(call)
        if job.result is None:
            return job
        await self._finish(job)
        return None

    async def _emit_start(self, call: ToolCallContent) -> None:
        self._run.status.pending_tool_calls.add(call.id)
        await self._run.emit(events.ToolExecutionStartEvent(call.id, call.name, call.arguments))

    def _start(self, job: CallJob) -> "asyncio.Task[None]":
        task = asyncio.create_task(job.execute(functools.partial(self._report, job)))
        task.add_done_callback(lambda _: self._wakeup.set())
        return task

    def _report(self, job: CallJob, partial: AgentToolResult) -> None:
        if job.result is None:
            call = job.call
            update = events.ToolExecutionUpdateEvent(call.id, call.name, call.arguments, partial)
            self._updates.append(update)
            self._wake()

    def _wake(self) -> None:
        call_soon(self._loop, self._wakeup.set)

    async def _wait_for(self, job: CallJob, task: "asyncio.Task[None]") -> None:
        """Pass on progress until the job ends. One that ignores an abort is left behind."""
        run, deadline = self._run, None
        while True:
            self._wakeup.clear()
            while self._updates:
                update = self._updates.popleft()
                if update.tool_call_id in run.status.pending_tool_calls:
                    await run.emit(update)
            if task.done():
                break
            if run.token.is_cancelled:
                deadline = deadline or self._loop.time() + _ABORT_GRACE_S
            try:
                async with asyncio.timeout_at(deadline):
                    await self._wakeup.wait()
            except TimeoutError:
                break
            except asyncio.CancelledError as error:
                run.fail(error)
        if job.result is None:
            job.abandon(f"The run was aborted. {OUTCOME_UNKNOWN}")

    async def _finish(self, job: CallJob) -> None:
        run, call, result = self._run, job.call, await job.final_result()
        run.status.pending_tool_calls.discard(call.id)
        outcome = AgentToolResult(content=result.content, details=result.details)
        await run.emit(events.ToolExecutionEndEvent(call.id, call.name, outcome, result.is_error))
        await run.add(result)
        self._results.append(result)
        self._values.append(job.value if result is job.result else result.text)
