"""Steering and follow-ups: when a queued message joins the run."""

import itertools
from collections.abc import Callable
from typing import Literal

from cyclops.core._conversation.changes import WAITING_PROMPT, Queued, QueueName
from cyclops.core._conversation.conversation import Conversation
from cyclops.core._data.messages import AssistantMessage, ToolResultMessage, has_failed
from cyclops.core._loop.feature import Continue, Feature, Incoming, Stop, TurnResult

QueueMode = Literal["one-at-a-time", "all"]


class Queues(Feature):
    """It only looks: a message leaves its queue in the change that adds it to the history."""

    def __init__(self, conversation: Conversation, mode_of: Callable[[QueueName], QueueMode]):
        self._conversation, self._mode_of = conversation, mode_of

    def extra_incoming(self, incoming: Incoming) -> Incoming:
        if not self._conversation.queued:
            return ()
        is_steered = (
            incoming and isinstance(first := incoming[0], Queued) and first.queue == "steering"
        )
        return [] if is_steered or self._provider_waits() else self._next_in("steering")

    async def before_stop(self, turn: TurnResult, stop: Stop) -> Continue | None:
        if turn.results or turn.is_aborted or stop.reason not in ("stop", "length"):
            return None
        waiting = self._next_in("steering") or self._next_in("follow_up")
        return Continue(waiting) if waiting else None

    def _provider_waits(self) -> bool:
        """Whether the provider has put off a call of its own, which a user's turn would void."""
        for message in reversed(self._conversation.messages):
            if not (isinstance(message, ToolResultMessage) or has_failed(message)):
                blocks = message.content if isinstance(message, AssistantMessage) else ()
                return any(block.type == "provider" and block.is_pending for block in blocks)
        return False

    def _next_in(self, queue: QueueName) -> list[Queued]:
        with self._conversation.lock:
            waiting = [each for each in self._conversation.queued.values() if each.queue == queue]
        if self._mode_of(queue) == "all":
            return waiting
        # Prompts that waited behind a pause join together, as the parts of a list prompt do.
        prompts = itertools.takewhile(lambda each: each.id.startswith(WAITING_PROMPT), waiting)
        return list(prompts) or waiting[:1]
