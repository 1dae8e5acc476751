"""Comparing a request with the saved conversation, to find what in it is new."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from cyclops.core import Agent, Answer, Approve, Deny, PendingApproval, TextContent, UserMessage
from cyclops.core._addons import SessionHandle
from cyclops.server._http.failures import Refusal
from cyclops.server._runs import notes
from cyclops.server._runs.submission import (
    ClientPrompt,
    Reply,
    Submission,
    attachments_of,
    digest_of,
    user_message,
)

Decision = Approve | Deny | Answer
MayDecide = Callable[[PendingApproval], Awaitable[bool]]


@dataclass
class Plan:
    prompts: list[ClientPrompt] = field(default_factory=list)
    decisions: dict[str, tuple[PendingApproval, Decision]] = field(default_factory=dict)
    rewind_to: int | None = None
    repeats_from: int | None = None  # For a repeated request, where its saved answer begins.


async def plan_for(
    submission: Submission, agent: Agent, saved: SessionHandle, user: str, may_decide: MayDecide
) -> Plan:
    plan = Plan()
    _plan_prompts(plan, submission, agent, saved)
    if plan.rewind_to is not None:  # Rewinding drops the pending calls too.
        return plan
    pending = {call.id: call for call in agent.state.pending_approvals}
    replies = dict(submission.replies)
    for call in pending.values():
        if call.kind == "external" and call.tool_call_id in submission.results:
            replies[call.id] = Reply(submission.results[call.tool_call_id], is_result=True)
    for id, reply in replies.items():
        if id in pending:
            decision = await _permitted(pending[id], reply, user, may_decide)
            plan.decisions[id] = pending[id], decision
        elif earlier := saved.notes.get(notes.DECISION + id):
            _repeat_from(plan, earlier["at"])
        elif not plan.prompts:
            raise Refusal(400, f"No call with the id {id!r} is pending in this conversation.")
    if submission.results and not (plan.decisions or plan.prompts):
        for key, earlier in saved.notes.items():
            if key.startswith(notes.DECISION) and earlier["call_id"] in submission.results:
                _repeat_from(plan, earlier["at"])
    return plan


def record(
    plan: Plan, submission: Submission, agent: Agent, saved: SessionHandle, user: str
) -> None:
    """Note the plan's prompts and decisions, to be saved with the run's first entry."""
    if (cut := plan.rewind_to) is not None:
        messages, known = agent.state.messages, dict(saved.notes)
        for key in known:
            if key.startswith(notes.PROMPT):
                position = notes.position_of(key.removeprefix(notes.PROMPT), messages, known)
                if position is None or position >= cut:
                    # The digest is kept, so that a repeated request is still recognised.
                    saved.set_note(key, {"digest": known[key].get("digest")})
        saved.rewind(cut)
        if submission.regenerate and submission.request_id:
            saved.set_note(notes.REGENERATED + submission.request_id, True)
    at, now = len(agent.state.messages), time.time_ns() // 1_000_000
    for offset, prompt in enumerate(plan.prompts):
        message = prompt.message.model_copy(update={"timestamp": now + offset})
        plan.prompts[offset] = ClientPrompt(prompt.id, message)
        note_prompt(saved, plan.prompts[offset], at)
    for id, (call, decision) in plan.decisions.items():
        note = {"by": user, "outcome": outcome_of(decision), "call_id": call.tool_call_id, "at": at}
        saved.set_note(notes.DECISION + id, note)


def note_prompt(saved: SessionHandle, prompt: ClientPrompt, at: int) -> None:
    note = {"digest": prompt.digest, "timestamp": prompt.message.timestamp, "at": at}
    saved.set_note(notes.PROMPT + prompt.id, note)


def outcome_of(decision: Decision) -> str:
    if not isinstance(decision, Approve):
        return "denied" if isinstance(decision, Deny) else "answered"
    edited = "" if decision.arguments is None else "edited and "
    return f"{edited}{'always ' if decision.always else ''}approved"


async def _permitted(
    call: PendingApproval, reply: Reply, user: str, may_decide: MayDecide
) -> Decision:
    if not await may_decide(call):
        raise Refusal(403, f"You may not decide this call of {call.name}. It is still pending.")
    decision = reply.decision(call, user)
    if isinstance(decision, Approve) and decision.arguments is not None:
        # A rule such as "refunds up to 100" must also apply to the edited arguments.
        edited = call.model_copy(update={"arguments": decision.arguments})
        if not await may_decide(edited):
            raise Refusal(403, f"You may not approve {call.name} with those arguments.")
    return decision


def _plan_prompts(plan: Plan, submission: Submission, agent: Agent, saved: SessionHandle) -> None:
    messages, known = agent.state.messages, saved.notes
    regenerates = (
        submission.regenerate and notes.REGENERATED + str(submission.request_id) not in known
    )
    if submission.revises is not None:
        _plan_revision(plan, submission, agent, saved)
        return
    for prompt in submission.prompts:
        is_last = prompt is submission.prompts[-1]
        note = known.get(notes.PROMPT + prompt.id)
        position = notes.position_of(prompt.id, messages, known)
        digest = note["digest"] if note else position is not None and digest_of(messages[position])
        if note and note.get("refused"):
            plan.prompts += [prompt] if is_last else []  # Clients keep a message that was refused.
        elif digest != prompt.digest or (is_last and regenerates):
            if position is not None and plan.rewind_to is None:
                plan.rewind_to = position
            plan.prompts.append(prompt)
        elif plan.rewind_to is not None:
            plan.prompts.append(prompt)
        elif is_last and position is not None:
            _repeat_from(plan, position + 1)


def _plan_revision(plan: Plan, submission: Submission, agent: Agent, saved: SessionHandle) -> None:
    """The web UI does not send an edited message's attachments again, so they are copied here."""
    id, messages = str(submission.request_id), agent.state.messages
    if notes.PROMPT + id in saved.notes and not saved.notes[notes.PROMPT + id].get("refused"):
        return
    if (position := notes.position_of(str(submission.revises), messages, saved.notes)) is None:
        raise Refusal(409, "That message is no longer in the conversation. Reload it.")
    old: UserMessage = messages[position]
    text = submission.prompts[0].message.text if submission.prompts else old.text
    new = user_message([TextContent(text=text), *attachments_of(old)])
    plan.rewind_to = position
    plan.prompts = [ClientPrompt(id, new.model_copy(update={"taint": old.taint}))]


def _repeat_from(plan: Plan, position: int) -> None:
    plan.repeats_from = max(position, plan.repeats_from or 0)
