"""What a call must pass before it runs, in an order that no middleware can change.

It is validated, and then every `check_tool_call` sees it. A change of the arguments starts both
again. Approval comes last.
"""

import copy
from typing import Any

from cyclops.core._conversation.changes import CallAsked, CallDecided, CallHeld
from cyclops.core._conversation.journal import CallState
from cyclops.core._data.copies import copy_arguments
from cyclops.core._data.messages import AssistantMessage, Json, ToolCallContent
from cyclops.core._loop.approval import decide_now, reasons_of_tool
from cyclops.core._loop.handoffs import HandoffTool
from cyclops.core._loop.layers import Layer
from cyclops.core._loop.middleware import ChangeArguments, ToolCallRequest
from cyclops.core._loop.run import Run
from cyclops.toolkit import (
    BaseTool,
    Deny,
    PendingApproval,
    RequireApproval,
    ToolContext,
    ToolError,
    maybe_await,
)
from cyclops.toolkit._addons import CallDenied, is_denial, new_approval

EXTERNAL = RequireApproval("the tool is answered from outside", "external")
_CHECK = "check_tool_call"
_VERDICTS = (Deny, RequireApproval, ChangeArguments)


class Gates:
    """The gates of one call. `cannot_wait` says why it may not pause the run, if it may not."""

    def __init__(
        self,
        run: Run,
        reply: AssistantMessage,
        call: ToolCallContent,
        taint: frozenset[str],
        cannot_wait: str | None,
        is_inner: bool = False,
    ) -> None:
        self._run, self._reply, self._call, self._taint = run, reply, call, taint
        self._cannot_wait, self._is_inner = cannot_wait, is_inner

    async def pass_all(self, tool: BaseTool | None) -> ToolCallRequest | None:
        """Return the call to run, or `None` if it is pending. Any exception refuses the call."""
        call, journal = self._call, self._run.conversation.journal
        state = journal.calls.get(call.id) or CallState()
        if is_denial(state.decision):
            raise CallDenied(call.name, state.decision)
        if tool is None:
            raise ToolError(self._run.unknown_tool(call.name))
        if call.error:
            raise ToolError(call.error)
        if state.asked is not None:
            if tool.external and is_denial(state.answer):
                raise CallDenied(call.name, state.answer)
            return None if state.answer is None else self.as_passed(tool, state.asked.arguments)
        if state.pending is not None:
            is_approved = await self._is_approved(tool, state.pending)
            return await self.pass_all(tool) if is_approved else None

        approved = state.approved_arguments
        request, reasons = await self.check(tool, approved)
        shown = _arguments_to_show(request) if reasons or tool.external else {}
        if reasons and approved is None:
            await self._refuse_if_bound_to_fail(request)
            if not await self._is_approved(tool, new_approval(call.name, shown, reasons, call.id)):
                return None
            if journal.state_of(call.id).edited_arguments is not None:
                return await self.pass_all(tool)  # The checks have not seen these arguments yet.
            request = self.as_passed(tool, shown)
        if tool.external:
            self.ask(EXTERNAL, shown, request)
            return None
        return request

    async def check(
        self, tool: BaseTool, approved: Json | None = None
    ) -> tuple[ToolCallRequest, list[RequireApproval]]:
        """Run the checks, and return the final call and its reasons to need approval, if any."""
        raw = copy_arguments(self._call.arguments if approved is None else approved)
        if tool._prepare_arguments and approved is None:
            raw = await maybe_await(tool._prepare_arguments(raw))
        request = self._validated(tool, raw)
        if isinstance(tool, HandoffTool):
            tool.require_possible(self._run, request)
        layers, reasons = self._run.layers[_CHECK], list[RequireApproval]()
        have_changed: set[int] = set()
        index = reached = 0
        while index < len(layers):
            request.is_recheck = index < reached
            layer, index = layers[index], index + 1
            reached = max(reached, index)
            verdict = await layer.call(_CHECK, request, returns=_VERDICTS)
            if request.arguments != request._checked_arguments:
                raise layer.mistake(
                    _CHECK, "edited call.arguments. Return ChangeArguments instead."
                )
            if isinstance(verdict, Deny):
                raise CallDenied(request.name, verdict)
            if isinstance(verdict, RequireApproval) and verdict not in reasons:
                reasons.append(verdict)
            # What was approved runs exactly as it was shown.
            elif isinstance(verdict, ChangeArguments) and approved is None:
                changed = self._changed(request, verdict.arguments, layer)
                if changed.arguments != request.arguments:
                    if index in have_changed:
                        raise layer.mistake(_CHECK, "may change a call's arguments only once.")
                    have_changed.add(index)
                    request, reasons, index = changed, [], 0
        return request, reasons + await reasons_of_tool(self._run, request)

    def ask(
        self, reason: RequireApproval, shown: Json, request: ToolCallRequest, state: Any = None
    ) -> None:
        """Leave the call waiting for an `Answer`."""
        self._require_waiting()
        question = new_approval(request.name, shown, [reason], request.id)
        question = question.model_copy(update={"kind": "external"})
        self._run.conversation.record(CallAsked(question, request._raw_arguments, state))

    def as_passed(self, tool: BaseTool, arguments: Json) -> ToolCallRequest:
        """Make a request from arguments that passed the gates earlier."""
        return self._request(tool, copy_arguments(arguments), copy_arguments(arguments), None)

    def _changed(self, request: ToolCallRequest, new: object, layer: Layer) -> ToolCallRequest:
        if not isinstance(new, dict):
            raise layer.mistake(_CHECK, "must give ChangeArguments a dict of all the arguments.")
        # A validator may convert a value each time, so the unchanged ones stay as written.
        raw, seen = request._raw_arguments, request.arguments
        same = {key for key in raw if key in seen and new.get(key) == seen[key]}
        raw = {key: raw[key] if key in same else value for key, value in new.items()}
        return self._validated(request.tool, copy_arguments(raw))

    async def _is_approved(self, tool: BaseTool, pending: PendingApproval) -> bool:
        """Ask the approvers. If there are none, leave the call pending and return False."""
        if not (decision := await decide_now(self._run, tool, pending)):
            self._require_waiting()
        if decision or self._run.conversation.journal.state_of(self._call.id).pending is None:
            self._run.conversation.record(CallHeld(pending))
        if decision:
            self._run.conversation.record(CallDecided(self._call.id, copy.deepcopy(decision)))
        return bool(decision)

    async def _refuse_if_bound_to_fail(self, request: ToolCallRequest) -> None:
        conversation = self._run.conversation
        if not conversation.has_pending_calls:  # An earlier call may yet make this one possible.
            context: ToolContext = ToolContext(_earlier_details=conversation.result_details)
            await request.tool._refuse_if_bound_to_fail(request._raw_arguments, context)

    def _require_waiting(self) -> None:
        if self._cannot_wait:
            raise CallDenied(self._call.name, Deny(self._cannot_wait))

    def _validated(self, tool: BaseTool, raw: Json) -> ToolCallRequest:
        parsed = tool._parameters.parse(raw)
        return self._request(tool, tool._parameters.given(parsed), raw, parsed)

    def _request(self, tool: BaseTool, arguments: Json, raw: Json, parsed: Any) -> ToolCallRequest:
        call, layers = self._call, self._run.layers
        is_seen = layers[_CHECK] or layers["wrap_tool_call"]
        return ToolCallRequest(
            id=call.id,
            name=call.name,
            arguments=arguments,
            tool=tool,
            reply=self._reply,
            is_inner=self._is_inner,
            taint=self._taint,
            as_written=call,
            _raw_arguments=raw,
            _parsed=parsed,
            _checked_arguments=copy_arguments(arguments) if is_seen else arguments,
        )


def _arguments_to_show(request: ToolCallRequest) -> Json:
    """The validated arguments, or the raw ones if validating twice would change or mask them."""
    parameters = request.tool._parameters
    try:
        again = parameters.values(parameters.parse(request.arguments))
    except ToolError:
        return request._raw_arguments
    return request.arguments if again == request.values else request._raw_arguments
