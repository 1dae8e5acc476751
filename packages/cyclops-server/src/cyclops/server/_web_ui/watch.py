"""Keeping the web UI in step with its conversation, whichever process runs it."""

import asyncio
import functools
import time
from collections.abc import AsyncGenerator

from cyclops.core import PendingApproval
from cyclops.core._addons import Conversation, replay
from cyclops.memory._addons import JOINED_PREFIX
from cyclops.server._conversations import ServedSession
from cyclops.server._http import bodies
from cyclops.server._http.bodies import KEEP_ALIVE, Json, as_events
from cyclops.server._runs.answers import form_of
from cyclops.server._runs.live_run import LiveRun
from cyclops.server._runs.manager import Runs, is_under_way
from cyclops.server._runs.notes import is_prompt
from cyclops.server._runs.steps import was_cut_off
from cyclops.server._web_ui.views import message_view
from cyclops.toolkit import run_in_thread

_TICK_S = 0.06
# How often it looks for what other processes have saved.
_POLL_S = 1.0
_RUNNING_POLL_S = 0.2


class _FollowedLog:
    """The saved conversation, read as it grows."""

    def __init__(self, runs: Runs, session: ServedSession) -> None:
        self._runs = runs
        self._session = session
        self.conversation = Conversation()
        self.is_running = False
        self.pending: list[PendingApproval] = []  # Those that can be decided now.
        self._count = 0  # Of the entries that have been read.
        self._last = (0, 0)  # The time and digest of the last of them.
        self._shown = 0  # How many messages the browser has.
        self._revision = -1

    async def read(self) -> None:
        # The run is read before and after, so that one which starts or ends does not look cut off.
        was_running = is_under_way(await self._runs.latest_run(self._session))
        await self._read_entries()
        self.pending = self.conversation.pending_approvals
        self.is_running = was_running or is_under_way(await self._runs.latest_run(self._session))
        if self.pending and self.is_running:
            self.pending = await self._runs.runner.pending_approvals(self._session.id)

    async def _read_entries(self) -> None:
        entries = await self._session.read_from(self._count)
        if self._count and (not entries or entries.pop(0)[:2] != self._last):  # It was deleted.
            self.conversation, self._count, self._revision = Conversation(), 0, -1
            await self._read_entries()
        elif entries:
            await run_in_thread(lambda: replay([e.text for e in entries], self.conversation))
            self._count, self._last = self._count + len(entries), entries[-1][:2]

    async def new_messages(self, *, is_running: bool) -> Json:
        """The messages from `start` on, which replace those that the browser has there."""
        saved = self.conversation
        if saved.revision != self._revision:
            self._shown, self._revision = 0, saved.revision
        end = len(saved.messages)
        if is_running and end and getattr(saved.messages[-1], "stop_reason", "") == "error":
            end = max(end - 1, self._shown)  # Its explanation is saved a moment later.
        start, self._shown = self._shown, end
        if start == end:
            return {"start": start, "messages": []}
        views = await run_in_thread(
            lambda: [message_view(n, saved.messages[n], saved.notes) for n in range(start, end)]
        )
        return {"start": start, "messages": views}


async def watch(runs: Runs, session: ServedSession) -> AsyncGenerator[str, None]:
    """An event is made only when the last was sent, so a slow browser just skips states."""
    followed, last = _FollowedLog(runs, session), Json()
    seen: tuple[LiveRun | None, int, int] | None = None
    read_at = sent_at = 0.0
    while True:
        began, run = time.monotonic(), runs.agents.live.get(session.id)
        now = (run, run.saved_messages, run.version) if run else (None, 0, 0)
        interval = _RUNNING_POLL_S if followed.is_running and not run else _POLL_S
        must_read = seen is None or now[:2] != seen[:2] or began - read_at > interval
        update = None
        if must_read or now != seen:
            partial = run.partial if run else None
            if must_read:
                await followed.read()
                read_at = began
            seen, state = now, await _state(runs, session, followed, run)
            state["partial"] = None
            if partial and partial[0] >= len(followed.conversation.messages):
                reply = partial[1].model_copy(deep=True)  # The run is still writing to it.
                state["partial"] = await run_in_thread(
                    functools.partial(message_view, partial[0], reply, {})
                )
            new = await followed.new_messages(is_running=state["isRunning"])
            state["count"] = new["start"] + len(new["messages"])
            if new["messages"] or state != last:
                update, last = as_events([state | new]), state
        if update is None and began - sent_at > bodies.KEEP_ALIVE_S:
            update = KEEP_ALIVE
        spent, sent_at = time.monotonic() - began, began if update else sent_at
        yield update or ""
        # A long reply takes longer to render, so it is rendered less often.
        await asyncio.sleep(min(_POLL_S, max(_TICK_S, 4 * spent)))


async def _state(
    runs: Runs, session: ServedSession, followed: _FollowedLog, run: LiveRun | None
) -> Json:
    saved = followed.conversation
    owner = session.owner
    is_running = followed.is_running or run is not None
    pending = followed.pending
    source = run.agent.state._conversation if run else saved
    waiting = [queued for queued in source.queued.values() if is_prompt(queued.message)]
    return {
        "isRunning": is_running,
        "wasCutOff": not is_running and was_cut_off(saved.messages, pending),
        "progress": dict(run.progress) if run else {},
        "queued": [queued.message.text for queued in waiting],
        # A message that an earlier release queued has no id to remove it by.
        "queuedIds": [q.id.partition(JOINED_PREFIX)[2] or None for q in waiting],
        "askedAt": run and run.asked_at,
        "retries": run.retries if run else 0,
        "pending": [
            {
                "id": call.id,
                "name": call.name,
                "callId": call.tool_call_id,
                "takesText": call.kind == "external"
                and not (form_of(call) or "url" in call.arguments),
                "mayDecide": await runs.permissions.may_decide(owner, owner, call),
            }
            for call in pending
        ],
    }
