"""`ToolContext.call_tool`: the calls that a running tool makes, through the same gates."""

import asyncio
import contextlib
import json
from collections.abc import Mapping
from functools import partial
from typing import Any

from cyclops.core._conversation.changes import CallRemembered, InnerCallEnded, InnerCallMade
from cyclops.core._data.messages import ToolCallContent, ToolResultMessage
from cyclops.core._loop.call_events import CallEvents
from cyclops.core._loop.results import with_approval
from cyclops.core._loop.tool_calls import CallJob
from cyclops.toolkit import BaseTool, CancellationToken, RunAborted, ToolError, to_plain
from cyclops.toolkit._addons import InnerCallHeld, Interruptible, ReplayDiverged

_MAX_DEPTH = 16


async def execute(job: CallJob, events: CallEvents, depth: int = 0) -> None:
    """Run a job. It needs a task of its own, which ends once the result is recorded."""
    if not (job.tool and job.tool._is_replayable):
        await job.run.drain.enter(job.token)
    await job.execute(partial(events.update, job), partial(InnerCalls, job, events, depth))


class InnerCalls:
    """The inner calls of one call. Each is journalled under that call's id and its own number."""

    def __init__(self, outer: CallJob, events: CallEvents, depth: int) -> None:
        self.outer, self._events, self._depth = outer, events, depth
        self._conversation, self._loop = outer.run.conversation, asyncio.get_running_loop()
        self._count, self._is_closed, self._has_open_call = 0, False, False
        self._tasks: set[asyncio.Task[Any]] = set()
        self._last_sequential: asyncio.Task[Any] | None = None
        self._at_gates = asyncio.Lock()  # An approver is asked one question at a time.

    @property
    def is_inner(self) -> bool:
        return self.outer.is_inner

    @property
    def can_pause(self) -> bool:
        return self.outer.cannot_wait is None

    def has_unrepeated_calls(self) -> bool:
        return self._count < len(self._conversation.journal.state_of(self.outer.call.id).inner_ids)

    def remember(self, key: str, value: Any) -> Any:
        state = self._conversation.journal.state_of(self.outer.call.id)
        if key not in state.remembered:
            self._conversation.record(CallRemembered(self.outer.call.id, key, to_plain(value)))
        return state.remembered[key]

    async def call_tool(
        self, tool: BaseTool, arguments: Mapping[str, Any], cancellation: CancellationToken
    ) -> Any:
        # A sync tool calls this from its own event loop.
        if asyncio.get_running_loop() is not self._loop:
            work = self.call_tool(tool, arguments, cancellation)
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))
        call = self._journalled_call(tool, arguments)
        state = self._conversation.journal.state_of(call.id)
        if state.result is not None:
            self._note_in_outer_call(state.result)
            return _value_of(state.result, state.is_json)
        token = CancellationToken()
        unsubscribes = [t._on_cancel(token.cancel) for t in (cancellation, self.outer.run.token)]
        is_sequential = tool.sequential or self.outer.run.agent.tool_rules.one_at_a_time
        earlier = set(self._tasks) if is_sequential else self._tasks & {self._last_sequential}
        task = asyncio.create_task(self._answer(call, tool, token, earlier))
        self._tasks.add(task)
        self._last_sequential = task if is_sequential else self._last_sequential

        def forget(_: object) -> None:
            self._tasks.discard(task)
            for unsubscribe in unsubscribes:
                unsubscribe()
            if not task.cancelled():
                # Reading it stops asyncio from logging an error that nobody awaits.
                task.exception()

        task.add_done_callback(forget)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            token.cancel()
            raise

    async def wait_for_all(self) -> bool:
        self._is_closed = True
        if self._tasks:
            await asyncio.wait(self._tasks)
        return self._has_open_call

    def _note_in_outer_call(self, result: ToolResultMessage) -> None:
        self.outer.marks.update(result.taint)
        self.outer.sources.extend(result.sources)
        self.outer.has_unexpected_inner_error |= result.is_unexpected

    def _journalled_call(self, tool: BaseTool, arguments: Mapping[str, Any]) -> ToolCallContent:
        outer, journal = self.outer, self._conversation.journal
        if self._is_closed:
            raise ToolError(f"{tool.name} was not run: the call of {outer.call.name} is over.")
        if self._depth >= _MAX_DEPTH:
            raise ToolError(f"{tool.name} was not run: calls are nested {_MAX_DEPTH} deep.")
        if not isinstance(arguments, Mapping):
            raise ToolError(f"The arguments of {tool.name} must be an object of named values.")
        plain, made = to_plain(dict(arguments)), journal.state_of(outer.call.id).inner_ids
        self._count += 1
        if self._count <= len(made) and (before := journal.calls[made[self._count - 1]].call):
            if (before.name, before.arguments) == (tool.name, plain):
                return before
            if outer.tool and outer.tool._is_replayable:
                raise ReplayDiverged(
                    f"Call {self._count} was {before.name} before the run was resumed, and is now "
                    f"{tool.name} with other arguments. It was not run."
                )
            self._count = len(made) + 1
        call = ToolCallContent(id=f"{outer.call.id}/{self._count}", name=tool.name, arguments=plain)
        self._conversation.record(InnerCallMade(call))
        return call

    async def _answer(
        self,
        call: ToolCallContent,
        tool: BaseTool,
        token: CancellationToken,
        earlier: set["asyncio.Task[Any]"],
    ) -> Any:
        outer, events = self.outer, self._events
        is_replayable = bool(outer.tool and outer.tool._is_replayable)
        if earlier:
            await asyncio.wait(earlier)
            if self._has_open_call:  # It must not overtake the call that it was waiting for.
                raise InnerCallHeld(f"{call.name} waits behind a pending call.")
        cannot_wait = f"A call made by {outer.call.name} cannot wait for approval."
        async with self._at_gates:
            job = CallJob(
                outer.run,
                outer.reply,
                call,
                tool,
                outer.taint | outer.marks,
                token,
                outer.cannot_wait if is_replayable else cannot_wait,
                is_inner=True,
            )
            await job.prepare()
        if not (job.is_left_open or outer.is_over):
            events.start(job)
        if not job.is_over:
            with contextlib.suppress(RunAborted), Interruptible(token):
                await events.until_heard()
            await execute(job, events, self._depth + 1)
        if job.is_left_open or outer.is_over:
            self._has_open_call = True
            events.end(job, None)
            raise InnerCallHeld(f"{call.name} is pending.")
        assert job.result is not None
        result = job.result
        self._note_in_outer_call(result)
        self._conversation.record(InnerCallEnded(with_approval(result, job.state), job.is_json))
        await outer.run.save()
        events.end(job, result)
        events.wakeup.set()
        # A replay has only the saved form of a value, so a replayable tool always gets that form.
        if job.has_value and not (is_replayable or result.is_error):
            return job.value
        return _value_of(result, job.is_json)


def _value_of(result: ToolResultMessage, is_json: bool) -> Any:
    if result.is_error:
        raise ToolError(result.text)
    if any(block.type != "text" for block in result.content):
        return list(result.content)
    with contextlib.suppress(ValueError):  # A wrapper may have replaced the JSON with prose.
        if is_json:
            return json.loads(result.text)
    return result.text
