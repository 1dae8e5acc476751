"""The events of a batch's calls. Tools run as tasks, but listeners hear one event at a time."""

import asyncio
from collections import deque

from cyclops.core._data.copies import copy_pending
from cyclops.core._data.events import (
    ApprovalRequiredEvent,
    ToolExecutionEndEvent,
    ToolExecutionStartEvent,
    ToolExecutionUpdateEvent,
)
from cyclops.core._data.messages import ToolResultMessage
from cyclops.core._loop.run import Run
from cyclops.core._loop.tool_calls import CallJob
from cyclops.toolkit import AgentToolResult, TextContent
from cyclops.toolkit._addons import call_soon

_CallEvent = ToolExecutionStartEvent | ToolExecutionUpdateEvent | ToolExecutionEndEvent


class CallEvents:
    """Any task may queue an event. Only the batch's own task calls `flush`, which emits them."""

    def __init__(self, run: Run) -> None:
        self._run, self._loop = run, asyncio.get_running_loop()
        self._queue: deque[_CallEvent | asyncio.Event] = deque()
        self._open: dict[str, str] = {}  # The names of the calls that have started, by id.
        self.wakeup = asyncio.Event()

    def wake(self) -> None:
        """Safe from any thread."""
        call_soon(self._loop, self.wakeup.set)

    def start(self, job: CallJob) -> None:
        call, edited = job.call, job.state.edited_arguments if job.state else None
        arguments = call.arguments if edited is None else edited
        self._queue.append(ToolExecutionStartEvent(call.id, call.name, arguments))

    def update(self, job: CallJob, partial: AgentToolResult) -> None:
        """Safe from any thread."""
        if not job.is_over:
            call = job.call
            self._queue.append(
                ToolExecutionUpdateEvent(call.id, call.name, call.arguments, partial)
            )
            self.wake()

    def end(self, job: CallJob, result: ToolResultMessage | None) -> None:
        if result is not None:
            outcome = AgentToolResult(content=result.content, details=result.details)
        elif self._run.has_failed_save:
            outcome = _unfinished("Stopped, because the session could not be saved.")
        elif self._run.failure_after_batch or self._run.token.is_cancelled:
            outcome = _unfinished("Stopped until the run is resumed.")
        else:
            outcome = _unfinished("Paused until a person answers.")
        is_error = result.is_error if result else self._run.has_failed_save
        self._queue.append(ToolExecutionEndEvent(job.call.id, job.call.name, outcome, is_error))

    async def until_heard(self) -> None:
        """Wait until the queued events have been emitted. Not for the batch's own task."""
        heard = asyncio.Event()
        self._queue.append(heard)
        self.wakeup.set()
        await heard.wait()

    async def flush(self) -> None:
        while self._queue:
            event = self._queue.popleft()
            if isinstance(event, asyncio.Event):
                event.set()
            elif event.type == "tool_execution_start":
                self._open[event.tool_call_id] = event.tool_name
                self._run.status.pending_tool_calls.add(event.tool_call_id)
                await self._run.emit(event)
            elif event.tool_call_id not in self._open:
                continue
            elif event.type == "tool_execution_update":
                await self._run.emit(event)
            else:
                await self._emit_end(event)

    async def emit_waiting(self, call_id: str) -> None:
        conversation = self._run.conversation
        if self._run.has_listeners:
            for waiting in list(conversation.waiting(conversation.journal.ids_under(call_id))):
                await self._run.emit(ApprovalRequiredEvent(copy_pending(waiting.shown)))

    async def _emit_end(self, event: ToolExecutionEndEvent) -> None:
        """Emit a call's end, and end any of its inner calls that ignored an abort."""
        journal, ends = self._run.conversation.journal, [event]
        for id in journal.ids_under(event.tool_call_id):
            if id in self._open and id != event.tool_call_id:
                cut_off = _unfinished("The call was cut off.")
                ends.insert(0, ToolExecutionEndEvent(id, self._open[id], cut_off, True))
        for each in ends:
            del self._open[each.tool_call_id]
            self._run.status.pending_tool_calls.discard(each.tool_call_id)
            await self._run.emit(each)


def _unfinished(text: str) -> AgentToolResult:
    return AgentToolResult(content=[TextContent(text=text)], details={"unfinished": True})
