"""The agent loop: turns, each of one model call and the tool calls in its reply."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, nullcontext
from functools import partial

from cyclops.core._conversation.changes import Queued, Spent
from cyclops.core._data.events import AgentEndEvent, AgentStartEvent, TurnEndEvent, TurnStartEvent
from cyclops.core._data.messages import AssistantMessage, ToolResultMessage
from cyclops.core._loop import inputs, queues
from cyclops.core._loop.batch import Batch
from cyclops.core._loop.middleware import Continue, Stop, Turn
from cyclops.core._loop.model_call import get_reply
from cyclops.core._loop.results import results_for_open_calls
from cyclops.core._loop.run import Incoming, Run
from cyclops.toolkit import RunAborted
from cyclops.toolkit._addons import Interruptible


async def run_loop(run: Run, incoming: Incoming | None, resumes_batch: bool) -> None:
    """`incoming` opens the first turn. With `resumes_batch`, a paused one is resumed instead."""
    first, run.has_started = len(run.messages), True
    run.first_save_is_over.set()
    await run.emit(AgentStartEvent())
    await _take_turns(run, incoming, resumes_batch)
    run.conversation.record(Spent(run.meter.read()))
    await run.save(is_last=True)
    await run.emit(AgentEndEvent(run.messages[first:]))


async def inside_wrappers(run: Run, work: Callable[[], Awaitable[None]]) -> None:
    """Do `work` inside each `wrap_run` that the run has not entered yet.

    A wrapper sees the run's failure as an exception. It can replace that, but not swallow it.
    """
    if not run.unentered:
        return await work()
    layer, calls, errors = run.unentered.pop(0), 0, list[BaseException]()
    until_call_next = ExitStack()  # After `call_next`, the run's own steps react to an abort.

    async def call_next() -> None:
        nonlocal calls
        if (calls := calls + 1) > 1:
            raise layer.mistake("wrap_run", "may await call_next() only once.")
        until_call_next.close()
        try:
            await inside_wrappers(run, work)
            if run.failure is not None:
                raise run.failure
        except BaseException as error:
            errors.append(error)
            raise

    with until_call_next:
        if not run.token.is_cancelled:
            until_call_next.enter_context(Interruptible(run.token))
        await layer.call("wrap_run", call_next)
    if errors or not calls:
        raise errors.pop() if errors else layer.mistake("wrap_run", "must await call_next().")
    return None


async def _take_turns(run: Run, incoming: Incoming | None, resumes_batch: bool = False) -> None:
    while incoming is not None:
        if run.unentered:  # A handoff has brought middleware, which wraps the rest of the run.
            turns_before = run.turns
            try:
                return await inside_wrappers(run, partial(_take_turns, run, incoming))
            except (Exception, asyncio.CancelledError) as error:
                run.fail(error)
                if run.turns > turns_before:
                    return None
                run.unentered.clear()
        run.turns += 1
        await run.emit(TurnStartEvent())
        batch, resumes_batch = run.conversation.open_batch() if resumes_batch else None, False
        try:
            if batch is None:
                await _open_turn(run, incoming)
            await run.prepare_turn()
        except (Exception, asyncio.CancelledError) as error:
            if batch and isinstance(error, Exception) and not run.token.is_cancelled:
                # Closing the calls would throw away what a person has decided or answered.
                run.suspend()
                batch = batch[0], []
            run.fail(error)
        reply = batch[0] if batch else await get_reply(run)
        calls = batch[1] if batch else reply.tool_calls
        results = await Batch(run, reply).answer(calls) if calls else []
        await run.emit(TurnEndEvent(reply, results))
        try:
            if run.conversation.held_back:
                await inputs.check_queued(run)
            incoming = await _next_incoming(run, reply)
        except (Exception, asyncio.CancelledError) as error:
            run.fail(error)
            incoming = []  # Take one more turn, whose reply records the failure.
    return None


async def _open_turn(run: Run, incoming: Incoming) -> None:
    if not run.saved_with_claim:  # Otherwise those results are among `incoming`.
        for result in results_for_open_calls(run.conversation, run.agent.tool_rules):
            await run.add(result)
    await _add_incoming(run, incoming)
    if steering := queues.steering_for_turn(run, incoming):
        await _add_incoming(run, steering)


async def _add_incoming(run: Run, incoming: Incoming) -> None:
    def is_due(queued: Queued) -> bool:
        return not run.token.is_cancelled and queued.id in run.conversation.queued

    for item in incoming:
        if not isinstance(item, Queued):
            await run.add(item)
        elif is_due(item):
            message = await inputs.checked(run, run.conversation.queued[item.id].message, item.id)
            if is_due(item):
                await run.add(message, item.id)


async def _next_incoming(run: Run, reply: AssistantMessage) -> Incoming | None:
    """The messages that open the next turn, or `None` to end the run."""
    if reply.has_failed:
        return None
    if run.leaves_calls_open and run.conversation.open_batch():
        if not (run.failure or run.conversation.has_pending_calls):
            run.fail(RunAborted("The run was aborted."))
        return None
    if run.failure or (run.token.is_cancelled and reply.tool_calls):
        return []  # The next reply records the abort without calling the model.
    if run.failure_after_batch:
        run.fail(run.failure_after_batch)
        return None
    return None if run.conversation.has_pending_calls else await after_turn(run, reply)


async def after_turn(run: Run, reply: AssistantMessage) -> Incoming | None:
    """Decide what follows a whole turn. A resume of a run that had its answer asks this too."""
    results: list[ToolResultMessage] = []
    for message in reversed(run.messages):
        if message is reply:
            break
        results += [message] if isinstance(message, ToolResultMessage) else []
    results.reverse()
    outcome: Continue | Stop = Continue()
    if not results:
        outcome = Stop("length" if reply.stop_reason == "length" else "stop")
    # An abort that comes after the answer is complete does not undo the answer.
    with nullcontext() if run.token.is_cancelled else Interruptible(run.token):
        for layer in reversed(run.layers["after_turn"]):
            turn = Turn(reply, results, outcome)
            outcome = await layer.call("after_turn", turn, returns=(Continue, Stop)) or outcome
    if run.conversation.has_handoff and any(result.handoff for result in results):
        run.team.activate(run, run.messages)
    if isinstance(outcome, Continue):
        return outcome.messages
    reason, has_answer = outcome.reason, not reply.is_empty
    is_last_word = not (results or run.token.is_cancelled)
    if reason == "stop" and not has_answer:
        if is_last_word and run.needs_answer and not _follows_empty_reply(run, reply):
            return []  # An empty reply is never sent to a model, so this repeats the same request.
        reason = "empty"
    run.stop_reason = reason
    is_cut_off = reason == "length" and not (run.last_request or run.agent.request).max_tokens
    # Text beside tool calls is no answer, because the model had not seen their results.
    run.is_incomplete = bool(results or is_cut_off or reason == "max_iterations" or not has_answer)
    has_answered = is_last_word and reason in ("stop", "length", "empty")
    if has_answered and (
        queued := queues.next_in(run, "steering") or queues.next_in(run, "follow_up")
    ):
        return queued
    if run.output is None:
        return None
    may_correct = reason in ("stop", "length", "max_iterations")
    correction = run.output.take_answer(reply, may_correct, run.is_incomplete)
    run.is_incomplete |= not run.output.has_value
    return correction


def _follows_empty_reply(run: Run, reply: AssistantMessage) -> bool:
    earlier = run.messages[-2] if len(run.messages) > 1 and run.messages[-1] is reply else None
    return isinstance(earlier, AssistantMessage) and earlier.is_empty and not earlier.has_failed
