"""Everything about a conversation that outlives a run."""

import threading
from dataclasses import dataclass
from typing import Any

from cyclops.core._conversation import changes
from cyclops.core._conversation.changes import Change, Queued
from cyclops.core._data.approvals import Decision, PendingApproval
from cyclops.core._data.messages import (
    AssistantMessage,
    HistoryMessage,
    ToolCallContent,
    ToolResultMessage,
    has_failed,
)
from cyclops.core._data.usage import NOTHING_SPENT


@dataclass
class CallState:
    """How far a call of the latest reply has come, until its result is in the history."""

    approval: PendingApproval | None = None
    decision: Decision | None = None
    started: bool = False
    result: ToolResultMessage | None = None


class Conversation:
    """Changes only through `record`, so that a session can save each change and replay it."""

    summary: changes.Summarised | None

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.unsaved: list[Change] | None = None  # `None` where there is no session.
        self.notes: dict[str, Any] = {}  # An add-on's own records. They outlast a reset.
        self.revision = 0  # Goes up whenever the user edits the history.
        self.queued: dict[str, Queued] = {}
        self.spent = NOTHING_SPENT
        self._clear_history()

    def record(self, change: Change) -> None:
        with self.lock:
            self._apply(change)
            if self.unsaved is not None:
                self.unsaved.append(change)

    @property
    def pending_approvals(self) -> list[PendingApproval]:
        states = list(self.calls.values())
        return [state.approval for state in states if state.approval and state.decision is None]

    def open_batch(self) -> tuple[AssistantMessage, list[ToolCallContent]] | None:
        """The latest reply and its calls that have no result, after a pause or a crash."""
        answered = set()
        for message in reversed(self.messages):
            if isinstance(message, ToolResultMessage):
                answered.add(message.tool_call_id)
            elif not isinstance(message, AssistantMessage):
                break
            elif not has_failed(message):
                unanswered = [call for call in message.tool_calls if call.id not in answered]
                return (message, unanswered) if unanswered else None
        return None

    def result_details(self) -> list[Any]:
        """The `details` of every tool result, oldest first."""
        with self.lock:
            known = [*self.messages, *(state.result for state in self.calls.values())]
        return [each.details for each in known if isinstance(each, ToolResultMessage)]

    def _apply(self, change: Change) -> None:
        match change:
            case changes.MessageAdded():
                self._add(change.message)
                self.queued.pop(change.queued_id or "", None)
            case changes.CallStarted():
                self.calls.setdefault(change.call_id, CallState()).started = True
            case changes.CallEnded(result=result):
                self.calls.setdefault(result.tool_call_id, CallState()).result = result
            case changes.Spent():
                self.spent = change.spent
            case changes.Claimed(resumes=False):
                self.run_start, self.spent = len(self.messages), NOTHING_SPENT
            case changes.CallHeld():
                self.calls[change.approval.tool_call_id] = CallState(change.approval)
            case changes.CallDecided():
                self.calls.setdefault(change.call_id, CallState()).decision = change.decision
            case changes.Queued():
                self.queued[change.id] = change
            case changes.QueueCleared():
                self.queued = {id: q for id, q in self.queued.items() if q.queue != change.queue}
            case changes.HistoryReplaced():
                self._replace_history(change.messages)
            case changes.HistoryAppended():
                self._extend(change.messages, self._call_states())
            case changes.Reset():
                self.queued, self.spent = {}, NOTHING_SPENT
                self._clear_history()
            case changes.Summarised():
                self.summary = change
            case changes.Noted():
                self.notes[change.key] = change.value

    def _clear_history(self) -> None:
        self.revision += 1
        self.messages: list[HistoryMessage] = []
        # The copy that `state.messages` hands out, which its holder may edit in place.
        self.editable_messages: list[HistoryMessage] = []
        self.taint: frozenset[str] = frozenset()
        self.calls: dict[str, CallState] = {}
        self.interrupted: list[ToolCallContent] = []  # Calls whose outcome is unknown.
        self.summary = None
        self._latest_calls: list[ToolCallContent] = []
        self.run_start = 0

    def _replace_history(self, messages: list[HistoryMessage]) -> None:
        states, interrupted = self._call_states(), self.interrupted
        self._clear_history()
        if messages:
            self._extend(messages, states)
            self.interrupted += [call for call in interrupted if call not in self.interrupted]
        self.run_start = len(self.messages)

    def _call_states(self) -> list[tuple[ToolCallContent, CallState]]:
        return [(call, self.calls[call.id]) for call in self._latest_calls if call.id in self.calls]

    def _extend(
        self, messages: list[HistoryMessage], states: list[tuple[ToolCallContent, CallState]]
    ) -> None:
        """An edit of the history must not make a call that has started look new."""
        self.revision += 1
        for message in messages:
            self._add(message)
        batch, self.calls = self.open_batch(), {}
        still_open = [(call.id, call.name, call.arguments) for call in (batch[1] if batch else ())]
        for call, state in states:
            if (call.id, call.name, call.arguments) in still_open:
                self.calls[call.id] = state
            elif state.started:
                self.interrupted.append(call)

    def _add(self, message: HistoryMessage) -> None:
        self.messages.append(message)
        self.editable_messages.append(message)
        if taint := getattr(message, "taint", None):
            self.taint = self.taint.union(taint)
        if isinstance(message, AssistantMessage) and not has_failed(message):
            self._latest_calls, self.calls = message.tool_calls, {}
        elif isinstance(message, ToolResultMessage):
            self.calls.pop(message.tool_call_id, None)
            if message.interrupted or self.interrupted:
                self._track_interrupted(message)

    def _track_interrupted(self, result: ToolResultMessage) -> None:
        for call in self._latest_calls:
            if call.id == result.tool_call_id and result.interrupted:
                self.interrupted.append(call)
            elif call.id == result.tool_call_id and not result.is_error:
                same = call.name, call.arguments
                self.interrupted = [c for c in self.interrupted if (c.name, c.arguments) != same]
