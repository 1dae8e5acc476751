"""Turning a client's request into a run of the runner, which outlives the request."""

import asyncio
import contextlib
import hashlib
import weakref
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from cyclops.core import (
    Agent,
    Approve,
    ConfigurationError,
    CyclopsError,
    GuardrailError,
    PendingApproval,
    SessionConflict,
)
from cyclops.core._addons import Conversation, SessionHandle, SessionLog, replay, session_of
from cyclops.memory import Store
from cyclops.memory._addons import AnnotatedPrompt
from cyclops.runner import RunInfo, Runner
from cyclops.server._conversations import ServedSession
from cyclops.server._http.bodies import Json
from cyclops.server._http.failures import Busy, Refusal
from cyclops.server._runs import notes
from cyclops.server._runs.browser_tools import add_browser_tools, declared_tools
from cyclops.server._runs.live_run import LiveRun
from cyclops.server._runs.permissions import Permissions
from cyclops.server._runs.plan import Plan, annotated, plan_for
from cyclops.server._runs.steps import (
    Step,
    failure_of,
    has_failed,
    reached_length_limit,
    saved_steps,
    was_cut_off,
)
from cyclops.server._runs.stream import RunStream, SavedStream, Stream
from cyclops.server._runs.submission import Submission, checked_thread
from cyclops.toolkit import maybe_await, run_in_thread
from cyclops.toolkit._addons import patch_of_call

MakeAgent = Callable[[SessionLog, str], Agent | Awaitable[Agent]]

AGENT = "cyclops.server"  # The name under which its runs are stored.
_MAX_RUNS = 1_000
_STOP_WAIT_S = 5


class Runs:
    def __init__(self, make_agent: MakeAgent, store: Store, permissions: Permissions) -> None:
        self.store, self._make_agent, self.permissions = store, make_agent, permissions
        # A person is waiting, and is better told of a provider's outage than kept waiting.
        self.runner = Runner({AGENT: self._factory}, store, max_runs=_MAX_RUNS, retry_outages=False)
        self.live: dict[str, LiveRun] = {}  # By the session's id.
        self._locks = weakref.WeakValueDictionary[str, asyncio.Lock]()

    def session(self, owner: str, thread: str) -> ServedSession:
        return ServedSession(self.store, owner, checked_thread(thread))

    async def saved(self, session: ServedSession) -> Conversation:
        entries = await session.read()
        return await run_in_thread(lambda: replay(entries))

    async def latest_run(self, session: ServedSession) -> RunInfo | None:
        return next(iter(await self.runner.list_runs(session_id=session.id, limit=1)), None)

    async def is_running(self, session: ServedSession) -> bool:
        return is_under_way(await self.latest_run(session))

    def stream(self, session: ServedSession, run_id: str | None, start: int) -> RunStream:
        paused_at = partial(self.permissions.paused_at, session.owner)
        return RunStream(self.runner, session.id, run_id, start, paused_at)

    async def start(self, session: ServedSession, user: str, submission: Submission) -> Stream:
        """The run, once the request is saved. The same request again gets the same run."""
        async with self._locks.setdefault(session.id, asyncio.Lock()):
            latest, saved = await self.latest_run(session), await self.saved(session)
            has_calls = submission.replies or submission.results or saved.pending_approvals
            pending = await self.runner.pending_approvals(session.id) if has_calls else []
            may_decide = partial(self.permissions.may_decide, user, session.owner)
            decided = await session.decided_calls() if has_calls else {}
            plan = await plan_for(submission, saved, pending, decided, user, may_decide)
            if plan.decisions:
                return await self._decide(session, user, submission, plan, saved)
            if latest and is_under_way(latest):
                return await self._join(session, submission, plan, saved, latest)
            if plan.prompts and pending and await self._keeps_waiting(session, plan, pending):
                return await self._steer(session, plan, saved)
            wants_resume = submission.retry or plan.repeats_from is not None
            if not (plan.prompts or (wants_resume and _can_resume(saved, submission.retry))):
                return SavedStream(await self._saved_answer(session, plan, saved, pending))
            if pending or (latest and latest.status == "paused"):
                await self.runner.abort(session.id)
            stream = await self._submit(session, submission, plan, saved, latest)
        try:
            await stream.require_started()
        except GuardrailError:
            await _note_refusal(session, plan)
            raise
        return stream

    async def stop(self, session: ServedSession) -> bool:
        """A paused run is left as it is, since stopping it would deny its calls."""
        if not ((run := await self.latest_run(session)) and is_under_way(run)):
            return False
        await self.runner.abort(session.id, run.id)
        with contextlib.suppress(CyclopsError, TimeoutError):
            async with asyncio.timeout(_STOP_WAIT_S):
                await self.runner.result(session.id, run.id)
        return True

    async def patch_of(self, session: ServedSession, call: PendingApproval) -> str | None:
        """What a pending call of a file tool would change, as the CLI shows it."""
        # Only such a call is worth making an agent for. An inner call, whose id has a slash, may
        # belong to a sub-agent with another folder.
        if call.kind != "approval" or "path" not in call.arguments or "/" in call.tool_call_id:
            return None
        agent = await self._owners_agent(session, session.owner)
        tool = next((tool for tool in agent.tools if tool.name == call.name), None)
        return await run_in_thread(lambda: patch_of_call(tool, call.arguments)) if tool else None

    async def _submit(
        self,
        session: ServedSession,
        submission: Submission,
        plan: Plan,
        saved: Conversation,
        latest: RunInfo | None,
    ) -> RunStream:
        tools, prompt = declared_tools(submission, saved), annotated(plan, submission, saved)
        if tools != saved.notes.get(notes.TOOLS, []):
            prompt = prompt._replace(notes={**prompt.notes, notes.TOOLS: tools})
        # Processes that get the same request at once make the same id, so it runs only once.
        run_id = f"{submission.digest}.{_digest(latest.id if latest else '')}"
        await self.runner.submit(session.id, prompt, agent=AGENT, id=run_id, data={"tools": tools})
        return self.stream(session, run_id, _first_new(plan, saved))

    async def _decide(
        self,
        session: ServedSession,
        user: str,
        submission: Submission,
        plan: Plan,
        saved: Conversation,
    ) -> RunStream:
        for call, decision in plan.decisions.values():
            is_always = isinstance(decision, Approve) and decision.always
            if is_always and not await self.permissions.may_approve_always(
                user, session.owner, call
            ):
                raise Refusal(
                    400, f"always is not offered for this call of {call.name}. It is still pending."
                )
        data: Json = {"tools": declared_tools(submission, saved)}
        if data["tools"] != saved.notes.get(notes.TOOLS, []):  # A clash is refused now.
            agent = await self._owners_agent(session, session.owner)
            add_browser_tools(agent, data["tools"], taints_answers=False)
        if submission.from_protocol:
            data["taints_answers"] = True
        if plan.prompts:  # First, so that the model reads them together with the results.
            await self._steer(session, plan, saved)
        decisions = {id: decision for id, (_, decision) in plan.decisions.items()}
        run_id = await self.runner.answer(session.id, decisions, by=user, data=data)
        return self.stream(session, run_id, len(saved.messages))

    async def _join(
        self,
        session: ServedSession,
        submission: Submission,
        plan: Plan,
        saved: Conversation,
        run: RunInfo,
    ) -> RunStream:
        if plan.prompts and submission.steers:
            return await self._steer(session, plan, saved)
        if (
            not plan.prompts
            and plan.repeats_from is not None
            and plan.repeats_from > saved.run_start
        ):
            return self.stream(session, run.id, plan.repeats_from)
        if run.id.startswith(submission.digest) or (submission.steers and not plan.prompts):
            return self.stream(session, run.id, 0)
        raise Busy

    async def _steer(self, session: ServedSession, plan: Plan, saved: Conversation) -> RunStream:
        for prompt in plan.prompts:
            note = notes.prompt_note(prompt.id, prompt.digest, prompt.message, len(saved.messages))
            id = _digest(prompt.id + prompt.digest)
            await self.runner.steer(session.id, AnnotatedPrompt([prompt.message], note), id=id)
        if live := self.live.get(session.id):
            live.version += 1
        return self.stream(session, id, len(saved.messages))

    async def _keeps_waiting(
        self, session: ServedSession, plan: Plan, pending: Sequence[PendingApproval]
    ) -> bool:
        """Whether a new prompt queues behind the pending calls, instead of denying them."""
        if plan.rewind_to is not None:
            return False
        if (await self.permissions.paused_at(session.owner, pending)).awaiting_others:
            return True
        return (await self._owners_agent(session, session.owner)).config.while_paused == "queue"

    async def _saved_answer(
        self,
        session: ServedSession,
        plan: Plan,
        saved: Conversation,
        pending: Sequence[PendingApproval],
    ) -> list[Step]:
        messages, start = saved.messages, plan.repeats_from
        last = messages[-1] if messages and start is not None else None
        end = (await self.permissions.paused_at(session.owner, pending))._replace(
            error=failure_of(last, saved.notes), reached_length_limit=reached_length_limit(last)
        )
        return [*(() if start is None else saved_steps(messages, start)), end]

    async def _factory(self, log: SessionLog, data: Any) -> Agent:
        session, data = ServedSession.with_id(self.store, log.id), data or {}
        agent = await self._owners_agent(log, session.owner)
        try:
            add_browser_tools(agent, data.get("tools", []), taints_answers="taints_answers" in data)
        except Refusal as refusal:
            raise ConfigurationError(str(refusal)) from None
        agent.subscribe(LiveRun(session, agent, self.live).on_event)
        return agent

    async def _owners_agent(self, log: SessionLog, owner: str) -> Agent:
        """It always has the owner's `deps`, whoever has decided a call."""
        try:
            agent = await maybe_await(self._make_agent(log, owner))
            if (saved := session_of(agent)) is None or saved.log is not log:
                raise TypeError("make_agent must return a new Agent(..., session=session).")
        except Exception as error:
            raise RuntimeError("make_agent failed.") from error
        return agent


def is_under_way(run: RunInfo | None) -> bool:
    return run is not None and run.status in ("queued", "running")


def _first_new(plan: Plan, saved: Conversation) -> int:
    return len(saved.messages) if plan.rewind_to is None else plan.rewind_to


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]


def _can_resume(saved: Conversation, after_failure: bool) -> bool:
    messages, pending = saved.messages, saved.pending_approvals
    if after_failure and messages and not pending:
        return has_failed(messages[-1]) or bool(saved.queued) or was_cut_off(messages, ())
    return was_cut_off(messages, pending)


async def _note_refusal(session: ServedSession, plan: Plan) -> None:
    """Clients send a refused message again with every later one, so it has to be recognised."""
    saved = SessionHandle(Agent(session=session))
    await saved.read()
    for prompt in plan.prompts:
        if notes.PROMPT + prompt.id not in saved.notes:
            saved.set_note(notes.PROMPT + prompt.id, {"digest": None, "refused": True})
    with contextlib.suppress(SessionConflict):  # The next message has been answered already.
        await saved.save()
