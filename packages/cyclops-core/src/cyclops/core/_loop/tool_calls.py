"""The steps of one tool call, in an order that no middleware can change.

First come the gates. Inside the wrappers, the start is recorded, the tool runs, and its end is
recorded. The result is saved once the outermost wrapper has returned it.
"""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Protocol

from cyclops.core._conversation import changes
from cyclops.core._conversation.journal import CallState
from cyclops.core._data.citations import without_removed_text
from cyclops.core._data.errors import GuardrailError
from cyclops.core._data.messages import (
    AssistantMessage,
    Citation,
    Json,
    ToolCallContent,
    ToolResultMessage,
    error_result,
)
from cyclops.core._loop.approval import may_need_approval
from cyclops.core._loop.gates import Gates
from cyclops.core._loop.handoffs import HandoffTool
from cyclops.core._loop.layers import depth_of_source
from cyclops.core._loop.middleware import ToolCallRequest
from cyclops.core._loop.reconcile import Settled, reconcile, remember_arguments
from cyclops.core._loop.results import MAX_WHOLE_RESULT_CHARS, is_json, unfinished_result
from cyclops.core._loop.run import Run
from cyclops.toolkit import (
    AgentToolResult,
    Answer,
    BaseTool,
    CancellationToken,
    Deny,
    RequireApproval,
    RunAborted,
    ToolContext,
    ToolError,
    to_plain,
)
from cyclops.toolkit._addons import (
    MAX_RESULT_CHARS,
    OUTCOME_UNKNOWN,
    CallDenied,
    CallInRun,
    InnerCallHeld,
    Interruptible,
    NeedsAnswer,
    Resumed,
    clean_text,
    describe_error,
    log,
    new_idempotency_key,
    to_result,
)

_WRAP = "wrap_tool_call"
_NOT_RUN = "The call was cancelled: the run was aborted before it started."
# Saved with a call's start. A call without it, from an older release, has no journal to replay.
_REPLAYABLE = "replayable"


class InnerCallsOfJob(CallInRun, Protocol):
    async def wait_for_all(self) -> bool:
        """Whether any is left open."""


class _NoResult(BaseException):
    """The call waits or was cancelled. It is no `Exception`, so that wrappers let it through."""


class CallJob:
    """One call on its way to a result: `prepare`, and then `execute`.

    It may be left open instead, by a pause or a failed save, and then has no result.
    """

    has_unexpected_inner_error = False  # If it is true, this call's error may quote the inner one.
    runs_alone = False  # If it is true, the result joins the history as soon as the call ends.
    _request: ToolCallRequest
    _settled: Settled | None = None

    def __init__(
        self,
        run: Run,
        reply: AssistantMessage,
        call: ToolCallContent,
        tool: BaseTool | None,
        taint: frozenset[str],
        token: CancellationToken,
        cannot_wait: str | None,
        is_inner: bool = False,
    ) -> None:
        self.run, self.reply, self.call, self.tool, self.taint = run, reply, call, tool, taint
        self.cannot_wait, self.token, self.is_inner = cannot_wait, token, is_inner
        self._gates = Gates(run, reply, call, taint, cannot_wait, is_inner)
        self._wrappers = run.layers[_WRAP]
        self.marks: set[str] = set()  # The sources that taint its result.
        self.sources: list[Citation] = []  # What a reply can cite of its result.
        self.result: ToolResultMessage | None = None
        self.is_left_open = self.is_json = False
        self.has_value = False  # Whether `value` is what the tool returned, and nobody changed it.
        self.value: Any = None
        self._attempts = 0
        self._pack_details: Json = {}  # See `ToolContext._details`.
        self._from_tool: ToolResultMessage | None = None
        self._latest: ToolResultMessage | None = None  # The result as the last wrapper returned it.

    @property
    def is_over(self) -> bool:
        return self.result is not None or self.is_left_open

    @property
    def state(self) -> CallState | None:
        return self.run.conversation.journal.calls.get(self.call.id)

    @property
    def may_wait(self) -> bool:
        tool, state = self.tool, self.state
        return bool(state and (state.approval or state.asked)) or (
            tool is not None and may_need_approval(self.run, tool, self.taint)
        )

    async def prepare(self) -> None:
        """Take the call through its gates. If it is not over then, it is to be executed."""
        run, call, tool, state = self.run, self.call, self.tool, self.state
        # A handoff is made again, since it takes effect only in the run that adds its result.
        if state and state.result and tool and not isinstance(tool, HandoffTool):
            if state.ran or not self._wrappers:
                self.result = state.result
            else:  # The result was saved before any wrapper had seen it.
                self._request = self._gates.as_passed(
                    tool, state.edited_arguments or call.arguments
                )
                self._from_tool = state.result
            return
        try:
            with Interruptible(self.token):
                if state and state.started and not await self._may_run_again(state):
                    return
                request = await self._gates.pass_all(tool)
        except (RunAborted, asyncio.CancelledError) as error:
            if not self.is_inner:
                run.fail(error)
            self._cancel_before_start()
        except Exception as error:
            if isinstance(error, GuardrailError) or depth_of_source(error) is not None:
                run.fail(error)
            elif not isinstance(error, ToolError):
                log.warning("A check of %r failed, so it was not run", call.name, exc_info=True)
            text = self._error_text(error)
            if state and state.started:  # The refusal comes after part of its work was done.
                text = f"{text} It had begun before. {OUTCOME_UNKNOWN}"
            self.result = error_result(call, text, **_marks_of(error))
        else:
            if request is None:
                self.is_left_open = True
                if self.is_inner or not run.may_join_saves:
                    await run.save()
            else:
                self._request = request

    async def _may_run_again(self, state: CallState) -> bool:
        """Whether to rerun a call that a crash cut off. If not, this settles it."""
        call, tool, conversation = self.call, self.tool, self.run.conversation
        # Without the key that the call had, the service would not find it, and it would run twice.
        if tool and tool.reconcile and state.idempotency_key:
            self._settled = settled = await reconcile(conversation, call, tool, self._context())
            if settled:
                self._request = self._gates.as_passed(tool, settled.arguments)
                self.marks.update([tool.name] if tool.taints else ())
                return False
        is_replayable = tool and tool._is_replayable and _REPLAYABLE in state.remembered
        if not state.started or is_replayable or (tool and (tool.idempotent or tool.external)):
            return True
        self.result = unfinished_result(call, conversation, self.run.agent.tool_rules)
        return False

    async def execute(
        self,
        on_update: Callable[[AgentToolResult], None],
        inner_calls: Callable[[], InnerCallsOfJob],
    ) -> None:
        run, call = self.run, self.call
        try:
            if self._wrappers:
                invoke = partial(self._run_tool, on_update, inner_calls)
                result = self._final(await self._through_wrappers(0, invoke, self._request))
            else:
                result = await self._run_tool(on_update, inner_calls)
        except _NoResult:
            return await run.save() if self.is_left_open else None
        except asyncio.CancelledError as error:
            run.fail(error)
            return None if self.is_over else self.abandon()
        except Exception as error:
            result = self._after_failed_wrapper(error)
        if self.is_over:  # It outlived an abort, or a wrapper has swallowed a pause.
            return None
        if isinstance(self.tool, HandoffTool) and not (result.is_error or self._request.error):
            result = result.model_copy(update={"handoff": call.name})
        self.result = result
        if self.is_inner:  # The call that made it records its end.
            return None
        if self._wrappers and not (self.state and self.state.ran):
            run.conversation.record(changes.CallRan(call.id, list(result.taint), result.is_error))
        # The message is saved next, so this change need not be.
        if self.runs_alone and not run.has_listeners:
            return run.conversation.apply(changes.CallEnded(result))
        run.conversation.record(changes.CallEnded(result))
        return await run.save()

    def abandon(self) -> None:
        """Give up on a call that ignores an abort, or whose task was cancelled."""
        self.has_value, self.is_left_open = False, self.run.leaves_calls_open
        if not self.is_left_open:
            self.result = error_result(self.call, f"The run was aborted. {OUTCOME_UNKNOWN}")

    async def _through_wrappers(
        self,
        index: int,
        invoke: Callable[[], Awaitable[ToolResultMessage]],
        request: ToolCallRequest,
    ) -> ToolResultMessage:
        """With the first two arguments bound, this is the `call_next` of the layer before."""
        wrappers = self._wrappers
        if request is not self._request or request.arguments != request._checked_arguments:
            raise wrappers[index - 1].mistake(
                _WRAP, "must pass its call on unchanged. Use ChangeArguments in check_tool_call."
            )
        if self._attempts and not request.tool.idempotent:
            problem = f"called {request.name} again, but it is not marked idempotent."
            raise wrappers[index - 1].mistake(_WRAP, problem)
        if index == len(wrappers):
            self._attempts += 1
            if self._from_tool is None or self._attempts > 1:
                self._from_tool = await invoke()
            self._latest = self._from_tool
            return self._latest
        layer, call_next = wrappers[index], partial(self._through_wrappers, index + 1, invoke)
        try:
            answer: object = layer.middleware.wrap_tool_call(request, call_next, layer.context)
            if hasattr(answer, "__await__"):
                answer = await answer
        except Exception as error:
            layer.note_as_source(error)
            raise
        if answer is not self._latest or answer is None:
            if not isinstance(answer, ToolResultMessage):
                raise layer.wrong_return(_WRAP, answer, ToolResultMessage)
            # Paging only shortens what the model reads, so the tool's value is still valid.
            is_same = self._latest and (
                answer.unread_text or answer.content == self._latest.content
            )
            self.has_value = self.has_value and bool(is_same)
            self._latest = answer
        return answer

    def _final(self, result: ToolResultMessage) -> ToolResultMessage:
        """Rebuild a wrapper's result for this call, since it may have come from another call."""
        tool, content = self._request.tool, result.content
        is_short = (
            len(content) == 1
            and content[0].type == "text"
            and len(content[0].text) <= self._max_chars
        )
        if result is self._from_tool and is_short:
            return result
        if result.is_json is not None:
            self.is_json = result.is_json
        elif not self._attempts:
            self.is_json = inspect.signature(tool._function).return_annotation not in (str, "str")
        taint = self.marks.union(result.taint, [tool.name] if tool.taints else ())
        details = result.details
        if self._pack_details and isinstance(details, dict | None):
            # A file stays read, for example, though a wrapper has redacted its text.
            details = self._pack_details | (details or {})
        sources = result.sources or tuple(self.sources)
        if sources and not self.has_value:
            text = result.text + result.unread_text
            sources = tuple(without_removed_text(source, text) for source in sources)
        return ToolResultMessage(
            tool_call_id=self.call.id,
            tool_name=self.call.name,
            content=content and to_result(content, self._max_chars).content,
            details=details,
            is_error=result.is_error,
            is_unexpected=result.is_unexpected,
            taint=tuple(sorted(taint)),
            unread_text=result.unread_text,
            sources=sources,
        )

    def _after_failed_wrapper(self, error: BaseException) -> ToolResultMessage:
        """An error result without the tool's output, which the wrapper may have had to redact."""
        state, self.has_value = self.state, False
        if isinstance(error, ToolError):
            text = self._error_text(error)
            if state and state.ran and not state.ran.is_error:
                text = f"The tool ran, but its result was withheld: {text}"
        else:
            self.run.fail(error)
            text = "A hook or middleware failed, so the tool was not run."
            if state and (state.ran or state.result):
                text = "The tool ran, but a hook or middleware failed on its result."
        if state and state.started and not (state.ran or state.result):
            cause = text if isinstance(error, ToolError) else "The call was cut off."
            text = f"{cause} {OUTCOME_UNKNOWN}"
        return error_result(self.call, text, taint=tuple(sorted(self.marks)))

    async def _run_tool(
        self,
        on_update: Callable[[AgentToolResult], None],
        make_inner_calls: Callable[[], InnerCallsOfJob],
    ) -> ToolResultMessage:
        run, call = self.run, self.call
        if self.is_over or not await self._record_start(self._request.tool):
            raise _NoResult
        inner_calls = make_inner_calls()
        context = self._context(on_update=on_update, _in_run=inner_calls)
        try:
            fields = await self._invoke(context)
        finally:
            has_open_inner_call = await inner_calls.wait_for_all()
        if self.is_over or fields is None or has_open_inner_call:
            self.is_left_open = self.result is None
            raise _NoResult
        taint = tuple(sorted(self.marks))
        if self.sources:
            fields["sources"] = tuple(dict.fromkeys(self.sources))
        if self._wrappers:
            fields["is_json"] = self.is_json
            run.conversation.record(changes.CallRan(call.id, list(taint), "is_error" in fields))
            await run.save()
        return ToolResultMessage(tool_call_id=call.id, tool_name=call.name, taint=taint, **fields)

    def _context(self, **fields: Any) -> ToolContext:
        run, state = self.run, self.state
        return ToolContext(
            tool_call_id=self.call.id,
            tool_name=self.call.name,
            idempotency_key=(state and state.idempotency_key) or new_idempotency_key(),
            cancellation=self.token,
            deps=run.deps,
            memory=run.memory,
            taint=self.taint,
            _marks=self.marks,
            _details=self._pack_details,
            _earlier_details=run.conversation.result_details,
            _resumed=_resumed(state),
            **fields,
        )

    async def _invoke(self, context: ToolContext) -> Json | None:
        """The fields of the result, or `None` to leave the call open."""
        run, request = self.run, self._request
        tool, request.value, request.error = request.tool, None, None
        try:
            try:
                if self._settled:
                    request.value = self._settled.value
                else:
                    request.value = await tool.invoke(request._raw_arguments, context)
                self.value = request.value
            except NeedsAnswer as question:
                shown, state = to_plain(question.arguments), to_plain(question.state)
                self._gates.ask(RequireApproval(question.reason, "question"), shown, request, state)
                return None
            # Wrappers see the whole result, so that a cut cannot hide half a secret from them.
            made = to_result(
                self.value, MAX_WHOLE_RESULT_CHARS if self._wrappers else self._max_chars
            )
            self.has_value = True
            self.is_json = (self.is_inner or bool(self._wrappers)) and is_json(self.value)
            return {"content": made.content, "details": context._details or made.details}
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            is_cut_off = isinstance(error, RunAborted | asyncio.CancelledError)
            task = asyncio.current_task()
            if is_cut_off and task and task.cancelling() and not self.token.is_cancelled:
                raise  # A wrapper's own timeout, or the event loop is shutting down.
            if (is_cut_off or tool._is_replayable) and run.leaves_calls_open:
                return None
            if isinstance(error, InnerCallHeld) and tool._is_replayable:
                return None
            text = self._error_text(error)
            if is_cut_off and self.token.is_cancelled:
                outcome = "" if _is_safe_to_cut_off(request) else OUTCOME_UNKNOWN
                text = f"The call was cancelled: the run was aborted. {outcome}".strip()
            request.error = error if isinstance(error, Exception) else RuntimeError(text)
            self.has_value = False
            failed = {"content": to_result(text).content, "details": {}, "is_error": True}
            return failed | _marks_of(error, self.has_unexpected_inner_error)

    async def _record_start(self, tool: BaseTool) -> bool:
        """Save the call's start, and return whether it may run. After a failed save it may not."""
        conversation, id, state = self.run.conversation, self.call.id, self.state
        is_first_start = not ((state and state.started) or self.token.is_cancelled)
        if is_first_start:
            key = state.idempotency_key if state else ""
            now = time.time_ns() // 1_000_000
            conversation.record(changes.CallStarted(id, key or new_idempotency_key(), now))
            if tool.reconcile:
                remember_arguments(conversation, self.call, self._request._raw_arguments)
            if tool._is_replayable:
                conversation.record(changes.CallRemembered(id, _REPLAYABLE, True))
            await self.run.save()
        if not (self.token.is_cancelled or self.run.leaves_calls_open):
            return True
        if is_first_start and self.run.leaves_calls_open:
            conversation.record(changes.CallPostponed(id))
        if is_first_start and not self.run.leaves_calls_open:
            self.result = error_result(self.call, _NOT_RUN)
        else:
            self._cancel_before_start()
        return False

    def _cancel_before_start(self) -> None:
        run = self.run
        self.has_value, self.is_left_open = False, run.leaves_calls_open
        if not self.is_left_open:
            rules = run.agent.tool_rules
            self.result = unfinished_result(self.call, run.conversation, rules, _NOT_RUN)

    @property
    def _max_chars(self) -> int:
        limit = self.run.agent.tool_rules.max_result_chars
        return max(limit, MAX_WHOLE_RESULT_CHARS) if self.is_inner else limit

    def _error_text(self, error: BaseException) -> str:
        limit = min(self.run.agent.tool_rules.max_result_chars, MAX_RESULT_CHARS)
        text = clean_text(describe_error(error))
        return text if len(text) <= limit else f"{text[:limit]} [Cut.]"


def _marks_of(error: BaseException, may_quote_unexpected: bool = False) -> Json:
    is_expected = isinstance(error, ToolError | RunAborted | asyncio.CancelledError)
    is_unexpected = may_quote_unexpected or not is_expected
    return {"denied": isinstance(error, CallDenied), "is_unexpected": is_unexpected}


def _is_safe_to_cut_off(call: ToolCallRequest) -> bool:
    tool = call.tool
    return tool.idempotent if call._parsed is None else tool._is_safe_to_cut_off(call._parsed)


def _resumed(state: CallState | None) -> Resumed | None:
    if state is None or state.asked is None:
        return None
    if isinstance(state.answer, Answer):
        return Resumed(state.asked.state, state.answer.value)
    reason = state.answer.reason if isinstance(state.answer, Deny) else ""
    return Resumed(state.asked.state, denial=reason)
