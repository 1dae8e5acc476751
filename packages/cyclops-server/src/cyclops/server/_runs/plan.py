"""Comparing a request with the saved conversation, to find what in it is new."""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cyclops.core import Answer, Approve, Deny, PendingApproval, TextContent, UserMessage
from cyclops.core._addons import Conversation
from cyclops.memory._addons import AnnotatedPrompt
from cyclops.server._decisions import Record
from cyclops.server._http.failures import Refusal
from cyclops.server._runs import notes
from cyclops.server._runs.answers import RawDecision, require_unrounded
from cyclops.server._runs.submission import (
    MAX_NEW_PROMPTS,
    ClientPrompt,
    Submission,
    attachments_of,
    digest_of,
)

Decision = Approve | Deny | Answer
MayDecide = Callable[[PendingApproval], Awaitable[bool]]


@dataclass
class Plan:
    prompts: list[ClientPrompt] = field(default_factory=list)
    decisions: dict[str, tuple[PendingApproval, Decision]] = field(default_factory=dict)
    rewind_to: int | None = None
    repeats_decision: bool = False
    taint: tuple[str, ...] = ()  # For the prompts, beside their own.
    repeats_from: int | None = None  # For a repeated request, where its saved answer begins.


async def plan_for(
    submission: Submission,
    saved: Conversation,
    pending_calls: Sequence[PendingApproval],
    decided: Mapping[str, Record],
    user: str,
    may_decide: MayDecide,
) -> Plan:
    plan = Plan()
    _plan_prompts(plan, submission, saved)
    if plan.rewind_to is not None:  # Rewinding drops the pending calls too.
        return plan
    pending = {call.id: call for call in pending_calls}
    raw_decisions = dict(submission.raw_decisions)
    for call in pending.values():
        if call.kind == "external" and call.tool_call_id in submission.results:
            raw_decisions[call.id] = RawDecision(
                submission.results[call.tool_call_id], is_result=True
            )
    for id, raw in raw_decisions.items():
        if id in pending:
            decision = await _permitted(pending[id], raw, user, may_decide)
            if isinstance(decision, Approve) and submission.from_protocol:
                require_unrounded(pending[id].arguments, decision.arguments)
            plan.decisions[id] = pending[id], decision
        # A client that sends a decision again gets the saved answer. In the inbox it is refused,
        # because it may be a second person's, who must be told that it was not used.
        elif id in decided and submission.from_protocol:
            _repeat_from(plan, _position_of_result(decided[id].call, saved))
            plan.repeats_decision = True
        elif not plan.prompts:
            raise Refusal(400, f"No call with the id {id!r} is pending in this conversation.")
    if submission.results and not (plan.decisions or plan.prompts):
        for earlier in decided.values():
            if earlier.call.tool_call_id in submission.results:
                _repeat_from(plan, _position_of_result(earlier.call, saved))
    return plan


def prompt_to_save(plan: Plan, submission: Submission, saved: Conversation) -> AnnotatedPrompt:
    """The plan's prompts, with the notes by which a repeated request is recognised."""
    messages, known = saved.messages, saved.notes
    cut = plan.rewind_to
    changed: dict[str, Any] = {}
    if cut is not None:
        positions = notes.prompt_positions(messages, known)
        for key in known:
            is_placed = key.startswith(notes.PROMPT) and "at" in known[key]
            if is_placed and positions.get(key.removeprefix(notes.PROMPT), cut) >= cut:
                # The digest is kept, so that a repeated request is still recognised.
                changed[key] = {"digest": known[key].get("digest")}
        if submission.regenerate and submission.request_id:
            changed[notes.REGENERATED + submission.request_id] = True
    at = len(messages) if cut is None else cut
    now = time.time_ns() // 1_000_000
    prompts = []
    for offset, prompt in enumerate(plan.prompts):
        prompts.append(
            message_with_taint(prompt, plan).model_copy(update={"timestamp": now + offset})
        )
        changed |= notes.prompt_note(prompt.id, prompt.digest, prompts[-1], at)
    return AnnotatedPrompt(prompts, changed, cut)


def message_with_taint(prompt: ClientPrompt, plan: Plan) -> UserMessage:
    return prompt.message.model_copy(update={"taint": (*prompt.message.taint, *plan.taint)})


def _position_of_result(call: PendingApproval, saved: Conversation) -> int:
    """Where the call's result is in the history, or where it will be added."""
    outer_id, messages = call.tool_call_id.partition("/")[0], saved.messages
    for position in reversed(range(len(messages))):
        if getattr(messages[position], "tool_call_id", None) == outer_id:
            return position
    return len(messages)


async def _permitted(
    call: PendingApproval, raw: RawDecision, user: str, may_decide: MayDecide
) -> Decision:
    if not await may_decide(call):
        raise Refusal(403, f"You may not decide this call of {call.name}. It is still pending.")
    decision = raw.checked(call, user)
    if isinstance(decision, Approve) and decision.arguments is not None:
        # A rule such as "refunds up to 100" must also apply to the edited arguments.
        edited = call.model_copy(update={"arguments": decision.arguments})
        if not await may_decide(edited):
            raise Refusal(403, f"You may not approve {call.name} with those arguments.")
    return decision


def _plan_prompts(plan: Plan, submission: Submission, saved: Conversation) -> None:
    if submission.revises is not None:
        return _plan_revision(plan, submission, saved)
    messages: Sequence[Any] = saved.messages
    known, positions = saved.notes, notes.prompt_positions(messages, saved.notes)
    regenerates = (
        submission.regenerate and f"{notes.REGENERATED}{submission.request_id}" not in known
    )
    for prompt in submission.prompts:
        is_last = prompt is submission.prompts[-1]
        note = known.get(notes.PROMPT + prompt.id)
        position = positions.get(prompt.id)
        # Clients keep a message that was refused, and send it again before each later one.
        if not is_last and ((note and note.get("refused")) or not prompt.is_readable):
            continue
        digest = note["digest"] if note else position is not None and digest_of(messages[position])
        if digest != prompt.digest or (is_last and regenerates):
            if position is not None and plan.rewind_to is None:
                plan.rewind_to = position
            plan.prompts.append(prompt)
        elif plan.rewind_to is not None:
            plan.prompts.append(prompt)
        elif is_last and position is not None:
            _repeat_from(plan, position + 1)
        if len(plan.prompts) > MAX_NEW_PROMPTS:
            raise Refusal(400, f"A request can have at most {MAX_NEW_PROMPTS} new messages.")
    return None


def _plan_revision(plan: Plan, submission: Submission, saved: Conversation) -> None:
    """The web UI does not send an edited message's attachments again, so they are copied here."""
    id, known = str(submission.request_id), saved.notes
    if notes.PROMPT + id in known and not known[notes.PROMPT + id].get("refused"):
        return
    position = notes.prompt_positions(saved.messages, known).get(str(submission.revises))
    if position is None:
        raise Refusal(409, "That message is no longer in the conversation. Reload it.")
    old, kept = saved.messages[position], submission.kept_files
    assert isinstance(old, UserMessage)
    text = old.text if submission.revised_text is None else submission.revised_text
    files = [file for n, file in enumerate(attachments_of(old)) if kept is None or n in kept]
    plan.rewind_to = position
    plan.prompts = [ClientPrompt(id, lambda: [TextContent(text=text), *files])]
    plan.taint = tuple(source for source in old.taint if source != "attachment")


def _repeat_from(plan: Plan, position: int) -> None:
    plan.repeats_from = max(position, plan.repeats_from or 0)
