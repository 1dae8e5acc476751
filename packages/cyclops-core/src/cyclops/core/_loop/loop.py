"""The agent loop: turns, each of one model call and the tool calls in its reply."""

import asyncio

from cyclops.core._conversation.changes import Queued, Spent
from cyclops.core._data.events import AgentEndEvent, AgentStartEvent, TurnEndEvent, TurnStartEvent
from cyclops.core._data.messages import has_failed
from cyclops.core._loop.batch import Batch
from cyclops.core._loop.feature import Continue, Incoming, Stop, TurnResult
from cyclops.core._loop.model_call import get_reply
from cyclops.core._loop.results import results_for_open_calls
from cyclops.core._loop.run import Run


async def run_loop(run: Run, incoming: Incoming | None, resumes_batch: bool) -> None:
    """`incoming` opens the first turn. With `resumes_batch`, a paused one is taken up instead."""
    first = len(run.messages)
    await run.emit(AgentStartEvent())
    while incoming is not None:
        await run.emit(TurnStartEvent())
        batch, resumes_batch = run.conversation.open_batch() if resumes_batch else None, False
        try:
            if batch is None:
                await _open_turn(run, incoming)
            run.setup = run.initial_setup
            for feature in run.features.overriding["before_turn"]:
                run.setup = await feature.before_turn(run.setup)
        except (Exception, asyncio.CancelledError) as error:
            if batch and isinstance(error, Exception) and not run.token.is_cancelled:
                # Closing the calls would throw away what a person has decided or answered.
                run.leave_calls_open()
                batch = batch[0], []
            run.fail(error)
        reply = batch[0] if batch else await get_reply(run)
        calls = batch[1] if batch else reply.tool_calls
        results, values = await Batch(run, reply).answer(calls) if calls else ([], [])
        await run.emit(TurnEndEvent(reply, results))
        try:
            turn = TurnResult(reply, results, values, run.token.is_cancelled)
            incoming = await _next_incoming(run, turn)
        except (Exception, asyncio.CancelledError) as error:
            run.fail(error)
            incoming = []  # One more turn, whose reply records the failure.
    run.conversation.record(Spent(run.meter.read()))
    await run.save()
    await run.emit(AgentEndEvent(run.messages[first:]))


async def _open_turn(run: Run, incoming: Incoming) -> None:
    if not run.saved_ahead:  # Otherwise those results are among `incoming`.
        for result in results_for_open_calls(run.conversation, run.tool_rules):
            await run.add(result)
    await _add_incoming(run, incoming)
    for feature in run.features.overriding["extra_incoming"]:
        await _add_incoming(run, feature.extra_incoming(incoming))


async def _add_incoming(run: Run, incoming: Incoming) -> None:
    def is_due(queued: Queued) -> bool:
        return not run.token.is_cancelled and queued.id in run.conversation.queued

    for item in incoming:
        if not isinstance(item, Queued):
            await run.add(item)
        elif is_due(item):
            message = await run.edit_incoming(run.conversation.queued[item.id].message, item.id)
            if is_due(item):
                await run.add(message, item.id)


async def _next_incoming(run: Run, turn: TurnResult) -> Incoming | None:
    """The messages that open the next turn, or `None` to end the run."""
    if has_failed(turn.reply) or (run.has_failed_save and run.conversation.open_batch()):
        return None
    if run.failure or (turn.is_aborted and turn.reply.tool_calls):
        return []  # The next reply records the abort without calling the model.
    if run.failure_after_batch:
        run.fail(run.failure_after_batch)
        return None
    if run.conversation.pending_approvals:
        return None
    outcome: Continue | Stop | None = None
    for feature in run.features.overriding["after_turn"]:
        outcome = outcome or await feature.after_turn(turn)
    if outcome is None:
        reason = "length" if turn.reply.stop_reason == "length" else "stop"
        outcome = Continue() if turn.results else Stop(reason)
    return (
        outcome.messages if isinstance(outcome, Continue) else await try_to_stop(run, turn, outcome)
    )


async def try_to_stop(run: Run, turn: TurnResult, stop: Stop) -> Incoming | None:
    """The messages that a feature wants to go on with, or `None` if the run is over."""
    run.stop_reason = stop.reason
    for feature in run.features.overriding["before_stop"]:
        if more := await feature.before_stop(turn, stop):
            return more.messages
    return None
