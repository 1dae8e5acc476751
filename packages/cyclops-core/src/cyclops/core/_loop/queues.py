"""Steering and follow-ups: which queued message joins the run next.

These functions only look. A message leaves its queue in the change that adds it to the history.
"""

import itertools

from cyclops.core._conversation.changes import WAITING_PROMPT, Queued, QueueName
from cyclops.core._data.messages import AssistantMessage, ToolResultMessage, has_failed
from cyclops.core._loop.run import Incoming, Run


def steering_for_turn(run: Run, opening: Incoming) -> list[Queued]:
    """The steering messages to add after `opening`, unless that is a steering message itself."""
    if not run.conversation.queued:
        return []
    is_steered = opening and isinstance(opening[0], Queued) and opening[0].queue == "steering"
    return [] if is_steered or _provider_waits(run) else next_in(run, "steering")


def next_in(run: Run, queue: QueueName) -> list[Queued]:
    with run.conversation.lock:
        waiting = [queued for queued in run.conversation.queued.values() if queued.queue == queue]
    if not waiting or run.team.queue_mode(queue) == "all":
        return waiting
    # Prompts that waited behind a pause join together, as the parts of a list prompt do.
    prompts = itertools.takewhile(lambda queued: queued.id.startswith(WAITING_PROMPT), waiting)
    return list(prompts) or waiting[:1]


def _provider_waits(run: Run) -> bool:
    """Whether the provider has postponed a call of its own, which a user message would cancel."""
    for message in reversed(run.conversation.messages):
        if not (isinstance(message, ToolResultMessage) or has_failed(message)):
            blocks = message.content if isinstance(message, AssistantMessage) else ()
            return any(block.type == "provider" and block.is_pending for block in blocks)
    return False
