"""Why the loop itself makes a call wait for approval, and who can decide without a pause."""

from cyclops.core._data.messages import ToolCallContent
from cyclops.core._loop.middleware import ToolCallRequest
from cyclops.core._loop.run import Run
from cyclops.core._loop.standing_approvals import has_standing_approval
from cyclops.toolkit import (
    Approve,
    BaseTool,
    Deny,
    PendingApproval,
    RequireApproval,
    ToolError,
    maybe_await,
)
from cyclops.toolkit._addons import CallDenied, require_approved

_REPEATS_INTERRUPTED = RequireApproval(
    "an identical call was cut off, and may already have taken effect",
    "repeats_interrupted_call",
    covers=None,
)
_REPEATS_UNDONE = RequireApproval(
    "an identical call was made before the conversation was edited or regenerated",
    "repeats_undone_call",
    covers=None,
)


def may_need_approval(run: Run, tool: BaseTool, taint: frozenset[str]) -> bool:
    """Whether a call of the tool might wait for a person. Such a call gets no start event."""
    if tool.requires_approval or tool.external or run.conversation.journal.undone:
        return True
    for layer in run.layers["check_tool_call"]:
        if layer.middleware.may_require_approval(tool, taint):
            return True
    return bool(_interrupted_calls(run) if run.parent else run.conversation.journal.interrupted)


async def reasons_of_tool(run: Run, call: ToolCallRequest) -> list[RequireApproval]:
    """The tool's own `requires_approval`, and the risk of doing something twice."""
    tool, reasons = call.tool, []
    if tool.requires_approval and (needed := await tool._approval_needed(call._parsed)):
        reasons.append(needed)
    if not tool.idempotent:
        interrupted, undone = _interrupted_calls(run), run.conversation.journal.undone
        # If an interrupted call is not valid as written, a check changed its arguments, so it may
        # be the same call.
        if interrupted and _repeats(call, interrupted, if_invalid=True):
            reasons.append(_REPEATS_INTERRUPTED)
        elif undone and not tool.external and _repeats(call, undone, if_invalid=False):
            reasons.append(_REPEATS_UNDONE)
    return reasons


def keeps_waiting(run: Run, tool: BaseTool, call_id: str) -> bool:
    """Whether the call waited before this run, and nothing in the run can decide it."""
    state = run.conversation.journal.calls.get(call_id)
    if not (state and (pending := state.pending)) or run.token.is_cancelled:
        return False
    return not (run.agent.approvers or has_standing_approval(run, tool, pending))


async def decide_now(run: Run, tool: BaseTool, pending: PendingApproval) -> Approve | bool:
    """Ask the approvers. Returns False if there are none, and raises if any of them denies."""
    if has_standing_approval(run, tool, pending):
        return True
    approvers, edited = run.agent.approvers, None
    by_approver: dict[int, Approve] = {}  # The approvals of the current arguments.
    editors: set[int] = set()
    while unasked := [index for index in range(len(approvers)) if index not in by_approver]:
        shown = pending.model_copy(update={} if edited is None else {"arguments": edited})
        with run.meter.paused():  # Waiting for a person spends no budget.
            answer = await maybe_await(approvers[unasked[0]](shown.model_copy(deep=True)))
        approval = require_approved(pending, answer)
        if approval.arguments is not None and approval.arguments != edited:
            if unasked[0] in editors:
                raise CallDenied(pending.name, Deny("Its approvers disagree on the arguments."))
            editors.add(unasked[0])
            by_approver, edited = {}, approval.arguments
        by_approver[unasked[0]] = approval
    approvals = list(by_approver.values())
    if not approvals:
        return False
    by = next((approval.by for approval in approvals if approval.by), None)
    combined = Approve(edited, by=by, always=all(approval.always for approval in approvals))
    return True if combined == Approve() else combined


def _interrupted_calls(run: Run) -> list[ToolCallContent]:
    own = run.conversation.journal.interrupted
    return own + _interrupted_calls(run.parent) if run.parent else own


def _repeats(call: ToolCallRequest, earlier: list[ToolCallContent], if_invalid: bool) -> bool:
    parameters = call.tool._parameters
    for other in (other for other in earlier if other.name == call.name):
        try:
            is_same = parameters.values(parameters.parse(other.arguments)) == call.values
        except ToolError:
            is_same = if_invalid
        if is_same or other.arguments == call.as_written.arguments:
            return True
    return False
