"""`input_guardrails`: checking what the user sends before it is saved or sent on."""

import dataclasses
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple

from cyclops.core._conversation.changes import Change, Queued, QueuedChecked, QueuedRefused
from cyclops.core._data.callbacks import InputGuardrail
from cyclops.core._data.errors import ConfigurationError, GuardrailError
from cyclops.core._data.events import AgentEvent
from cyclops.core._data.messages import UserMessage
from cyclops.core._loop.feature import Feature, Incoming
from cyclops.core._loop.run import Run
from cyclops.toolkit import RunAborted, TextContent, maybe_await
from cyclops.toolkit._addons import Interruptible


class Recipients(NamedTuple):
    """The agents whose guardrails a message has to pass."""

    guardrails: Mapping[str, Sequence[InputGuardrail[Any]]]  # By the name of each one's handoff.
    agent_name: str | None  # Of the one that will answer it.


class InputGuardrails(Feature):
    """A queued message is checked between turns, so that it can be saved while it waits.

    A refusal found then is raised only when the message's turn comes.
    """

    def __init__(self, run: Run, recipients: Callable[[], Recipients]) -> None:
        self._run, self._recipients = run, recipients
        self._errors: dict[str, Exception] = {}

    async def before_run(self, incoming: Incoming) -> None:
        await self.check_held_back(raises=False)

    def on_event(self, event: AgentEvent) -> Awaitable[None] | None:
        return self.check_held_back(raises=False) if event.type == "turn_end" else None

    async def check_held_back(self, raises: bool) -> None:
        conversation = self._run.conversation
        for id, queued in list(conversation.queued.items()):
            is_due = id in conversation.held_back and id not in self._errors
            if is_due and isinstance(queued.message, UserMessage):
                try:
                    await (self.edit_incoming if raises else self._check)(queued.message, id)
                except RunAborted:
                    return
                except Exception as error:
                    if raises:
                        raise
                    self._errors[id] = error

    async def edit_incoming(self, message: UserMessage, queued_id: str | None) -> UserMessage:
        try:
            if queued_id in self._errors:
                raise self._errors.pop(queued_id)
            return await self._check(message, queued_id)
        except GuardrailError:
            if queued_id in self._run.conversation.queued:
                self._record(queued_id, QueuedRefused(queued_id))
            raise

    async def _check(self, message: UserMessage, queued_id: str | None) -> UserMessage:
        conversation = self._run.conversation
        passed = conversation.checked_by.get(queued_id or "", [])
        by_agent, agent_name = self._recipients()
        agents = [name for name in by_agent if name not in passed]
        with Interruptible(self._run.token):
            for guardrail in (each for name in agents for each in by_agent[name]):
                context = dataclasses.replace(self._run.context(), agent_name=agent_name)
                answer = await maybe_await(guardrail(message, context))
                message = _replaced(message, answer)
        if queued_id is not None and agents:
            with conversation.lock:
                queued = conversation.queued.get(queued_id)
                replaced = [Queued(queued_id, queued.queue, message)] if queued else []
                self._record(queued_id, *replaced, QueuedChecked(queued_id, [*passed, *agents]))
        return message

    def _record(self, queued_id: str, *changes: Change) -> None:
        conversation = self._run.conversation
        with conversation.lock:
            for change in changes:
                conversation.record(change)
            for change in conversation.held_back.pop(queued_id, ()):
                conversation.save_later(change)


def _replaced(original: UserMessage, answer: object) -> UserMessage:
    """The replacement is no more trusted than the original, since it is made from it."""
    if answer is None:
        return original
    if isinstance(answer, UserMessage):
        taint = tuple(sorted({*original.taint, *answer.taint}))
        is_synthetic = original.synthetic or answer.synthetic
        return answer.model_copy(update={"taint": taint, "synthetic": is_synthetic})
    if not isinstance(answer, str):
        raise ConfigurationError(
            f"An input guardrail returned a {type(answer).__name__}. Return None, text or a "
            "UserMessage, or raise GuardrailError to refuse."
        )
    blocks = () if isinstance(original.content, str) else original.content
    attachments = [block for block in blocks if block.type != "text"]
    content = [TextContent(text=answer), *attachments] if attachments else answer
    return original.model_copy(update={"content": content})
