"""Starting runs, which continue to their end even if the client disconnects."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, NoReturn

from cyclops.core import Agent, ApprovalRequired, Approve, GuardrailError, PendingApproval
from cyclops.core._addons import Prompt, Resume, Retry, SessionHandle, SessionLog, drive, session_of
from cyclops.memory import Store
from cyclops.memory._addons import ServedSession
from cyclops.server._http.failures import Busy, Refusal, as_refusal
from cyclops.server._runs import notes
from cyclops.server._runs.browser_tools import add_browser_tools
from cyclops.server._runs.live_run import LiveRun
from cyclops.server._runs.plan import Plan, outcome_of, plan_for, record
from cyclops.server._runs.signals import Signals
from cyclops.server._runs.steps import (
    End,
    failure_of,
    has_failed,
    reached_length_limit,
    saved_steps,
    was_cut_off,
)
from cyclops.server._runs.submission import Submission, checked_thread
from cyclops.toolkit import RunAborted, maybe_await, run_in_thread
from cyclops.toolkit._addons import log, patch_of_call

MakeAgent = Callable[[SessionLog, str], Agent | Awaitable[Agent]]
MayDecide = Callable[[str, str, PendingApproval], bool | Awaitable[bool]]

_SHUTDOWN_WAIT_S = 5


class _UnknownArguments(dict[str, Any]):
    """Empty, and even `get` raises, so that a default of 0 cannot pass for a small amount."""

    def get(self, key: str, default: object = None) -> NoReturn:
        raise KeyError(key)


def owner_decides(user: str, owner: str, call: PendingApproval) -> bool:
    """The `may_decide` for an app in which users approve their own calls."""
    return user == owner


class Runs:
    def __init__(self, make_agent: MakeAgent, store: Store, may_decide: MayDecide) -> None:
        self.store, self._make_agent, self._may_decide = store, make_agent, may_decide
        self.only_owners_decide = may_decide is owner_decides
        self.live: dict[str, LiveRun] = {}  # By the session's id.
        self.signals = Signals(store, self.live)
        self._tasks: set[asyncio.Task[None]] = set()

    def session(self, owner: str, thread: str) -> ServedSession:
        return ServedSession(self.store, owner, checked_thread(thread))

    async def may_decide(self, user: str, owner: str, call: PendingApproval) -> bool:
        try:
            verdict = await maybe_await(self._may_decide(user, owner, call.model_copy(deep=True)))
        except Exception:  # One odd call must not take the whole inbox down.
            log.exception("may_decide failed on a call of %s, which counts as no.", call.name)
            return False
        return verdict is True

    async def may_approve_always(self, user: str, owner: str, call: PendingApproval) -> bool:
        """`always` approves arguments that nobody has seen, so `may_decide` must do without them.

        Otherwise someone who may approve refunds of up to 100 could let any refund through.
        """
        if not call.can_approve_always:
            return False
        unseen = call.model_copy(update={"arguments": _UnknownArguments()})
        try:
            return await maybe_await(self._may_decide(user, owner, unseen)) is True
        except Exception:
            return False

    async def paused_at(self, owner: str, pending: Sequence[PendingApproval]) -> End:
        own = [call for call in pending if await self.may_decide(owner, owner, call)]
        return End(decidable=own, awaiting_others=[call for call in pending if call not in own])

    async def start(self, session: ServedSession, user: str, submission: Submission) -> LiveRun:
        """The run, once its start is saved. The same request again gets the same run."""
        run = self.live.get(session.id)
        if run is None:
            run = self.live[session.id] = LiveRun(session, submission)
            task = asyncio.create_task(self._run_under_lease(run, user))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            self.signals.listen()
        elif not submission.is_repeat_of(run.submission):
            raise Busy
        await run.started.wait()
        if run.refusal:
            raise run.refusal
        return run

    async def close(self) -> None:
        """Give runs a moment to end, and stop the rest, so that they can be retried."""
        for _ in range(2):
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=_SHUTDOWN_WAIT_S)
            for run in self.live.values():
                run.stop()

    async def _run_under_lease(self, run: LiveRun, user: str) -> None:
        end = End(was_stopped=True)
        try:
            async with run.session.lease():
                end = await self._answer(run, user)
        except Exception as error:
            refusal = as_refusal(error)
            end, run.refusal = End(str(refusal)), None if run.started.is_set() else refusal
        finally:
            # The end is sent after the lease is released, because a client may answer it at once.
            del self.live[run.session.id]
            run.agent = None
            run.add(end)
            run.started.set()
            run.ended.set()

    async def _answer(self, run: LiveRun, user: str) -> End:
        session, submission = run.session, run.submission
        agent, saved = await self._loaded_agent(session)
        may_decide = partial(self.may_decide, user, session.owner)
        plan = await plan_for(submission, agent, saved, user, may_decide)
        for call, decision in plan.decisions.values():
            is_always = isinstance(decision, Approve) and decision.always
            if is_always and not await self.may_approve_always(user, session.owner, call):
                raise Refusal(
                    400, f"always is not offered for this call of {call.name}. It is still pending."
                )
        messages = agent.state.messages
        wants_resume = submission.retry or plan.repeats_from is not None
        if plan.prompts or plan.decisions:
            record(plan, submission, agent, saved, user)
        elif not (wants_resume and _can_resume(agent, after_failure=submission.retry)):
            run.is_repeat, start = True, plan.repeats_from
            for step in () if start is None else saved_steps(messages, start):
                run.add(step)
            last = messages[-1] if messages and start is not None else None
            end = await self.paused_at(session.owner, agent.state.pending_approvals)
            return end._replace(
                error=failure_of(last, saved.notes), reached_length_limit=reached_length_limit(last)
            )
        _set_browser_tools(agent, saved, submission)
        session.decisions = {
            id: (user, outcome_of(decision)) for id, (_, decision) in plan.decisions.items()
        }
        agent.subscribe(run.on_event)
        run.agent = agent
        try:
            error = await _drive(run, agent, plan)
        except GuardrailError:
            await _note_refusal(session, plan)
            raise
        finally:
            run.agent = None
        if error is not None and has_failed(reply := agent.state.messages[-1]):
            saved.set_note(notes.FAILURE + str(reply.timestamp), error)
        await agent.wait_for_idle()  # This saves the note, and steering that came too late.
        end = await self.paused_at(session.owner, pending := agent.state.pending_approvals)
        return end._replace(
            error=error,
            was_stopped=run.is_stopped and not pending,
            reached_length_limit=any(map(reached_length_limit, agent.state.messages[-1:])),
        )

    async def patch_of(self, session: ServedSession, call: PendingApproval) -> str | None:
        """What a pending call of a file tool would change, as the CLI shows it."""
        # Only such a call is worth making an agent for. An inner call, whose id has a slash, may
        # belong to a sub-agent with another folder.
        if call.kind != "approval" or "path" not in call.arguments or "/" in call.tool_call_id:
            return None
        agent = await maybe_await(self._make_agent(session, session.owner))
        tool = next((tool for tool in agent.tools if tool.name == call.name), None)
        return await run_in_thread(lambda: patch_of_call(tool, call.arguments)) if tool else None

    async def _loaded_agent(self, session: ServedSession) -> tuple[Agent, SessionHandle]:
        """It is always the owner's agent, with the owner's `deps`, whoever has decided a call."""
        try:
            agent = await maybe_await(self._make_agent(session, session.owner))
            if (saved := session_of(agent)) is None or saved.log is not session:
                raise TypeError("make_agent must return a new Agent(..., session=session).")
        except Exception as error:
            raise RuntimeError("make_agent failed.") from error
        await saved.read()
        session.pending = lambda: agent.state.pending_approvals
        return agent, saved


async def _drive(run: LiveRun, agent: Agent, plan: Plan) -> str | None:
    """Run the agent, and return the error for the client. An error before the start is raised."""
    start: Prompt | Resume | Retry = Retry()
    if plan.decisions:
        start = Resume({id: decision for id, (_, decision) in plan.decisions.items()})
        for prompt in plan.prompts:
            SessionHandle(agent).enqueue(uuid.uuid4().hex, "steering", prompt.message, None)
    elif plan.prompts:
        start = agent._prompt_from([prompt.message for prompt in plan.prompts])
    try:
        await drive(agent, start)
        # Steering may have arrived just as the run ended.
        while agent.has_queued_messages() and not run.is_stopped:
            await drive(agent, Retry())
    except (ApprovalRequired, RunAborted):
        pass
    except Exception as error:
        if not run.started.is_set():
            raise
        return str(as_refusal(error))
    return None


def _can_resume(agent: Agent, *, after_failure: bool) -> bool:
    messages, pending = agent.state.messages, agent.state.pending_approvals
    if after_failure and messages and not pending:
        return has_failed(messages[-1]) or agent.has_queued_messages() or was_cut_off(messages, ())
    return was_cut_off(messages, pending)


def _set_browser_tools(agent: Agent, saved: SessionHandle, submission: Submission) -> None:
    declared = earlier = saved.notes.get(notes.TOOLS, [])
    if submission.tools is not None:
        declared = [tool.model_dump() for tool in submission.tools]
        # A pending call needs its tool to take a result, even if the client has dropped the tool.
        needed = {call.name for call in agent.state.pending_approvals}
        needed -= {tool.name for tool in submission.tools}
        declared += [tool for tool in earlier if tool["name"] in needed]
    add_browser_tools(agent, declared, taints_answers=submission.from_protocol)
    if declared != earlier:
        saved.set_note(notes.TOOLS, declared)


async def _note_refusal(session: ServedSession, plan: Plan) -> None:
    """Record a guardrail's refusal through a new agent, so that nothing else is saved."""
    agent = Agent(session=session)
    if saved := session_of(agent):
        await saved.read()
        session.pending = lambda: agent.state.pending_approvals
        for prompt in plan.prompts:
            if notes.PROMPT + prompt.id not in saved.notes:
                saved.set_note(notes.PROMPT + prompt.id, {"digest": None, "refused": True})
        await agent.wait_for_idle()
