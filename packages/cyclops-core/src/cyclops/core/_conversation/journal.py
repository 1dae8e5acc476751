"""How far each tool call has come, and what is remembered of calls that are over."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cyclops.core._conversation import changes
from cyclops.core._data.messages import Json, ToolCallContent, ToolResultMessage
from cyclops.toolkit import Approve, PendingApproval
from cyclops.toolkit._addons import Decision, is_approval


@dataclass
class CallState:
    """How far a call of the latest reply has come, until its result is in the history."""

    approval: PendingApproval | None = None
    decision: Decision | None = None
    asked: changes.CallAsked | None = None
    answer: Decision | None = None  # The answer to `asked`.
    started: bool = False
    idempotency_key: str = ""
    ran: changes.CallRan | None = None
    result: ToolResultMessage | None = None
    # Only for an inner call:
    call: ToolCallContent | None = None
    is_json: bool = False
    # Only for a call that can be replayed:
    inner_ids: list[str] = field(default_factory=list)
    remembered: dict[str, Any] = field(default_factory=dict)

    @property
    def pending(self) -> PendingApproval | None:
        if self.result is not None:
            return None
        if self.asked is not None:
            return self.asked.question if self.answer is None else None
        return self.approval if self.decision is None else None

    @property
    def edited_arguments(self) -> Json | None:
        return self.decision.arguments if isinstance(self.decision, Approve) else None

    @property
    def approved_arguments(self) -> Json | None:
        if self.approval is None or not is_approval(self.decision):
            return None
        return self.approval.arguments if self.edited_arguments is None else self.edited_arguments


class StandingApproval(NamedTuple):
    """A call that was approved with `always`."""

    shown: PendingApproval
    arguments: Json  # These include any edit by the approver.


class Journal:
    def __init__(self) -> None:
        self.calls: dict[str, CallState] = {}
        self.interrupted: list[ToolCallContent] = []  # Calls whose outcome is unknown.
        self.undone: list[ToolCallContent] = []  # Calls that had ended, and were rewound.
        self.approved: list[tuple[str, Json]] = []  # The tool and arguments of each approved call.
        self.standing: list[StandingApproval] = []
        self.inner_details: list[Any] = []  # Inner calls leave no message that could keep these.
        self._covered: set[tuple[str | None, ...]] = set()

    def apply(self, change: changes.Change) -> None:
        match change:
            case changes.CallStarted():
                state = self.state_of(change.call_id)
                state.started, state.idempotency_key = True, change.idempotency_key
            case changes.CallPostponed():
                self.state_of(change.call_id).started = False
            case changes.CallRan():
                self.state_of(change.call_id).ran = change
            case changes.CallEnded(result=result):
                self.state_of(result.tool_call_id).result = result
            case changes.CallHeld(approval=approval):
                state = self.state_of(approval.tool_call_id)
                state.approval, state.decision, state.started = approval, None, False
            case changes.CallAsked(question=question):
                state = self.state_of(question.tool_call_id)
                state.asked, state.answer, state.started = change, None, False
            case changes.CallDecided():
                self._decide(self.state_of(change.call_id), change.decision)
            case changes.AlwaysWithdrawn(approval_id=id):
                self.standing = [given for given in self.standing if given.shown.id != id]
                self._covered = set().union(*(_covered_by_always(s.shown) for s in self.standing))
            case changes.CallRemembered():
                self.state_of(change.call_id).remembered[change.key] = change.value
            case changes.InnerCallMade(call=call):
                self.state_of(call.id).call = call
                self.state_of(call.id.rpartition("/")[0]).inner_ids.append(call.id)
            case changes.InnerCallEnded(result=result):
                state = self.state_of(result.tool_call_id)
                state.result, state.is_json = result, change.is_json
                if result.details:
                    self.inner_details.append(result.details)
                if state.call is not None:
                    self.track_outcome(state.call, result)

    def state_of(self, call_id: str) -> CallState:
        return self.calls.get(call_id) or self.calls.setdefault(call_id, CallState())

    def ids_under(self, call_id: str) -> Iterator[str]:
        """The id, and those of its inner calls at any depth."""
        yield call_id
        for inner_id in self.calls[call_id].inner_ids if call_id in self.calls else ():
            yield from self.ids_under(inner_id)

    def track_outcome(self, call: ToolCallContent, result: ToolResultMessage) -> None:
        if result.edited_arguments is not None:
            call = call.model_copy(update={"arguments": result.edited_arguments})
        if result.interrupted:
            self.interrupted.append(call)
        elif not result.is_error:
            same = call.name, call.arguments
            self.interrupted = [c for c in self.interrupted if (c.name, c.arguments) != same]
            self.undone = [c for c in self.undone if (c.name, c.arguments) != same]

    def covers_reasons_of(self, pending: PendingApproval) -> bool:
        """Whether each reason for the wait was shown with a call that was approved `always`."""
        return pending.can_approve_always and _covered_by_always(pending) <= self._covered

    def _decide(self, state: CallState, decision: Decision) -> None:
        if state.asked is not None:
            state.answer = decision
            return
        state.decision, shown = decision, state.approval
        if shown is not None and (arguments := state.approved_arguments) is not None:
            # No person saw a call that an earlier `always` approved, so its destinations do not
            # become trusted.
            if decision is not True or not self.covers_reasons_of(shown):
                self.approved.append((shown.name, arguments))
            if isinstance(decision, Approve) and decision.always:
                self.standing.append(StandingApproval(shown, arguments))
                self._covered |= _covered_by_always(shown)


def _covered_by_always(pending: PendingApproval) -> set[tuple[str | None, ...]]:
    return {
        (pending.name, reason.code or reason.reason, value)
        for reason in pending.reasons
        if reason.covers is not None
        for value in reason.covers or [None]
    }
