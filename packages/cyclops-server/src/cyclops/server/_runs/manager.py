"""Turning a client's request into a run of the runner, which outlives the request."""

import asyncio
import contextlib
import hashlib
import uuid
import weakref
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from starlette.requests import Request

from cyclops.core import (
    Agent,
    Approve,
    ConfigurationError,
    CyclopsError,
    PendingApproval,
    SessionConflict,
)
from cyclops.core._addons import Conversation, SessionHandle, replay
from cyclops.memory import Store
from cyclops.memory._addons import CURRENT_NOTE, AnnotatedPrompt
from cyclops.runner import RunInfo, Runner
from cyclops.server._conversations import ServedSession, prefix_of
from cyclops.server._decisions import Decisions
from cyclops.server._http.bodies import Json
from cyclops.server._http.failures import Busy, Refusal, refusal_for
from cyclops.server._http.guard import user_of
from cyclops.server._runs import notes
from cyclops.server._runs.agents import Agents, MakeAgent
from cyclops.server._runs.browser_tools import add_browser_tools, declared_tools
from cyclops.server._runs.middleware import digest_of_patch
from cyclops.server._runs.permissions import Permissions
from cyclops.server._runs.plan import Plan, annotated, plan_for, tainted
from cyclops.server._runs.steps import failure_of, has_failed, reached_length_limit, was_cut_off
from cyclops.server._runs.stream import RunSteps, Stream
from cyclops.server._runs.submission import Submission, checked_thread
from cyclops.toolkit import run_in_thread

AGENT = "cyclops.server"  # The name under which its runs are stored.
_MAX_RUNS = 1_000
_MAX_QUEUED = 50
_STOP_WAIT_S = 5


class Snapshot(NamedTuple):
    """A conversation as a request finds it."""

    session: ServedSession
    run: RunInfo | None  # The latest.
    saved: Conversation
    entries: int

    @property
    def is_running(self) -> bool:
        return is_under_way(self.run)


class Runs:
    def __init__(
        self, make_agent: MakeAgent, store: Store, permissions: Permissions, max_per_user: int
    ) -> None:
        self.store, self.permissions, self._max_per_user = store, permissions, max_per_user
        self.agents, self.decisions = Agents(make_agent, store), Decisions(store)
        # A person is waiting, and is better told of a provider's outage than kept waiting.
        factories = {AGENT: self.agents.for_run}
        self.runner = Runner(factories, store, max_runs=_MAX_RUNS, retry_outages=False)
        self._locks = weakref.WeakValueDictionary[str, asyncio.Lock]()

    def session(self, owner: str, thread: str) -> ServedSession:
        return ServedSession(self.store, owner, checked_thread(thread))

    def session_in(self, request: Request) -> ServedSession:
        """The caller's own conversation, whose id is in the request's path."""
        return self.session(user_of(request), request.path_params["id"])

    async def latest_run(self, session: ServedSession) -> RunInfo | None:
        return next(iter(await self.runner.list_runs(session_id=session.id, limit=1)), None)

    async def snapshot(self, session: ServedSession) -> Snapshot:
        # The run is read first, so that one which has ended has all of its entries.
        run, entries = await self.latest_run(session), await session.read()
        return Snapshot(session, run, await run_in_thread(lambda: replay(entries)), len(entries))

    async def started_snapshot(self, session: ServedSession) -> Snapshot:
        """One in which a run that is under way has saved its prompt."""
        now = await self.snapshot(session)
        if (
            now.run
            and now.is_running
            and now.saved.notes.get(CURRENT_NOTE, {}).get("id") != now.run.id
        ):
            with contextlib.suppress(CyclopsError):
                await self._steps(now, now.run.id, 0).require_started()
            return await self.snapshot(session)
        return now

    async def reconnect(self, now: Snapshot, start: int) -> Stream:
        """What is saved of the answer that begins at `start`, and the rest if it is under way."""
        messages = now.saved.messages
        if now.run and now.is_running:
            return Stream(
                now.saved, start, self._steps(now, now.run.id, len(messages)), is_repeat=True
            )
        pending = now.saved.pending_approvals and await self.runner.pending_approvals(
            now.session.id
        )
        end = await self.permissions.paused_at(now.session.owner, pending)
        last = messages[-1] if start < len(messages) else None
        error, is_cut_off = failure_of(last, now.saved.notes), reached_length_limit(last)
        return Stream(
            now.saved,
            start,
            end._replace(error=error, reached_length_limit=is_cut_off),
            is_repeat=True,
        )

    async def accept(self, session: ServedSession, user: str, submission: Submission) -> Stream:
        """The run, once the request is saved. The same request again gets the same run.

        Await its `started` next, after letting go of the request, which may be large.
        """
        async with self._lock(session.id):
            now, pending, decided = await self.snapshot(session), [], {}
            if submission.replies or submission.results or now.saved.pending_approvals:
                pending = await self.runner.pending_approvals(session.id)
                decided = await self.decisions.of_session(session.id)
            may_decide = partial(self.permissions.may_decide, user, session.owner)
            plan = await plan_for(submission, now.saved, pending, decided, user, may_decide)
            if self.agents.takes_client and any(submission.sent.values()):
                plan.taint += ("client",)
            if plan.decisions:
                return await self._decide(now, user, submission, plan)
            if now.is_running:
                return await self._join(now, submission, plan)
            if (
                plan.prompts
                and pending
                and await self._keeps_waiting(now, submission, plan, pending)
            ):
                return await self._steer(now, plan)
            if not (plan.prompts or _continues(now.saved, submission, plan)):
                return await self.reconnect(now, plan.repeats_from or len(now.saved.messages))
            async with self._lock(prefix_of(session.owner)):
                await self._require_room(session.owner)
                if pending or (now.run and now.run.status == "paused"):
                    await self.runner.abort(session.id)
                steps = await self._submit(now, submission, plan)
        stream = Stream(now.saved, len(now.saved.messages), steps, is_repeat=False)
        stream.started = partial(_require_started, session, steps, [p.id for p in plan.prompts])
        return stream

    async def stop(self, session: ServedSession) -> bool:
        """A paused run is left as it is, since stopping it would deny its calls."""
        if not ((run := await self.latest_run(session)) and is_under_way(run)):
            return False
        with contextlib.suppress(ConfigurationError):  # It has just been deleted.
            await self.runner.abort(session.id, run.id)
        await self.wait_briefly(session, run.id)
        return True

    async def wait_briefly(self, session: ServedSession, run_id: str) -> None:
        """Until the run has paused or ended, if that is soon."""
        with contextlib.suppress(CyclopsError, TimeoutError):
            async with asyncio.timeout(_STOP_WAIT_S):
                await self.runner.result(session.id, run_id)

    def _lock(self, name: str) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())

    def _steps(self, now: Snapshot, run_id: str, start: int) -> RunSteps:
        paused_at = partial(self.permissions.paused_at, now.session.owner)
        steps = RunSteps(self.runner, now.session, run_id, start, paused_at)
        steps.state_from = now.entries if self.agents.takes_client else None
        return steps

    def _data_for(self, now: Snapshot, submission: Submission) -> Json:
        data: Json = {"tools": declared_tools(submission, now.saved)}
        if self.agents.takes_client and submission.from_protocol:
            data["client"] = submission.sent | {"request": uuid.uuid4().hex}
        return data

    async def _require_room(self, owner: str) -> None:
        limit, under_way = self._max_per_user, set[tuple[str, str]]()
        for status in "queued", "running":
            runs = await self.runner.list_runs(prefix=prefix_of(owner), status=status, limit=limit)
            under_way |= {(run.session_id, run.id) for run in runs}
        if len(under_way) >= limit:
            raise Refusal(429, f"You have {limit} answers under way. Wait for one, or stop one.")

    async def _submit(self, now: Snapshot, submission: Submission, plan: Plan) -> RunSteps:
        data, prompt = self._data_for(now, submission), annotated(plan, submission, now.saved)
        if data["tools"] != now.saved.notes.get(notes.TOOLS, []):
            prompt = prompt._replace(notes={**prompt.notes, notes.TOOLS: data["tools"]})
        # Processes that get the same request at once make the same id, so it runs only once.
        run_id = f"{submission.digest}.{_digest(now.run.id if now.run else '')}"
        await self.runner.submit(now.session.id, prompt, agent=AGENT, id=run_id, data=data)
        start = len(now.saved.messages) if plan.rewind_to is None else plan.rewind_to
        return self._steps(now, run_id, start)

    async def _decide(self, now: Snapshot, user: str, submission: Submission, plan: Plan) -> Stream:
        session, data = now.session, self._data_for(now, submission)
        earlier_data = now.run and now.run.data
        for call, decision in plan.decisions.values():
            if not isinstance(decision, Approve):
                continue
            if decision.always and not await self.permissions.may_approve_always(
                user, session.owner, call
            ):
                problem = f"always is not offered for this call of {call.name}."
                raise Refusal(400, f"{problem} It is still pending.")
            is_as_shown = decision.arguments is None and not submission.from_protocol
            if is_as_shown and (patch := await self.agents.patch_of(session, earlier_data, call)):
                if submission.shown_patch not in (None, digest_of_patch(patch)):
                    raise Refusal(412, "The file has changed since. Look at the new diff first.")
                await self.decisions.note_shown(call.id, patch)
                data["has_patches"] = True
        if data["tools"] != now.saved.notes.get(notes.TOOLS, []):  # A clash is refused now.
            add_browser_tools(
                await self.agents.plain(session, data), data["tools"], taints_answers=False
            )
        if submission.from_protocol:
            data["taints_answers"] = True
        if plan.prompts:  # First, so that the model reads them together with the results.
            await self._steer(now, plan)
        decisions = {id: decision for id, (_, decision) in plan.decisions.items()}
        run_id = await self.runner.answer(session.id, decisions, by=user, data=data)
        start = len(now.saved.messages)
        return Stream(now.saved, start, self._steps(now, run_id, start), is_repeat=False)

    async def _join(self, now: Snapshot, submission: Submission, plan: Plan) -> Stream:
        assert now.run is not None
        if plan.prompts and submission.steers:
            return await self._steer(now, plan)
        if (plan.prompts or submission.retry) and not now.run.id.startswith(submission.digest):
            raise Busy
        if plan.prompts:  # The run that this very request has started may not have saved it yet.
            now = await self.started_snapshot(now.session)
            positions = notes.prompt_positions(now.saved.messages, now.saved.notes)
            plan.repeats_from = positions.get(plan.prompts[-1].id, len(now.saved.messages) - 1) + 1
        return await self.reconnect(now, plan.repeats_from or len(now.saved.messages))

    async def _steer(self, now: Snapshot, plan: Plan) -> Stream:
        start = len(now.saved.messages)
        if len(now.saved.queued) + len(plan.prompts) > _MAX_QUEUED:
            raise Refusal(429, f"{_MAX_QUEUED} messages are waiting already. Remove one, or wait.")
        for prompt in plan.prompts:
            message, id = tainted(prompt, plan), _digest(prompt.id + prompt.digest)
            note = notes.prompt_note(prompt.id, prompt.digest, message, start, is_queued=True)
            await self.runner.steer(now.session.id, AnnotatedPrompt([message], note), id=id)
        if live := self.agents.live.get(now.session.id):
            live.version += 1
        return Stream(now.saved, start, self._steps(now, id, start), is_repeat=False)

    async def _keeps_waiting(
        self, now: Snapshot, submission: Submission, plan: Plan, pending: Sequence[PendingApproval]
    ) -> bool:
        """Whether a new prompt queues behind the pending calls, instead of denying them."""
        if plan.rewind_to is not None:
            return False
        # The web UI has buttons to deny. Another client may have dropped its user's own calls.
        end = await self.permissions.paused_at(now.session.owner, pending)
        if end.awaiting_others or not submission.from_protocol:
            return True
        agent = await self.agents.plain(now.session, self._data_for(now, submission))
        return agent.config.while_paused == "queue"


def is_under_way(run: RunInfo | None) -> bool:
    return run is not None and run.status in ("queued", "running")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]


def _continues(saved: Conversation, submission: Submission, plan: Plan) -> bool:
    """Whether a request with no new prompt has the last run go on."""
    messages, pending = saved.messages, saved.pending_approvals
    # An AG-UI client whose run failed after a decision can do nothing but send that again.
    if (submission.retry or plan.repeats_decision) and messages and not pending:
        is_retried = has_failed(messages[-1]) if submission.retry else failure_of(messages[-1], {})
        return bool(is_retried or saved.queued or was_cut_off(messages, ()))
    return plan.repeats_from is not None and was_cut_off(messages, pending)


async def _require_started(session: ServedSession, steps: RunSteps, ids: list[str]) -> None:
    try:
        await steps.require_started()
    except CyclopsError as error:
        if refusal_for(error).status == 400:
            await _note_refusal(session, ids)
        raise


async def _note_refusal(session: ServedSession, prompt_ids: list[str]) -> None:
    """Clients send a refused message again with every later one, so it has to be recognised."""
    saved = SessionHandle(Agent(session=session))
    await saved.read()
    for id in prompt_ids:
        if notes.PROMPT + id not in saved.notes:
            saved.set_note(notes.PROMPT + id, {"digest": None, "refused": True})
    with contextlib.suppress(SessionConflict):  # The next message has been answered already.
        await saved.save()
