"""Scheduling the tool calls of one reply. Each gets exactly one result, unless it is left open."""

import asyncio

from cyclops.core._data.messages import (
    AssistantMessage,
    ToolCallContent,
    ToolResultMessage,
    taint_of,
)
from cyclops.core._loop.approval import keeps_waiting
from cyclops.core._loop.call_events import CallEvents
from cyclops.core._loop.inner_calls import execute
from cyclops.core._loop.results import for_history
from cyclops.core._loop.run import Run
from cyclops.core._loop.tool_calls import CallJob

_ABORT_GRACE_S = 1


class Batch:
    def __init__(self, run: Run, reply: AssistantMessage) -> None:
        self._run, self._reply, self._taint = run, reply, run.taint
        if run.messages[-1] is not reply:
            # On a resume, ignore taint from results that came after this reply.
            position = max(i for i, each in enumerate(run.messages) if each is reply)
            self._taint = taint_of(run.messages[: position + 1])
        self._results: list[ToolResultMessage] = []
        self._events = CallEvents(run)

    async def answer(self, calls: list[ToolCallContent]) -> list[ToolResultMessage]:
        run, tools = self._run, self._run.tools
        one_at_a_time = run.agent.tool_rules.one_at_a_time or any(
            tools[call.name].sequential for call in calls if call.name in tools
        )
        unsubscribe = run.token._on_cancel(self._events.wake)
        for group in [[call] for call in calls] if one_at_a_time else [calls]:
            jobs = [job for call in group if (job := await self._prepare(call))]
            for job, task in [(job, self._start(job, len(jobs) == 1)) for job in jobs]:
                await self._wait_for(job, task)
                await self._finish(job)
        unsubscribe()
        return self._results

    async def _prepare(self, call: ToolCallContent) -> CallJob | None:
        """Make the job to run. Returns `None` if the call is pending or already has its result."""
        run, cannot_wait = self._run, None
        if not run.can_pause:
            cannot_wait = "A sub-agent cannot wait for approval."
        elif not run.is_in_history(call.id):
            cannot_wait = "The history was changed, so the call cannot wait for approval."
        tool = run.tools.get(call.name)
        if tool and not cannot_wait and keeps_waiting(run, tool, call.id):
            await self._events.emit_waiting(call.id)
            return None
        job = CallJob(run, self._reply, call, tool, self._taint, run.token, cannot_wait)
        # A pending call gets no start event, so for one that might wait, the gates come first.
        starts_late = job.may_wait
        if not starts_late:
            await self._emit_start(job)
        await job.prepare()
        if starts_late and not job.is_left_open:
            await self._emit_start(job)
        if not job.is_over:
            return job
        await self._finish(job)
        return None

    async def _emit_start(self, job: CallJob) -> None:
        self._events.start(job)
        await self._events.flush()

    def _start(self, job: CallJob, runs_alone: bool) -> "asyncio.Task[None]":
        async def execute_and_wake() -> None:
            try:
                await execute(job, self._events)
            finally:  # A done callback would take one more iteration of the event loop.
                self._events.wakeup.set()

        job.runs_alone = runs_alone
        return asyncio.create_task(execute_and_wake())

    async def _wait_for(self, job: CallJob, task: "asyncio.Task[None]") -> None:
        """Pass on events until the job ends. One that ignores an abort is left behind."""
        run, events, deadline = self._run, self._events, None
        while True:
            events.wakeup.clear()
            await events.flush()
            if task.done():
                break
            if run.token.is_cancelled:
                deadline = deadline or task.get_loop().time() + _ABORT_GRACE_S
            try:
                if deadline is None:
                    await events.wakeup.wait()
                else:
                    async with asyncio.timeout_at(deadline):
                        await events.wakeup.wait()
            except TimeoutError:
                break
            except asyncio.CancelledError as error:
                run.fail(error)
        if not job.is_over:
            job.abandon()

    async def _finish(self, job: CallJob) -> None:
        run, events = self._run, self._events
        if job.is_left_open:
            events.end(job, None)
            await events.flush()
            await events.emit_waiting(job.call.id)
            return
        assert job.result is not None
        result = for_history(job.result, run.conversation)
        events.end(job, result)
        await events.flush()
        await run.add(result)
        self._results.append(result)
        if job.has_value and not result.is_error:
            run.tool_values[id(result)] = job.value
