"""The agent loop, and the rules that decide between turns whether it goes on."""

from typing import Any

from cyclops.core._batch import Batch, close_open_batch
from cyclops.core._conversation import Queued
from cyclops.core._events import AgentEndEvent, AgentStartEvent, TurnEndEvent, TurnStartEvent
from cyclops.core._messages import AssistantMessage, ToolResultMessage, has_failed
from cyclops.core._reply import get_reply
from cyclops.core._run import Run

_MAX_CUT_OFFS = 3


async def run_loop(run: Run, incoming: list[Any] | None, finishes_batch: bool) -> None:
    """`incoming` opens the first turn; `finishes_batch` takes up a paused one instead."""
    first = len(run.messages)
    await run.emit(AgentStartEvent())
    while incoming is not None:
        await run.emit(TurnStartEvent())
        if finishes_batch and (batch := run.conversation.open_batch()):
            reply, calls = batch
        else:
            await _deliver(run, incoming)
            reply = await get_reply(run)
            calls = reply.tool_calls
        finishes_batch = False
        results = await Batch(run, reply).answer(calls) if calls else []
        await run.emit(TurnEndEvent(reply, results))
        try:
            incoming = _next_turn(run, reply, results)
        except Exception as error:
            run.fail(error)
            incoming = []  # One more turn, whose reply records the failure.
    run.note_spending()
    await run.save()
    await run.emit(AgentEndEvent(run.messages[first:]))


async def _deliver(run: Run, incoming: list[Any]) -> None:
    await close_open_batch(run)
    for item in incoming:
        if not isinstance(item, Queued):
            await run.add(item)
        elif item.id in run.conversation.queued and not run.token.is_cancelled:
            await run.add(item.message, item.id)
    if not (incoming and isinstance(incoming[0], Queued) and incoming[0].queue == "steering"):
        for item in run.conversation.peek("steering", run.agent.steering_mode):
            if not run.token.is_cancelled:
                await run.add(item.message, item.id)


def _next_turn(
    run: Run, reply: AssistantMessage, results: list[ToolResultMessage]
) -> list[Any] | None:
    """The messages that open the next turn, or `None` to end the run."""
    if has_failed(reply):
        return None
    if run.failure or (run.token.is_cancelled and reply.tool_calls):
        return []  # The next reply records the abort without calling the model.
    if run.conversation.pending_approvals:
        return None
    was_closing = run.stop_reason == "max_iterations"
    run.cut_offs = run.cut_offs + 1 if reply.stop_reason == "length" else 0
    if results and not was_closing and run.cut_offs < _MAX_CUT_OFFS:
        return []
    if not was_closing:
        run.stop_reason = "length" if reply.stop_reason == "length" else "stop"
        if not results and not run.token.is_cancelled and (queued := next_queued(run)):
            return queued
    correction = run.output.read(reply.text) if run.output else None
    return [correction] if correction else None


def next_queued(run: Run) -> list[Queued]:
    conversation, agent = run.conversation, run.agent
    if not conversation.queued:
        return []
    steering = conversation.peek("steering", agent.steering_mode)
    return steering or conversation.peek("follow_up", agent.follow_up_mode)
