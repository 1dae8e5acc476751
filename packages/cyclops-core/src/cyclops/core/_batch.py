"""The tool seam: each call of a reply gets exactly one result, or is held for approval."""

import asyncio
import contextlib
import copy
from collections import deque
from dataclasses import dataclass
from typing import Any

from cyclops.core import _events as events
from cyclops.core._approval import Deny, PendingApproval, denial_text
from cyclops.core._config import Settings
from cyclops.core._conversation import CallState
from cyclops.core._gates import Cleared, context_of, may_need_approval, pass_gates
from cyclops.core._hooks import AfterToolCallContext
from cyclops.core._messages import (
    AssistantMessage,
    ToolCallContent,
    ToolResultMessage,
    error_result,
    taint_of,
)
from cyclops.core._run import Run
from cyclops.toolkit import AgentToolResult, RunAborted, ToolContext
from cyclops.toolkit._cancellation import Interruptible, call_soon
from cyclops.toolkit._content import clean_text, to_result
from cyclops.toolkit._errors import describe_error
from cyclops.toolkit._runtime.threads import is_async, maybe_await
from cyclops.toolkit.tool import OUTCOME_UNKNOWN

_NOT_RUN = "The call was cancelled: the run was aborted before it started."
_ABORT_GRACE_S = 1


@dataclass(slots=True)
class _Job:
    call: ToolCallContent
    cleared: Cleared | None = None
    task: "asyncio.Task[None] | None" = None
    result: ToolResultMessage | None = None
    value: Any = None
    error: Exception | None = None


class Batch:
    """Tools run as tasks, but only `answer` emits, so listeners hear one event at a time."""

    def __init__(self, run: Run, reply: AssistantMessage) -> None:
        self._run, self._reply = run, reply
        self._taint = run.taint
        if run.messages[-1] is not reply:  # Resumed: later results are not what the model had read.
            position = max(i for i, each in enumerate(run.messages) if each is reply)
            self._taint = taint_of(run.messages[: position + 1])
        self._results: list[ToolResultMessage] = []
        self._updates: deque[events.ToolExecutionUpdateEvent] = deque()
        self._news = asyncio.Event()
        self._loop = asyncio.get_running_loop()

    async def answer(self, calls: list[ToolCallContent]) -> list[ToolResultMessage]:
        run = self._run
        one_by_one = run.settings.tool_execution == "sequential" or any(
            run.tools[call.name].sequential for call in calls if call.name in run.tools
        )
        forget = run.token._on_cancel(self._wake)
        for group in [[call] for call in calls] if one_by_one else [calls]:
            jobs = [job for call in group if (job := await self._admit(call))]
            for job in jobs:
                job.task = asyncio.create_task(self._execute(job))
                job.task.add_done_callback(lambda _: self._news.set())
            for job in jobs:
                await self._wait_for(job)
                await self._finish(job)
        forget()
        return self._results

    async def _admit(self, call: ToolCallContent) -> _Job | None:
        """The job to run, unless the call is held or finishes on the spot."""
        run, job = self._run, _Job(call)
        state, tool = run.conversation.calls.get(call.id), run.tools.get(call.name)
        # A held call gets no start event, so where one may be held the event waits for the gates.
        starts_late = may_need_approval(run, call, self._taint) or bool(state and state.approval)
        if not starts_late:
            await self._announce(call)
        if state and state.result and tool:
            job.result, job.value = state.result, state.result.text
            job.cleared = Cleared(tool, call.arguments, copy.deepcopy(call.arguments))
        elif state and state.started and not (tool and tool.idempotent):
            job.result = unfinished_result(call, state, run.settings)
        elif run.stop_reason == "max_iterations":
            job.result = error_result(call, "Not run: the limit on tool rounds was reached.")
        elif await self._gate(job) is not None:
            return None
        if starts_late:
            await self._announce(call)
        if job.result is None:
            return job
        await self._finish(job)
        return None

    async def _gate(self, job: _Job) -> PendingApproval | None:
        run = self._run
        try:
            with Interruptible(run.token):
                verdict = await pass_gates(run, self._reply, job.call, self._taint)
        except (RunAborted, asyncio.CancelledError) as error:
            run.fail(error)
            job.result = unfinished_result(
                job.call, run.conversation.calls.get(job.call.id), run.settings, _NOT_RUN
            )
        except Exception as error:
            job.result = error_result(job.call, self._error_text(error))
        else:
            if isinstance(verdict, PendingApproval):
                run.conversation.change("held", approval=verdict)
                await run.save()
                await run.emit(events.ApprovalRequiredEvent(verdict.model_copy(deep=True)))
                return verdict
            job.cleared = verdict
        return None

    async def _announce(self, call: ToolCallContent) -> None:
        self._run.state._pending_tool_calls.add(call.id)
        await self._run.emit(events.ToolExecutionStartEvent(call.id, call.name, call.arguments))

    async def _execute(self, job: _Job) -> None:
        run, call, cleared = self._run, job.call, job.cleared
        assert cleared is not None
        if not run.token.is_cancelled:
            run.conversation.change("started", call_id=call.id)
            await run.save()
        if run.token.is_cancelled:  # A failed save cancels too: no tool runs unjournalled.
            job.result, job.cleared = error_result(call, _NOT_RUN), None
            return
        context = ToolContext(
            tool_call_id=call.id,
            tool_name=call.name,
            cancellation=run.token,
            deps=run.agent.deps,
            memory=run.agent.memory,
            taint=self._taint,
            on_update=lambda partial: self._report(job, partial),
            _earlier_details=run.conversation.result_details,
        )
        try:
            with contextlib.ExitStack() as scopes:
                for scope in run.tool_scopes:
                    scopes.enter_context(scope(call.id))
                job.value = await cleared.tool.invoke(cleared.arguments, context)
            made = to_result(job.value, run.settings.max_result_chars)
            details = context._details or made.details
            fields: dict[str, Any] = {"content": made.content, "details": details}
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            text = self._error_text(error)
            if run.token.is_cancelled and isinstance(error, RunAborted | asyncio.CancelledError):
                fate = "" if is_async(cleared.tool._function) else OUTCOME_UNKNOWN
                text = f"The call was cancelled: the run was aborted. {fate}".strip()
            job.error = error if isinstance(error, Exception) else RuntimeError(text)
            fields = {"content": to_result(text).content, "details": {}, "is_error": True}
        if job.result is None:  # Otherwise it outlived an abort, and has been answered for.
            taint = tuple(sorted(context._marks))
            job.result = ToolResultMessage(
                tool_call_id=call.id, tool_name=call.name, taint=taint, **fields
            )
            run.conversation.change("ended", result=job.result)
            await run.save()

    def _report(self, job: _Job, partial: AgentToolResult) -> None:
        if job.result is None:
            call = job.call
            self._updates.append(
                events.ToolExecutionUpdateEvent(call.id, call.name, call.arguments, partial)
            )
            self._wake()

    def _wake(self) -> None:
        call_soon(self._loop, self._news.set)

    async def _wait_for(self, job: _Job) -> None:
        """Pass on progress until the job ends. One that ignores an abort is left behind."""
        run, deadline = self._run, None
        assert job.task is not None
        while True:
            self._news.clear()
            while self._updates:
                update = self._updates.popleft()
                if update.tool_call_id in run.state._pending_tool_calls:
                    await run.emit(update)
            if job.task.done():
                break
            if run.token.is_cancelled:
                deadline = deadline or self._loop.time() + _ABORT_GRACE_S
            try:
                async with asyncio.timeout_at(deadline):
                    await self._news.wait()
            except TimeoutError:
                break
            except asyncio.CancelledError as error:
                run.fail(error)
        if job.result is None:
            job.result = error_result(job.call, f"The run was aborted. {OUTCOME_UNKNOWN}")
            job.cleared = None

    async def _finish(self, job: _Job) -> None:
        run, call, result = self._run, job.call, job.result
        assert result is not None
        if job.cleared and (run.hooks or run.settings.after_tool_call):
            try:
                result = await self._after_hooks(job, job.cleared.shown, result)
            except (Exception, asyncio.CancelledError) as error:
                # The hook may be there to redact, so what it did not pass stays from the model.
                run.fail(error)
                result = error_result(call, "The tool ran, but a hook failed on its result.")
        if not result.is_error:
            run.values[id(result)] = job.value if result is job.result else result.text
        run.state._pending_tool_calls.discard(call.id)
        shown = AgentToolResult(content=result.content, details=result.details)
        await run.emit(events.ToolExecutionEndEvent(call.id, call.name, shown, result.is_error))
        await run.add(result)
        self._results.append(result)

    async def _after_hooks(
        self, job: _Job, args: dict[str, Any], result: ToolResultMessage
    ) -> ToolResultMessage:
        run, call = self._run, job.call
        if hook := run.settings.after_tool_call:
            shown = AgentToolResult(content=result.content, details=result.details)
            context = AfterToolCallContext(
                self._reply, call, args, context_of(run), shown, result.is_error
            )
            if (edit := await maybe_await(hook(context, run.token))) is not None:
                changes = {key: value for key, value in vars(edit).items() if value is not None}
                result = ToolResultMessage(**dict(result) | changes)
        if job.error is not None:
            await run.notify("on_tool_error", call.name, args, job.error)
        else:
            await run.notify("on_tool_end", call.name, args, result.text)
        return result

    def _error_text(self, error: BaseException) -> str:
        text, limit = clean_text(describe_error(error)), self._run.settings.max_result_chars
        return text if len(text) <= limit else f"{text[:limit]} [Cut.]"


def unfinished_result(
    call: ToolCallContent, state: CallState | None, settings: Settings, otherwise: str = ""
) -> ToolResultMessage:
    """The result of a call that an earlier run left open, and that will not run now."""
    if state and state.result and settings.after_tool_call:  # The hook may be there to redact.
        return error_result(call, "The tool ran, but its result never passed after_tool_call.")
    if state and state.started:
        return state.result or error_result(
            call, f"The call was cut off. {OUTCOME_UNKNOWN}", interrupted=True
        )
    if state and state.approval and state.decision is not True:
        reason = state.decision.reason if isinstance(state.decision, Deny) else ""
        return error_result(call, denial_text(call.name, reason))
    return error_result(call, otherwise or "The call was not run.")


async def close_open_batch(run: Run) -> None:
    """Answer what a pause or a crash left open, before the conversation moves on."""
    if batch := run.conversation.open_batch():
        for call in batch[1]:
            state = run.conversation.calls.get(call.id)
            await run.add(unfinished_result(call, state, run.settings))
