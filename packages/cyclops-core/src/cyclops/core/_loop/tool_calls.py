"""The steps of one tool call, in an order that no feature can change.

The gates, journal the start, `run_call`, journal the end, `edit_result`.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from cyclops.core._conversation.changes import CallEnded, CallPostponed, CallRemembered, CallStarted
from cyclops.core._conversation.journal import CallState
from cyclops.core._data.messages import (
    AssistantMessage,
    Json,
    ToolCallContent,
    ToolResultMessage,
    error_result,
)
from cyclops.core._loop.feature import ValidCall
from cyclops.core._loop.gates import Gates
from cyclops.core._loop.results import unfinished_result
from cyclops.core._loop.run import Run
from cyclops.toolkit import (
    AgentToolResult,
    Answer,
    BaseTool,
    CancellationToken,
    Deny,
    RunAborted,
    ToolContext,
    ToolError,
    to_plain,
)
from cyclops.toolkit._addons import (
    OUTCOME_UNKNOWN,
    CallInRun,
    InnerCallHeld,
    Interruptible,
    NeedsAnswer,
    Resumed,
    clean_text,
    describe_error,
    to_result,
)

MAX_WHOLE_RESULT_CHARS = 20_000_000
_NOT_RUN = "The call was cancelled: the run was aborted before it started."
# Saved with a call's start. A call without it, from an older release, has no journal to replay.
_REPLAYABLE = "replayable"


class InnerCallsOfJob(CallInRun, Protocol):
    async def wait_for_all(self) -> bool:
        """Whether any is left open."""


class CallJob:
    """One call on its way to a result: `prepare`, then `execute`, then `final_result`.

    It may be left open instead, by a pause or a failed save, and then has no result.
    """

    is_inner = False
    runs_alone = False  # Then its result joins the history as soon as it ends.

    def __init__(
        self,
        run: Run,
        reply: AssistantMessage,
        call: ToolCallContent,
        tool: BaseTool | None,
        taint: frozenset[str],
        token: CancellationToken,
        cannot_wait: str | None,
    ) -> None:
        self.run, self.reply, self.call, self.tool, self.taint = run, reply, call, tool, taint
        self.cannot_wait, self._token = cannot_wait, token
        self._gates = Gates(run, reply, call, taint, cannot_wait)
        self._valid: ValidCall | None = None  # Set for a call that runs, or that ran earlier.
        self._error: Exception | None = None
        self.marks: set[str] = set()  # The sources that taint its result.
        self.result: ToolResultMessage | None = None
        self.value: Any = None
        self.is_left_open = False

    @property
    def is_over(self) -> bool:
        return self.result is not None or self.is_left_open

    @property
    def state(self) -> CallState | None:
        return self.run.conversation.journal.calls.get(self.call.id)

    @property
    def may_be_held(self) -> bool:
        tool, state = self.tool, self.state
        return bool(state and (state.approval or state.asked)) or (
            tool is not None and self.run.features.may_hold(tool, self.taint)
        )

    async def prepare(self) -> None:
        """Take the call through its gates. If it is not over then, it is to be executed."""
        run, call, tool, state = self.run, self.call, self.tool, self.state
        if state and state.result and tool:  # It ended before a crash.
            self.result, self.value = state.result, state.result.text
            self._valid = self._gates.as_valid(tool, state.edited_arguments or call.arguments)
            return
        if state and state.started:
            is_replayable = tool and tool._is_replayable and _REPLAYABLE in state.remembered
            if not (is_replayable or (tool and (tool.idempotent or tool.external))):
                self.result = unfinished_result(call, run.conversation, run.tool_rules)
                return
        try:
            for feature in run.features.overriding["screen_call"]:
                if refusal := feature.screen_call(call):
                    raise ToolError(refusal.text)
            with Interruptible(self._token):
                self._valid = await self._gates.pass_all(tool)
        except (RunAborted, asyncio.CancelledError) as error:
            if not self.is_inner:
                run.fail(error)
            self._cancel_before_start()
        except Exception as error:
            text = self._error_text(error)
            if state and state.started:  # The refusal comes after part of its work was done.
                text = f"{text} It had begun before. {OUTCOME_UNKNOWN}"
            self.result = error_result(call, text)
        else:
            if self._valid is None:
                self.is_left_open = True
                await run.save()

    async def execute(
        self, on_update: Callable[[AgentToolResult], None], inner_calls: InnerCallsOfJob
    ) -> None:
        run, call, valid = self.run, self.call, self._valid
        assert valid is not None
        if not await self._journal_start(valid.tool):
            return
        context = ToolContext(
            tool_call_id=call.id,
            tool_name=call.name,
            cancellation=self._token,
            deps=run.deps,
            memory=run.memory,
            taint=self.taint,
            on_update=on_update,
            _marks=self.marks,
            _earlier_details=run.conversation.result_details,
            _resumed=_resumed(self.state),
            _in_run=inner_calls,
        )
        fields = await self._run_tool(valid, context)
        has_open_inner_call = await inner_calls.wait_for_all()
        if self.is_over:  # It outlived an abort.
            return
        if fields is None or has_open_inner_call:
            self.is_left_open = True
        else:
            taint = tuple(sorted(self.marks))
            self.result = ToolResultMessage(
                tool_call_id=call.id, tool_name=call.name, taint=taint, **fields
            )
            if self.is_inner:  # Its value is journalled once hooks have edited it.
                return
            if self.runs_alone and run.may_join_saves:  # Saving the message will say as much.
                run.conversation.apply(CallEnded(self.result))
                return
            run.conversation.record(CallEnded(self.result))
        await run.save()

    def abandon(self) -> None:
        """Give up on a call that ignores an abort."""
        self._valid, self.is_left_open = None, self.run.has_failed_save
        if not self.is_left_open:
            self.result = error_result(self.call, f"The run was aborted. {OUTCOME_UNKNOWN}")

    async def final_result(self) -> ToolResultMessage:
        result = self.result
        assert result is not None
        try:
            for feature in self.run.features.overriding["edit_result"]:
                if self._valid is not None:
                    result = await feature.edit_result(self._valid, result, self._error)
        except (Exception, asyncio.CancelledError) as error:
            # The edit may be there to redact, so the model must not read the unedited result.
            self.run.fail(error)
            result = error_result(self.call, "The tool ran, but a hook failed on its result.")
        return result

    async def _journal_start(self, tool: BaseTool) -> bool:
        """Whether the call may start. A failed save cancels too, so none runs unjournalled."""
        conversation, id, state = self.run.conversation, self.call.id, self.state
        is_first_start = not ((state and state.started) or self._token.is_cancelled)
        if is_first_start:
            conversation.record(CallStarted(id))
            if tool._is_replayable:
                conversation.record(CallRemembered(id, _REPLAYABLE, True))
            await self.run.save()
        if not (self._token.is_cancelled or self.run.has_failed_save):
            return True
        if is_first_start and self.run.has_failed_save:
            conversation.record(CallPostponed(id))
        if is_first_start and not self.run.has_failed_save:
            self.result, self._valid = error_result(self.call, _NOT_RUN), None
        else:
            self._cancel_before_start()
        return False

    def _cancel_before_start(self) -> None:
        run = self.run
        self._valid, self.is_left_open = None, run.has_failed_save
        if not self.is_left_open:
            self.result = unfinished_result(self.call, run.conversation, run.tool_rules, _NOT_RUN)

    async def _run_tool(self, valid: ValidCall, context: ToolContext) -> Json | None:
        """The fields of the result, or `None` to leave the call open."""
        run, rules = self.run, self.run.tool_rules
        limit = rules.max_result_chars
        if self.is_inner or rules.fit_result:
            limit = max(limit, MAX_WHOLE_RESULT_CHARS)
        try:
            try:
                self.value = await run.features.around("run_call", _invoke)(valid, context)
            except NeedsAnswer as question:
                shown, state = to_plain(question.arguments), to_plain(question.state)
                self._gates.ask(question.reason, shown, valid, state)
                return None
            made = to_result(self.value, limit)
            return {"content": made.content, "details": context._details or made.details}
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            is_cut_off = isinstance(error, RunAborted | asyncio.CancelledError)
            if run.has_failed_save and (is_cut_off or valid.tool._is_replayable):
                return None
            if isinstance(error, InnerCallHeld) and valid.tool._is_replayable:
                return None
            text = self._error_text(error)
            if is_cut_off and self._token.is_cancelled:
                outcome = "" if _is_safe_to_cut_off(valid) else OUTCOME_UNKNOWN
                text = f"The call was cancelled: the run was aborted. {outcome}".strip()
            self._error = error if isinstance(error, Exception) else RuntimeError(text)
            return {"content": to_result(text).content, "details": {}, "is_error": True}

    def _error_text(self, error: BaseException) -> str:
        text, limit = clean_text(describe_error(error)), self.run.tool_rules.max_result_chars
        return text if len(text) <= limit else f"{text[:limit]} [Cut.]"


def _invoke(call: ValidCall, context: ToolContext) -> Awaitable[Any]:
    return call.tool.invoke(call.raw_arguments, context)


def _is_safe_to_cut_off(call: ValidCall) -> bool:
    tool = call.tool
    return tool.idempotent if call.parsed is None else tool._is_safe_to_cut_off(call.parsed)


def _resumed(state: CallState | None) -> Resumed | None:
    if state is None or state.asked is None:
        return None
    if isinstance(state.answer, Answer):
        return Resumed(state.asked.state, state.answer.value)
    reason = state.answer.reason if isinstance(state.answer, Deny) else ""
    return Resumed(state.asked.state, denial=reason)
