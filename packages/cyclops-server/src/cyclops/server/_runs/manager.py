"""Turning a client's request into a run of the runner, which outlives the request."""

import asyncio
import contextlib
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
from cyclops.server._runs.plan import Plan, message_with_taint, plan_for, prompt_to_save
from cyclops.server._runs.steps import failure_of, has_failed, reached_length_limit, was_cut_off
from cyclops.server._runs.stream import RunSteps, Stream
from cyclops.server._runs.submission import Submission, checked_thread, short_hash
from cyclops.toolkit import run_in_thread

DEFAULT_NAME = "cyclops.server"  # Runs that were migrated from schema 2 have it too.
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
    """What the routes share: the runner, and the rules by which a request reaches it."""

    def __init__(
        self,
        make_agent: MakeAgent,
        store: Store,
        name: str,
        permissions: Permissions,
        max_per_user: int,
    ) -> None:
        self.store = store
        self._name = name
        self.permissions = permissions
        self.agents = Agents(make_agent, store)
        self.decisions = Decisions(store)
        self._max_per_user = max_per_user
        factories = dict.fromkeys([name, DEFAULT_NAME], self.agents.for_run)
        # A person is waiting, and is better told of a provider's outage than kept waiting.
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
        """Like `snapshot`, but it first waits until a run under way has saved its prompt."""
        snapshot = await self.snapshot(session)
        if (
            snapshot.run
            and snapshot.is_running
            and snapshot.saved.notes.get(CURRENT_NOTE, {}).get("id") != snapshot.run.id
        ):
            with contextlib.suppress(CyclopsError):
                await self._steps(snapshot, snapshot.run.id, 0).require_started()
            return await self.snapshot(session)
        return snapshot

    async def reconnect(self, snapshot: Snapshot, start: int) -> Stream:
        """What is saved of the answer that begins at `start`, and the rest if it is under way."""
        messages = snapshot.saved.messages
        if snapshot.run and snapshot.is_running:
            return Stream(
                snapshot.saved,
                start,
                self._steps(snapshot, snapshot.run.id, len(messages)),
                is_repeat=True,
            )
        pending = snapshot.saved.pending_approvals and await self.runner.pending_approvals(
            snapshot.session.id
        )
        end = await self.permissions.paused_at(snapshot.session.owner, pending)
        last = messages[-1] if start < len(messages) else None
        error, is_cut_off = failure_of(last, snapshot.saved.notes), reached_length_limit(last)
        return Stream(
            snapshot.saved,
            start,
            end._replace(error=error, reached_length_limit=is_cut_off),
            is_repeat=True,
        )

    async def accept(self, session: ServedSession, user: str, submission: Submission) -> Stream:
        """Save a request, and return its run's stream. A repeated request gets the same run.

        Drop the request, which may be large, and then await the stream's `started`.
        """
        async with self._lock(session.id):
            snapshot = await self.snapshot(session)
            self._require_own(snapshot.run)
            pending, decided = [], {}
            if submission.raw_decisions or submission.results or snapshot.saved.pending_approvals:
                pending = await self.runner.pending_approvals(session.id)
                decided = await self.decisions.of_session(session.id)
            may_decide = partial(self.permissions.may_decide, user, session.owner)
            plan = await plan_for(submission, snapshot.saved, pending, decided, user, may_decide)
            if self.agents.takes_client and any(submission.sent.values()):
                plan.taint += ("client",)
            if plan.decisions:
                return await self._decide(snapshot, user, submission, plan)
            if snapshot.is_running:
                return await self._accept_while_running(snapshot, submission, plan)
            if (
                plan.prompts
                and pending
                and await self._queues_behind_pending(snapshot, submission, plan, pending)
            ):
                return await self._steer(snapshot, plan)
            if not (plan.prompts or _continues_last_run(snapshot.saved, submission, plan)):
                return await self.reconnect(
                    snapshot, plan.repeats_from or len(snapshot.saved.messages)
                )
            async with self._lock(prefix_of(session.owner)):
                await self._require_room(session.owner)
                if pending or (snapshot.run and snapshot.run.status == "paused"):
                    await self.runner.abort(session.id)
                steps = await self._submit(snapshot, submission, plan)
        stream = Stream(snapshot.saved, len(snapshot.saved.messages), steps, is_repeat=False)
        stream.started = partial(_require_started, session, steps, [p.id for p in plan.prompts])
        return stream

    def _require_own(self, run: RunInfo | None) -> None:
        is_open = run and (is_under_way(run) or run.status == "paused")
        if run and is_open and run.agent not in (self._name, DEFAULT_NAME):
            raise Refusal(409, "Another app began this reply. Continue the conversation there.")

    async def stop(self, session: ServedSession) -> bool:
        """A paused run is left as it is, since stopping it would deny its calls."""
        if not ((run := await self.latest_run(session)) and is_under_way(run)):
            return False
        with contextlib.suppress(ConfigurationError):  # It has just been deleted.
            await self.runner.abort(session.id, run.id)
        await self._wait_briefly(session, run.id)
        return True

    async def _wait_briefly(self, session: ServedSession, run_id: str) -> None:
        """Wait a few seconds at most for the run to pause or end."""
        with contextlib.suppress(CyclopsError, TimeoutError):
            async with asyncio.timeout(_STOP_WAIT_S):
                await self.runner.result(session.id, run_id)

    def _lock(self, name: str) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())

    def _steps(self, snapshot: Snapshot, run_id: str, start: int) -> RunSteps:
        paused_at = partial(self.permissions.paused_at, snapshot.session.owner)
        steps = RunSteps(self.runner, snapshot.session, run_id, start, paused_at)
        steps.state_from = snapshot.entries if self.agents.takes_client else None
        return steps

    def _data_for(self, snapshot: Snapshot, submission: Submission) -> Json:
        data: Json = {"tools": declared_tools(submission, snapshot.saved)}
        if self.agents.takes_client and submission.from_protocol:
            data["client"] = submission.sent | {"request": uuid.uuid4().hex}
        return data

    async def _require_room(self, owner: str) -> None:
        limit = self._max_per_user
        under_way: set[tuple[str, str]] = set()  # A run that starts meanwhile is in both lists.
        for status in "queued", "running":
            runs = await self.runner.list_runs(prefix=prefix_of(owner), status=status, limit=limit)
            under_way |= {(run.session_id, run.id) for run in runs}
        if len(under_way) >= limit:
            raise Refusal(429, f"You have {limit} answers under way. Wait for one, or stop one.")

    async def _submit(self, snapshot: Snapshot, submission: Submission, plan: Plan) -> RunSteps:
        data = self._data_for(snapshot, submission)
        prompt = prompt_to_save(plan, submission, snapshot.saved)
        if data["tools"] != snapshot.saved.notes.get(notes.TOOLS, []):
            prompt = prompt._replace(notes={**prompt.notes, notes.TOOLS: data["tools"]})
        # Processes that get the same request at once make the same id, so it runs only once.
        run_id = f"{submission.digest}.{short_hash(snapshot.run.id if snapshot.run else '')}"
        await self.runner.submit(
            snapshot.session.id, prompt, agent=self._name, id=run_id, data=data
        )
        start = len(snapshot.saved.messages) if plan.rewind_to is None else plan.rewind_to
        return self._steps(snapshot, run_id, start)

    async def _decide(
        self, snapshot: Snapshot, user: str, submission: Submission, plan: Plan
    ) -> Stream:
        session = snapshot.session
        data = self._data_for(snapshot, submission)
        earlier_data = snapshot.run and snapshot.run.data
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
        if data["tools"] != snapshot.saved.notes.get(notes.TOOLS, []):  # Refuses a clash of names.
            add_browser_tools(
                await self.agents.from_make_agent(session, data),
                data["tools"],
                taints_answers=False,
            )
        if submission.from_protocol:
            data["taints_answers"] = True
        if plan.prompts:  # First, so that the model reads them together with the results.
            await self._steer(snapshot, plan)
        decisions = {id: decision for id, (_, decision) in plan.decisions.items()}
        run_id = await self.runner.answer(session.id, decisions, by=user, data=data)
        start = len(snapshot.saved.messages)
        return Stream(snapshot.saved, start, self._steps(snapshot, run_id, start), is_repeat=False)

    async def _accept_while_running(
        self, snapshot: Snapshot, submission: Submission, plan: Plan
    ) -> Stream:
        assert snapshot.run is not None
        if plan.prompts and submission.steers:
            return await self._steer(snapshot, plan)
        if (plan.prompts or submission.retry) and not snapshot.run.id.startswith(submission.digest):
            raise Busy
        if plan.prompts:  # The run that this very request has started may not have saved it yet.
            snapshot = await self.started_snapshot(snapshot.session)
            positions = notes.prompt_positions(snapshot.saved.messages, snapshot.saved.notes)
            plan.repeats_from = (
                positions.get(plan.prompts[-1].id, len(snapshot.saved.messages) - 1) + 1
            )
        return await self.reconnect(snapshot, plan.repeats_from or len(snapshot.saved.messages))

    async def _steer(self, snapshot: Snapshot, plan: Plan) -> Stream:
        start = len(snapshot.saved.messages)
        if len(snapshot.saved.queued) + len(plan.prompts) > _MAX_QUEUED:
            raise Refusal(429, f"{_MAX_QUEUED} messages are waiting already. Remove one, or wait.")
        for prompt in plan.prompts:
            message = message_with_taint(prompt, plan)
            id = short_hash(prompt.id + prompt.digest)
            note = notes.prompt_note(prompt.id, prompt.digest, message, start, is_queued=True)
            await self.runner.steer(snapshot.session.id, AnnotatedPrompt([message], note), id=id)
        if live := self.agents.live.get(snapshot.session.id):
            live.version += 1
        return Stream(snapshot.saved, start, self._steps(snapshot, id, start), is_repeat=False)

    async def _queues_behind_pending(
        self,
        snapshot: Snapshot,
        submission: Submission,
        plan: Plan,
        pending: Sequence[PendingApproval],
    ) -> bool:
        """Whether a new prompt queues behind the pending calls, instead of denying them."""
        if plan.rewind_to is not None:
            return False
        # A message denies only its user's own calls, and only from a protocol's client, which may
        # have no other way to move on. The web UI has buttons for that.
        end = await self.permissions.paused_at(snapshot.session.owner, pending)
        if end.awaiting_others or not submission.from_protocol:
            return True
        agent = await self.agents.from_make_agent(
            snapshot.session, self._data_for(snapshot, submission)
        )
        return agent.config.while_paused == "queue"


def is_under_way(run: RunInfo | None) -> bool:
    return run is not None and run.status in ("queued", "running")


def _continues_last_run(saved: Conversation, submission: Submission, plan: Plan) -> bool:
    """Whether a request with no new prompt continues the last run."""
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
