"""The steps of one tool call, in an order that no feature can change.

Validate, `edit_arguments`, validate again, every `check_call`, resolve holds, journal the start,
`run_call`, journal the end, `edit_result`.
"""

import asyncio
import copy
import uuid
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from cyclops.core._conversation.changes import CallDecided, CallEnded, CallHeld, CallStarted
from cyclops.core._conversation.conversation import CallState, Conversation
from cyclops.core._data.approvals import PendingApproval, denial_text
from cyclops.core._data.events import ApprovalRequiredEvent
from cyclops.core._data.messages import (
    AssistantMessage,
    Json,
    ToolCallContent,
    ToolResultMessage,
    error_result,
)
from cyclops.core._loop.feature import Refuse, ValidCall
from cyclops.core._loop.run import Run, ToolRules
from cyclops.toolkit import AgentToolResult, BaseTool, RunAborted, ToolContext, ToolError
from cyclops.toolkit._cancellation import Interruptible
from cyclops.toolkit._content import clean_text, to_result
from cyclops.toolkit._errors import describe_error
from cyclops.toolkit._runtime.threads import is_async, maybe_await
from cyclops.toolkit.tool import OUTCOME_UNKNOWN

_NOT_RUN = "The call was cancelled: the run was aborted before it started."


class CallJob:
    """One call on its way to a result: `prepare`, then `execute`, then `final_result`."""

    def __init__(
        self, run: Run, reply: AssistantMessage, call: ToolCallContent, taint: frozenset[str]
    ) -> None:
        self._run, self._reply, self.call, self._taint = run, reply, call, taint
        self._tool = run.setup.tools.get(call.name)
        self._valid: ValidCall | None = None  # Set for a call that runs, or that ran earlier.
        self._error: Exception | None = None
        self.result: ToolResultMessage | None = None
        self.value: Any = None

    @property
    def may_be_held(self) -> bool:
        tool, state = self._tool, self._run.conversation.calls.get(self.call.id)
        features = self._run.features.overriding["may_hold"]
        return bool(state and state.approval) or (
            tool is not None and any(each.may_hold(tool, self._taint) for each in features)
        )

    async def prepare(self, state: CallState | None) -> bool:
        """Take the call through its gates. False if it is held. A refusal sets `result`."""
        run, call, tool = self._run, self.call, self._tool
        if state and state.result and tool:  # It ended before a crash.
            self.result, self.value = state.result, state.result.text
            self._valid = self._as_valid(tool, call.arguments)
            return True
        if state and state.started and not (tool and tool.idempotent):
            self.result = _unfinished_result(call, state, run.tool_rules)
            return True
        try:
            for feature in run.features.overriding["screen_call"]:
                if refusal := feature.screen_call(call):
                    self.result = error_result(call, refusal.text)
                    return True
            with Interruptible(run.token):
                outcome = await self._pass_gates(state)
        except (RunAborted, asyncio.CancelledError) as error:
            run.fail(error)
            state = run.conversation.calls.get(call.id)
            self.result = _unfinished_result(call, state, run.tool_rules, _NOT_RUN)
        except Exception as error:
            self.result = error_result(call, self._error_text(error))
        else:
            if isinstance(outcome, PendingApproval):
                run.conversation.record(CallHeld(outcome))
                await run.save()
                await run.emit(ApprovalRequiredEvent(outcome.model_copy(deep=True)))
                return False
            self._valid = outcome
        return True

    async def execute(self, on_update: Callable[[AgentToolResult], None]) -> None:
        run, call, valid = self._run, self.call, self._valid
        assert valid is not None
        if not run.token.is_cancelled:
            run.conversation.record(CallStarted(call.id))
            await run.save()
        if run.token.is_cancelled:  # A failed save cancels too, so no tool runs unjournalled.
            self.abandon(_NOT_RUN)
            return
        context = run.tool_rules.new_context(
            tool_call_id=call.id,
            tool_name=call.name,
            cancellation=run.token,
            taint=self._taint,
            on_update=on_update,
            _earlier_details=run.conversation.result_details,
        )
        try:
            self.value = await run.features.around("run_call", _invoke)(valid, context)
            made = to_result(self.value, run.tool_rules.max_result_chars)
            fields: Json = {"content": made.content, "details": context._details or made.details}
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            text = self._error_text(error)
            if run.token.is_cancelled and isinstance(error, RunAborted | asyncio.CancelledError):
                outcome = "" if is_async(valid.tool._function) else OUTCOME_UNKNOWN
                text = f"The call was cancelled: the run was aborted. {outcome}".strip()
            self._error = error if isinstance(error, Exception) else RuntimeError(text)
            fields = {"content": to_result(text).content, "details": {}, "is_error": True}
        if self.result is None:  # Otherwise it outlived an abort, and already has a result.
            taint = tuple(sorted(context._marks))
            self.result = ToolResultMessage(
                tool_call_id=call.id, tool_name=call.name, taint=taint, **fields
            )
            run.conversation.record(CallEnded(self.result))
            await run.save()

    def abandon(self, text: str) -> None:
        self.result, self._valid = error_result(self.call, text), None

    async def final_result(self) -> ToolResultMessage:
        result = self.result
        assert result is not None
        try:
            for feature in self._run.features.overriding["edit_result"]:
                if self._valid is not None:
                    result = await feature.edit_result(self._valid, result, self._error)
        except (Exception, asyncio.CancelledError) as error:
            # The edit may be there to redact, so the model must not read the unedited result.
            self._run.fail(error)
            result = error_result(self.call, "The tool ran, but a hook failed on its result.")
        return result

    async def _pass_gates(self, state: CallState | None) -> ValidCall | PendingApproval:
        """Raises to refuse, so a gate that breaks refuses too."""
        call, tool, features = self.call, self._tool, self._run.features.overriding
        if state and state.decision is not None and state.decision is not True:
            raise ToolError(denial_text(call.name, state.decision))
        if tool is None:
            known = ", ".join(self._run.setup.tools) or "none"
            raise ToolError(f"Error: Tool '{call.name}' not found. Available tools: {known}.")
        if call.error:
            raise ToolError(call.error)
        if state and state.approval and state.decision is None:
            return await self._resolve_hold(tool, state.approval)

        approved = state.approval if state else None
        raw = copy.deepcopy(approved.arguments if approved else call.arguments)
        if tool._prepare_arguments and not approved:
            raw = await maybe_await(tool._prepare_arguments(raw))
        valid = self._validate(tool, raw)
        for feature in features["edit_arguments"]:
            edited, seen = await feature.edit_arguments(valid), valid.arguments
            # What was approved runs exactly as it was shown.
            if edited is not None and edited != seen and not approved:
                # A validator may convert a value each time, so unedited ones stay as written.
                same = {key for key in raw if key in seen and edited.get(key) == seen[key]}
                raw = {key: raw[key] if key in same else value for key, value in edited.items()}
                valid = self._validate(tool, raw)

        reasons = []
        for feature in features["check_call"]:
            if isinstance(verdict := await feature.check_call(valid), Refuse):
                raise ToolError(verdict.text)
            reasons += [verdict.reason] if verdict else []
        if approved or not reasons:
            return valid
        held = PendingApproval(
            id=uuid.uuid4().hex[:16],
            name=call.name,
            arguments=valid.arguments if _survives_validation(valid) else raw,
            reason="; ".join(reasons),
            tool_call_id=call.id,
        )
        return await self._resolve_hold(tool, held)

    async def _resolve_hold(
        self, tool: BaseTool, held: PendingApproval
    ) -> ValidCall | PendingApproval:
        for feature in self._run.features.overriding["decide"]:
            decision = await feature.decide(held.model_copy(deep=True))
            if decision is True:
                self._run.conversation.record(CallHeld(held))
                self._run.conversation.record(CallDecided(held.tool_call_id, True))
                return self._as_valid(tool, held.arguments)
            if decision is not None:
                raise ToolError(denial_text(held.name, decision))
        return held

    def _validate(self, tool: BaseTool, raw: Json) -> ValidCall:
        parsed = tool._parameters.parse(raw)
        arguments = tool._parameters.given(parsed)
        return ValidCall(self.call, tool, self._reply, self._taint, arguments, raw, parsed)

    def _as_valid(self, tool: BaseTool, arguments: Json) -> ValidCall:
        """For arguments that passed the gates earlier."""
        copies = copy.deepcopy(arguments), copy.deepcopy(arguments)
        return ValidCall(self.call, tool, self._reply, self._taint, *copies)

    def _error_text(self, error: BaseException) -> str:
        text, limit = clean_text(describe_error(error)), self._run.tool_rules.max_result_chars
        return text if len(text) <= limit else f"{text[:limit]} [Cut.]"


def results_for_open_calls(
    conversation: Conversation, rules: ToolRules
) -> Iterator[ToolResultMessage]:
    """Answers for what a pause or a crash left open, so that the conversation can move on."""
    if batch := conversation.open_batch():
        for call in batch[1]:
            yield _unfinished_result(call, conversation.calls.get(call.id), rules)


def _unfinished_result(
    call: ToolCallContent, state: CallState | None, rules: ToolRules, otherwise: str = ""
) -> ToolResultMessage:
    """The result of a call that an earlier run left open, and that will not run now."""
    if state and state.result and rules.unedited_result_text:
        return error_result(call, rules.unedited_result_text)
    if state and state.started:
        cut_off = f"The call was cut off. {OUTCOME_UNKNOWN}"
        return state.result or error_result(call, cut_off, interrupted=True)
    if state and state.approval and state.decision is not True:
        return error_result(call, denial_text(call.name, state.decision))
    return error_result(call, otherwise or "The call was not run.")


def _invoke(call: ValidCall, context: ToolContext) -> Awaitable[Any]:
    return call.tool.invoke(call.raw_arguments, context)


def _survives_validation(call: ValidCall) -> bool:
    """False where a validator converts a value again, or a type such as `SecretStr` masks it."""
    parameters = call.tool._parameters
    try:
        return parameters.values(parameters.parse(call.arguments)) == parameters.values(call.parsed)
    except ToolError:
        return False
