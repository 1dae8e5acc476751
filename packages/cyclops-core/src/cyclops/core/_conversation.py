"""Everything about a conversation that outlives a run."""

import threading
import uuid
from dataclasses import dataclass
from typing import Any, Literal

from cyclops.core._approval import Decision, PendingApproval
from cyclops.core._messages import AssistantMessage, ToolCallContent, ToolResultMessage, has_failed

QueueName = Literal["steering", "follow_up"]


@dataclass(frozen=True)
class Queued:
    id: str
    queue: QueueName
    message: Any


@dataclass
class CallState:
    """How far a call of the latest reply has come, until its result is in the history."""

    approval: PendingApproval | None = None
    decision: Decision | None = None
    started: bool = False
    result: ToolResultMessage | None = None


class Conversation:
    """Changes only through `change(kind, ...)`, so that a session can record and replay it."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.unsaved: list[tuple[str, dict[str, Any]]] | None = None
        self.notes: dict[str, Any] = {}  # An add-on's own records. They outlast a reset.
        self._on_reset()

    def change(self, kind: str, **fields: Any) -> None:
        with self.lock:
            self.apply(kind, fields)
            if self.unsaved is not None:
                self.unsaved.append((kind, fields))

    def apply(self, kind: str, fields: dict[str, Any]) -> None:
        getattr(self, f"_on_{kind}")(**fields)

    def enqueue(self, queue: QueueName, message: Any) -> None:
        self.change("queued", id=uuid.uuid4().hex, queue=queue, message=message)

    def peek(self, queue: QueueName, mode: str) -> list[Queued]:
        """The next messages. They leave the queue only in the change that adds them to history."""
        with self.lock:
            waiting = [each for each in self.queued.values() if each.queue == queue]
        return waiting if mode == "all" else waiting[:1]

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
            elif not has_failed(message):
                calls = message.tool_calls if isinstance(message, AssistantMessage) else []
                unanswered = [call for call in calls if call.id not in answered]
                return (message, unanswered) if unanswered else None
        return None

    def result_details(self) -> list[Any]:
        """The `details` of every tool result, oldest first."""
        with self.lock:
            known = [*self.messages, *(state.result for state in self.calls.values())]
        return [each.details for each in known if isinstance(each, ToolResultMessage)]

    def _on_reset(self) -> None:
        self.queued: dict[str, Queued] = {}
        self.spent: dict[str, Any] = {}
        self._clear_history()

    def _clear_history(self) -> None:
        self.messages: list[Any] = []
        self.shown: list[Any] = []  # What `state.messages` hands out, which its holder may edit.
        self.taint: frozenset[str] = frozenset()
        self.calls: dict[str, CallState] = {}
        self.interrupted: list[ToolCallContent] = []
        self.summary: tuple[int, str] | None = None
        self._latest_calls: list[ToolCallContent] = []
        self.run_start = 0

    def _on_history(self, messages: list[Any]) -> None:
        progress, interrupted = self._progress(), self.interrupted
        self._clear_history()
        if messages:
            self._extend(messages, progress)
            self.interrupted += [call for call in interrupted if call not in self.interrupted]
        self.run_start = len(self.messages)

    def _on_appended(self, messages: list[Any]) -> None:
        self.messages = list(self.messages)  # A run under way sees by this that it was edited.
        self._extend(messages, self._progress())

    def _progress(self) -> list[tuple[ToolCallContent, CallState]]:
        return [(call, self.calls[call.id]) for call in self._latest_calls if call.id in self.calls]

    def _extend(
        self, messages: list[Any], progress: list[tuple[ToolCallContent, CallState]]
    ) -> None:
        """An edit of the history must not make a call that has started look new."""
        for message in messages:
            self._on_message(message)
        batch, self.calls = self.open_batch(), {}
        still_open = [(call.id, call.name, call.arguments) for call in (batch[1] if batch else ())]
        for call, state in progress:
            if (call.id, call.name, call.arguments) in still_open:
                self.calls[call.id] = state
            elif state.started:
                self.interrupted.append(call)

    def _on_message(self, message: Any, queued_id: str | None = None) -> None:
        self.messages.append(message)
        self.shown.append(message)
        self.queued.pop(queued_id or "", None)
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

    def _on_queued(self, id: str, queue: QueueName, message: Any) -> None:
        self.queued[id] = Queued(id, queue, message)

    def _on_cleared(self, queue: QueueName) -> None:
        self.queued = {key: each for key, each in self.queued.items() if each.queue != queue}

    def _on_claim(self, resumes: bool) -> None:
        if not resumes:
            self.run_start, self.spent = len(self.messages), {}

    def _on_spent(self, spent: dict[str, Any]) -> None:
        self.spent = spent

    def _on_held(self, approval: PendingApproval) -> None:
        self.calls[approval.tool_call_id] = CallState(approval)

    def _on_decided(self, call_id: str, decision: Decision) -> None:
        self.calls.setdefault(call_id, CallState()).decision = decision

    def _on_started(self, call_id: str) -> None:
        self.calls.setdefault(call_id, CallState()).started = True

    def _on_ended(self, result: ToolResultMessage) -> None:
        self.calls.setdefault(result.tool_call_id, CallState()).result = result

    def _on_note(self, key: str, value: Any) -> None:
        self.notes[key] = value

    def _on_summary(self, covers: int, text: str) -> None:
        self.summary = covers, text
