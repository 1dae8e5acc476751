"""Everything about a conversation that outlives a run."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from cyclops.core._conversation import changes
from cyclops.core._conversation.changes import Change, Queued
from cyclops.core._conversation.journal import CallState, Journal
from cyclops.core._conversation.migrations import with_reasons
from cyclops.core._data.messages import (
    AssistantMessage,
    HistoryMessage,
    ToolCallContent,
    ToolResultMessage,
    has_failed,
)
from cyclops.core._data.usage import NOTHING_SPENT
from cyclops.toolkit import PendingApproval

OUTPUT_SCHEMA_NOTE = "output_schema"  # The note lasts for one run, across its pauses.


class Waiting(NamedTuple):
    shown: PendingApproval  # For a sub-agent's call, `tool_call_id` starts with the parent's.
    conversation: "Conversation"
    call_id: str


class Conversation:
    """Changes only through `record`, so that a session can save each change and replay it."""

    summary: changes.Summarised | None

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.unsaved: list[Change] | None = None  # `None` where there is no session.
        self.notes: dict[str, Any] = {}  # An add-on's own records. They outlast a reset.
        self.revision = 0  # Goes up whenever the user edits the history.
        self.queued: dict[str, Queued] = {}
        self.checked_by: dict[str, list[str]] = {}  # By queued id: see `QueuedChecked`.
        # The queued messages that are not to be saved until the input checks have passed them,
        # each with the changes that belong in the same entry.
        self.held_back: dict[str, Sequence[Change]] = {}
        self.spent = NOTHING_SPENT
        # Middleware state, by agent key and middleware name.
        self.states: dict[tuple[str, str], dict[str, Any]] = {}
        self._parent: tuple[Conversation, str] | None = None
        self._clear_history()

    def record(self, change: Change) -> None:
        with self.lock:
            self.apply(change)
            self.save_later(change)

    def save_later(self, change: Change) -> None:
        if self._parent is None:
            if self.unsaved is not None:
                self.unsaved.append(change)
        # A sub-agent that outlives an abort no longer has a call to be saved under.
        elif self._parent[0].children.get(self._parent[1]) is self:
            self._parent[0].save_later(changes.InSubAgent(self._parent[1], change))

    def enqueue(self, queued: Queued, holds_back: bool, along: Sequence[Change] = ()) -> None:
        with self.lock:
            if holds_back:
                self.held_back[queued.id] = along
            for change in (queued, *along):
                self.apply(change)
                if not holds_back:
                    self.save_later(change)

    def withdraw(self, queued_id: str) -> None:
        """Forget a queued message that was never saved."""
        with self.lock:
            self._dequeue(queued_id)
            self.held_back.pop(queued_id, None)
            unsaved = self.unsaved or []
            unsaved[:] = [each for each in unsaved if getattr(each, "id", None) != queued_id]

    def child(self, call_id: str) -> "Conversation":
        """The conversation of the sub-agent that answers a call. It is saved inside this one."""
        child = self.children.get(call_id) or self.children.setdefault(call_id, Conversation())
        child._parent, child.lock = (self, call_id), self.lock
        return child

    @property
    def pending_approvals(self) -> list[PendingApproval]:
        return [each.shown for each in self.waiting()]

    @property
    def has_pending_calls(self) -> bool:
        return any(self.waiting())

    def waiting(self, call_ids: Iterable[str] | None = None) -> Iterator[Waiting]:
        """The pending calls, with those of sub-agents."""
        for call_id in list(self.journal.calls if call_ids is None else call_ids):
            state = self.journal.calls.get(call_id)
            if state and state.pending:
                yield Waiting(state.pending, self, call_id)
            elif call_id in self.children and not (state and state.result):
                for each in self.child(call_id).waiting():
                    path = {"tool_call_id": f"{call_id}/{each.shown.tool_call_id}"}
                    yield each._replace(shown=each.shown.model_copy(update=path))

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

    def would_strand_pending_calls(self, history: Sequence[HistoryMessage]) -> bool:
        """Whether `history` has messages after a pending call, which could then never run."""
        batch = self.open_batch()
        if batch is None or not self.has_pending_calls:
            return False
        unanswered = {call.id for call in batch[1]}
        goes_on = False
        for message in reversed(history):
            if isinstance(message, ToolResultMessage):
                unanswered.discard(message.tool_call_id)
            elif not isinstance(message, AssistantMessage):
                goes_on = True
            elif any(call.id in unanswered for call in message.tool_calls):
                return goes_on
            elif not has_failed(message):
                goes_on = True
        return False

    def result_details(self) -> list[Any]:
        """The `details` of every tool result, and then those of inner calls."""
        with self.lock:
            known = [*self.messages, *(state.result for state in self.journal.calls.values())]
            details = [each.details for each in known if isinstance(each, ToolResultMessage)]
            return details + self.journal.inner_details

    def apply(self, change: Change) -> None:
        match change:
            case changes.MessageAdded():
                self._add(change.message)
                self._dequeue(change.queued_id or "")
            case changes.Spent():
                self.spent = change.spent
            case changes.Claimed(resumes=False):
                self.run_start, self.spent = len(self.messages), NOTHING_SPENT
                self.notes.pop(OUTPUT_SCHEMA_NOTE, None)
            case changes.Queued():
                self.queued[change.id] = change
            case changes.QueuedChecked():
                self.checked_by[change.id] = change.agents
            case changes.QueuedRefused():
                self._dequeue(change.id)
            case changes.QueueCleared():
                self.queued = {id: q for id, q in self.queued.items() if q.queue != change.queue}
            case changes.HistoryReplaced():
                self._replace_history(change.messages)
            case changes.HistoryAppended():
                self._extend(change.messages, self._journalled_calls())
            case changes.Rewound():
                self._rewind(change.count)
            case changes.Reset():
                self.queued, self.spent, self.states = {}, NOTHING_SPENT, {}
                self._clear_history()
            case changes.Summarised():
                self.summary = change
            case changes.StateChanged():
                state = self.states.setdefault((change.agent, change.middleware), {})
                state.update(change.values)
                for key in change.removed:
                    state.pop(key, None)
            case changes.CallHeld(approval=approval) if not approval.reasons:
                self.journal.apply(changes.CallHeld(with_reasons(approval, self.taint)))
            case changes.Noted():
                self.notes[change.key] = change.value
            case changes.AlwaysWithdrawn():
                self.journal.apply(change)
                for child in self.children.values():
                    child.apply(change)
            case changes.InSubAgent():
                self.child(change.call_id).apply(change.change)
            case _:
                self.journal.apply(change)

    def _dequeue(self, id: str) -> None:
        self.queued.pop(id, None)
        self.checked_by.pop(id, None)

    def _clear_history(self) -> None:
        self.revision += 1
        self.messages: list[HistoryMessage] = []
        # The copy that `state.messages` hands out, which its holder may edit in place.
        self.editable_messages: list[HistoryMessage] = []
        self.taint: frozenset[str] = frozenset()
        self.journal = Journal()
        self.children: dict[str, Conversation] = {}
        self.summary = None
        self.has_handoff = False
        self._latest_calls: list[ToolCallContent] = []
        self.run_start = 0

    def _replace_history(self, messages: list[HistoryMessage]) -> None:
        calls, interrupted = self._journalled_calls(), self.journal.interrupted
        self._clear_history()
        if messages:
            self._extend(messages, calls)
            known = self.journal.interrupted
            known += [call for call in interrupted if call not in known]
        self.run_start = len(self.messages)

    def _rewind(self, count: int) -> None:
        """Drop the later messages. The journal keeps their calls, whose effects are not undone."""
        summary, undone = self.summary, self.journal.undone
        unknown, calls = list(self._unknown_outcomes()), dict[str, ToolCallContent]()
        for each in [*self.messages[count:], *(s.result for s in self.journal.calls.values())]:
            if isinstance(each, AssistantMessage):
                calls |= {call.id: call for call in each.tool_calls}
            elif isinstance(each, ToolResultMessage) and each.tool_call_id in calls:
                call, edited = calls[each.tool_call_id], each.edited_arguments
                never_ran = each.handoff or (each.denied and not each.interrupted)
                undone += [] if never_ran else [call]
                undone += [call.model_copy(update={"arguments": edited})] if edited else []
        kept = self.messages[:count]
        self._clear_history()
        self._extend(kept, [])
        self.journal.interrupted, self.journal.undone = unknown, undone
        self.summary = summary if summary and summary.covers <= count else None
        self.queued, self.run_start = {}, count

    def _journalled_calls(self) -> list["_Journalled"]:
        calls, found = self.journal.calls, []
        for call in self._latest_calls:
            if call.id in calls:
                ids = list(self.journal.ids_under(call.id))
                children = {id: self.children[id] for id in ids if id in self.children}
                found.append(_Journalled(call, {id: calls[id] for id in ids}, children))
        return found

    def _extend(self, messages: list[HistoryMessage], calls: list["_Journalled"]) -> None:
        """Add messages, and restore the journal of their calls, so that none looks unstarted."""
        self.revision += 1
        for message in messages:
            self._add(message)
        batch, self.journal.calls, self.children = self.open_batch(), {}, {}
        still_open = [(call.id, call.name, call.arguments) for call in (batch[1] if batch else ())]
        for call, states, children in calls:
            if (call.id, call.name, call.arguments) in still_open:
                self.journal.calls |= states
                self.children |= children
            elif states[call.id].started:
                self.journal.interrupted.append(call)

    def _add(self, message: HistoryMessage) -> None:
        self.messages.append(message)
        self.editable_messages.append(message)
        if taint := getattr(message, "taint", None):
            self.taint = self.taint.union(taint)
        if isinstance(message, AssistantMessage) and not has_failed(message):
            self._latest_calls, self.journal.calls, self.children = message.tool_calls, {}, {}
        elif isinstance(message, ToolResultMessage):
            self.has_handoff |= message.handoff is not None
            self._close_call(message)

    def _close_call(self, result: ToolResultMessage) -> None:
        journal = self.journal
        for call_id in list(journal.ids_under(result.tool_call_id)):
            state = journal.calls.pop(call_id, None)
            if state and state.call and state.started and not state.result:
                journal.interrupted.append(state.call)
            if child := self.children.pop(call_id, None):
                journal.interrupted += child._unknown_outcomes()
        if result.interrupted or journal.interrupted or journal.undone:
            for call in self._latest_calls:
                if call.id == result.tool_call_id:
                    journal.track_outcome(call, result)

    def _unknown_outcomes(self) -> Iterator[ToolCallContent]:
        yield from self.journal.interrupted
        own = {call.id: call for call in self._latest_calls}
        for call_id, state in self.journal.calls.items():
            if state.started and not state.result and (call := state.call or own.get(call_id)):
                yield call
        for child in self.children.values():
            yield from child._unknown_outcomes()


class _Journalled(NamedTuple):
    call: ToolCallContent
    states: dict[str, CallState]
    children: dict[str, Conversation]
