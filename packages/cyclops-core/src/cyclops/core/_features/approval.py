"""Holding calls that need a person's approval, and answering them without a pause."""

import contextlib

from cyclops.core._data.approvals import REASON_SEPARATOR, causes_in, denial_text
from cyclops.core._data.messages import AssistantMessage, ToolCallContent, ToolResultMessage
from cyclops.core._loop.feature import Feature, Hold, ValidCall
from cyclops.core._loop.run import Run
from cyclops.toolkit import Approve, BaseTool, Deny, PendingApproval, ToolError, maybe_await
from cyclops.toolkit._addons import Approver, Decision, problem_with_decision

_REPEAT = "an identical call was cut off, and may already have taken effect"
_REDO = "an identical call was made before the conversation was edited or regenerated"


class Approval(Feature):
    """For a sub-agent, its parent's approver answers before its own."""

    def __init__(self, run: Run, approver: Approver | None) -> None:
        self._above = above = run.parent.features.find(Approval) if run.parent else None
        self._run = run
        self._approver: Approver | None = (above._approver if above else None) or approver

    def may_hold(self, tool: BaseTool, taint: frozenset[str]) -> bool:
        return bool(tool.requires_approval or self._interrupted() or self._undone())

    async def check_call(self, call: ValidCall) -> Hold | None:
        reasons, tool = [], call.tool
        if tool.requires_approval and await tool._flag_is_set(tool.requires_approval, call.parsed):
            reasons.append("the tool requires approval")
        interrupted, undone = self._interrupted(), self._undone()
        if interrupted and not tool.idempotent and _is_among(call, interrupted):
            reasons.append(_REPEAT)
        elif undone and not (tool.idempotent or tool.external) and _is_redo(call, undone):
            reasons.append(_REDO)
        return Hold(REASON_SEPARATOR.join(reasons)) if reasons else None

    async def decide(self, held: PendingApproval) -> Decision | None:
        if self._has_standing_approval(held):
            return True
        if self._approver is None:
            return None
        with self._run.meter.paused():  # Waiting for a person spends no budget.
            decision = await maybe_await(self._approver(held))
        if isinstance(decision, Approve) and (problem := problem_with_decision(decision, held.id)):
            raise ToolError(problem)
        return decision if isinstance(decision, Deny | Approve) else decision is True

    def _interrupted(self) -> list[ToolCallContent]:
        own = self._run.conversation.journal.interrupted
        return own + self._above._interrupted() if self._above else own

    def _undone(self) -> list[ToolCallContent]:
        return self._run.conversation.journal.undone

    def _has_standing_approval(self, held: PendingApproval) -> bool:
        standing = self._run.conversation.journal.standing
        causes = causes_in(held.reason)
        is_covered = not {_REPEAT, _REDO} & {*causes} and all(
            (held.name, c) in standing for c in causes
        )
        return is_covered and not self._was_denied(held)

    def _was_denied(self, held: PendingApproval) -> bool:
        """Whether a person has refused this very call earlier in the conversation."""
        calls: dict[str, ToolCallContent] = {}
        denied = []
        for message in self._run.messages:
            if isinstance(message, AssistantMessage):
                calls |= {call.id: call for call in message.tool_calls}
            elif isinstance(message, ToolResultMessage) and message.tool_call_id in calls:
                is_denial = message.is_error and message.text.startswith(denial_text(held.name))
                denied += [calls[message.tool_call_id].arguments] if is_denial else []
        written = calls.get(held.tool_call_id)
        return held.arguments in denied or (written is not None and written.arguments in denied)


def _is_among(call: ValidCall, others: list[ToolCallContent]) -> bool:
    parameters = call.tool._parameters
    try:
        return any(
            parameters.values(parameters.parse(each.arguments)) == parameters.values(call.parsed)
            for each in others
            if each.name == call.tool.name
        )
    except ToolError:  # A hook had made the earlier call valid, so it cannot be compared: ask.
        return True


def _is_redo(call: ValidCall, undone: list[ToolCallContent]) -> bool:
    """Calls that failed are among `undone`, since they may have acted, and some were invalid."""
    parameters = call.tool._parameters
    for each in (each for each in undone if each.name == call.tool.name):
        with contextlib.suppress(ToolError):
            if each.arguments == call.call.arguments or (
                parameters.values(parameters.parse(each.arguments))
                == parameters.values(call.parsed)
            ):
                return True
    return False
