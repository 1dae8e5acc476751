"""A run's events, made from its saved entries, and from its live reply if it runs here."""

import json
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, NamedTuple

from cyclops.core import (
    AgentToolResult,
    AssistantMessage,
    ConfigurationError,
    PendingApproval,
    TextDeltaEvent,
    ThinkingDeltaEvent,
    ToolResultMessage,
)
from cyclops.core._addons import Conversation, changes, changes_in, replay
from cyclops.memory._addons import DELETED_MESSAGE, Sql
from cyclops.runner import _events as events
from cyclops.runner._attempt import RunnerAttempt
from cyclops.runner._events import Cursor, RunEvent
from cyclops.runner._tables.approvals import waiting_calls
from cyclops.runner._tables.rows import RunRow, find_run, outcome_text, unknown_run
from cyclops.runner._watchers import Watch
from cyclops.toolkit import run_in_thread

_ALL_EVENTS = 999_999_999
_REREAD_S = 5  # For a run in this process, in case another has taken it and it hangs here.


class _Saved(NamedTuple):
    entries: list[str]  # Those that are new.
    run: RunRow
    pending: list[PendingApproval]
    error: str | None


class _Reply:
    """What has been sent of the reply that is being written."""

    def __init__(self, index: int, timestamp: int) -> None:
        self.index, self.timestamp, self.text, self.thinking = index, timestamp, "", ""


class Feed:
    def __init__(self, session_id: str, run_id: str | None, after: str | None) -> None:
        self._session_id, self._run_id = session_id, run_id
        self._after = None if after is None else events.parse_cursor(after)
        self._conversation, self._count = Conversation(), 0
        self._cursor = str(self._after or Cursor(0, 0, events.check_of(session_id, "")))
        self._created_at: dict[str, int] = {}  # By the run's id.
        self._reply: _Reply | None = None
        self._updates: dict[str, object] = {}  # The last that was sent, by the call's id.

    async def follow(
        self, watch: Watch, live: Callable[[], RunnerAttempt | None]
    ) -> AsyncIterator[RunEvent]:
        seen: tuple[RunnerAttempt, int] | None = None
        read_at = 0.0
        while True:
            if attempt := live():
                attempt.follow()
            now = (attempt, attempt.session.appends) if attempt else None
            if not now or now != seen or time.monotonic() - read_at > _REREAD_S:
                seen, is_first, read_at = now, not read_at, time.monotonic()
                try:
                    saved = await watch.read(self._read)
                except ConfigurationError:
                    if is_first:
                        raise
                    yield self._end("aborted", DELETED_MESSAGE, [])
                    return
                if is_first:
                    self._require_own_cursor(saved.entries)
                async for event in self._saved_events(saved):
                    yield event
                    watch.poll_soon()
                saved.entries.clear()  # They may be large, and the wait may be long.
                if not saved.run.is_under_way:
                    for event in self._last_events(saved):
                        yield event
                    return
                is_running = saved.run.status == "running"
            if attempt and is_running and attempt.request.id == saved.run.id:
                for event in list(self._live_events(attempt)):
                    yield event
            await watch.wait(attempt is not None)

    def _read(self, sql: Sql) -> _Saved:
        query = (
            "SELECT entry FROM cyclops_entries WHERE session_id = ? AND position >= ? "
            "ORDER BY position"
        )
        while True:
            before = find_run(sql, self._session_id, self._run_id)
            self._run_id = self._run_id or before.id
            entries = [entry for (entry,) in sql.rows(query, self._session_id, self._count)]
            pending = waiting_calls(sql, self._session_id) if before.status == "paused" else []
            # Otherwise the entries could be those of the next run, or lack this one's last.
            if (run := find_run(sql, self._session_id, self._run_id)) == before:
                break
        if self._created_at.setdefault(run.id, run.created_at) != run.created_at:
            raise unknown_run(self._session_id, run.id)  # It was deleted, and its id used again.
        failure = outcome_text(sql, run) if run.status in ("failed", "aborted") else None
        return _Saved(entries, run, pending, failure and json.loads(failure)["error"]["message"])

    def _require_own_cursor(self, entries: list[str]) -> None:
        if after := self._after:
            entry = entries[after.entries - 1] if 0 < after.entries <= len(entries) else ""
            if events.check_of(self._session_id, entry) != after.check:
                raise ConfigurationError(
                    f"This cursor is not from conversation {self._session_id!r}, or that has been "
                    "deleted since. Leave out after, to start from the beginning of the run."
                )

    async def _saved_events(self, saved: _Saved) -> AsyncIterator[RunEvent]:
        entries, run, after = saved.entries, saved.run, self._after
        if not run.is_under_way:
            entries = entries[: max(0, (run.end_position or 0) - self._count)]
        if after:
            skipped = after.entries - 1 - self._count
        else:
            skipped = (
                len(entries) if run.first_position is None else run.first_position - self._count
            )
        if earlier := entries[: max(0, skipped)]:
            await run_in_thread(lambda: replay(earlier, self._conversation))
            self._count += len(earlier)
            if not after:
                check = events.check_of(self._session_id, earlier[-1])
                self._cursor = str(Cursor(self._count, _ALL_EVENTS, check))
        for entry in entries[len(earlier) :]:
            self._count += 1
            check, number = events.check_of(self._session_id, entry), 0
            for change in changes_in([entry]):
                for event in self._events_of(change):
                    number += 1
                    if after and (self._count, number) <= after[:2]:
                        continue
                    if event.type == "message_end" and isinstance(event.message, AssistantMessage):
                        for rest in self._deltas(event.index, event.message, is_whole=True):
                            yield rest
                        self._reply = None
                    event.cursor = self._cursor = str(Cursor(self._count, number, check))
                    yield event

    def _events_of(self, change: changes.Change) -> list[RunEvent]:
        conversation, found = self._conversation, list[RunEvent]()
        match change:
            case changes.Claimed():
                found.append(events.AgentStart())
            case changes.CallStarted(call_id=id):
                state, batch = conversation.journal.state_of(id), conversation.open_batch()
                calls = [state.call] if state.call else batch[1] if batch else []
                for call in (call for call in calls if call.id == id):
                    edited = state.edited_arguments
                    found.append(
                        events.ToolStart(
                            id, call.name, call.arguments if edited is None else edited
                        )
                    )
            case changes.InnerCallEnded(result=result):
                found += self._tool_end(result)
            case changes.MessageAdded(message=message):
                found += self._tool_end(message) if isinstance(message, ToolResultMessage) else ()
                found.append(events.MessageEnd(message, index=len(conversation.messages)))
        conversation.record(change)
        return found

    def _tool_end(self, result: ToolResultMessage) -> list[RunEvent]:
        state = self._conversation.journal.calls.get(result.tool_call_id)
        if not (state and state.started):
            return []
        self._updates.pop(result.tool_call_id, None)
        outcome = AgentToolResult(content=result.content, details=result.details)
        return [events.ToolEnd(result.tool_call_id, result.tool_name, outcome, result.is_error)]

    def _live_events(self, attempt: RunnerAttempt) -> Iterator[RunEvent]:
        """Only once all that came before them has been saved and sent."""
        if not attempt.conversation.has_started:
            return
        reply, index = attempt.agent.state.streaming_message, attempt.conversation.message_count
        if isinstance(reply, AssistantMessage) and index == len(self._conversation.messages):
            yield from self._deltas(index, reply, is_whole=False)
        update: Any
        for id, update in attempt.tool_updates.items():
            if id in self._conversation.journal.calls and self._updates.get(id) is not update:
                self._updates[id] = update
                fields = id, update.tool_name, update.args, update.partial_result
                yield events.ToolUpdate(*fields, cursor=self._cursor)

    def _deltas(self, index: int, reply: AssistantMessage, is_whole: bool) -> Iterator[RunEvent]:
        """What is new in the reply. A slow reader gets fewer deltas, and longer ones."""
        blocks = [block for block in reply.content if block.type == "thinking"]
        thinking = "\n\n".join(b.thinking for b in blocks if b.thinking and not b.redacted)
        text, sent = reply.text, self._reply
        if sent and sent.index == index:
            is_same = text.startswith(sent.text) if is_whole else sent.timestamp == reply.timestamp
            sent = sent if is_same else None
        if not sent or sent.index != index:
            sent = self._reply = _Reply(index, reply.timestamp)
            opening = reply.model_copy(update={"content": []})
            yield events.MessageStart(opening, index=index, cursor=self._cursor)
        growth = (
            (ThinkingDeltaEvent, "thinking", thinking[len(sent.thinking) :]),
            (TextDeltaEvent, "text", text[len(sent.text) :]),
        )
        sent.thinking, sent.text = thinking, text
        for kind, block_type, delta in growth:
            if delta:
                last = max(n for n, block in enumerate(reply.content) if block.type == block_type)
                inner = kind(last, delta, reply)
                yield events.MessageUpdate(reply, inner, index=index, cursor=self._cursor)

    def _last_events(self, saved: _Saved) -> Iterator[RunEvent]:
        for call in saved.pending:
            yield events.ApprovalNeeded(call, cursor=self._cursor)
        conversation, run = self._conversation, saved.run
        messages = conversation.messages[conversation.run_start :]
        yield self._end(run.status, saved.error, [] if run.first_position is None else messages)

    def _end(self, status: Any, error: str | None, messages: list[Any]) -> events.AgentEnd:
        run_id = self._run_id or ""
        return events.AgentEnd(
            messages, run_id=run_id, status=status, error=error, cursor=self._cursor
        )
