"""Holding calls that need a person's approval, and asking the inline `approver`."""

from cyclops.core._data.approvals import Approver, Decision, Deny, PendingApproval
from cyclops.core._loop.feature import Feature, Hold, ValidCall
from cyclops.core._loop.run import Run
from cyclops.toolkit import BaseTool, ToolError
from cyclops.toolkit._runtime.threads import maybe_await


class Approval(Feature):
    """For a sub-agent, its parent's approver answers before its own."""

    def __init__(self, run: Run, approver: Approver | None) -> None:
        above = run.parent and run.parent.features.find(Approval)
        self._run = run
        self._approver: Approver | None = (above._approver if above else None) or approver

    def may_hold(self, tool: BaseTool, taint: frozenset[str]) -> bool:
        return bool(tool.requires_approval or self._run.conversation.interrupted)

    async def check_call(self, call: ValidCall) -> Hold | None:
        reasons = []
        if call.tool.requires_approval and await call.flag_is_set(call.tool.requires_approval):
            reasons.append("the tool requires approval")
        if self._repeats_interrupted(call):
            reasons.append("an identical call was cut off, and may already have taken effect")
        return Hold("; ".join(reasons)) if reasons else None

    async def decide(self, held: PendingApproval) -> Decision | None:
        if self._approver is None:
            return Deny("A sub-agent cannot wait for approval.") if self._run.parent else None
        with self._run.meter.paused():  # Waiting for a person spends no budget.
            decision = await maybe_await(self._approver(held))
        return decision if isinstance(decision, Deny) else decision is True

    def _repeats_interrupted(self, call: ValidCall) -> bool:
        parameters = call.tool._parameters
        try:
            return any(
                parameters.values(parameters.parse(each.arguments))
                == parameters.values(call.parsed)
                for each in self._run.conversation.interrupted
                if each.name == call.tool.name
            )
        except ToolError:  # A hook had made the earlier call valid, so it cannot be compared: ask.
            return True
