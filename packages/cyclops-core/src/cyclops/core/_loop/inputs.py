"""Passing what the user sends through `check_input`, before it is saved or sent on.

A queued message is checked at once, so that it can be saved while it waits. A refusal found
then is raised only when the message's turn comes.
"""

from typing import Any

from cyclops.core._conversation.changes import Change, Queued, QueuedChecked, QueuedRefused
from cyclops.core._data.errors import GuardrailError
from cyclops.core._data.messages import HistoryMessage, UserMessage
from cyclops.core._loop.run import Run
from cyclops.toolkit import RunAborted
from cyclops.toolkit._addons import Interruptible


async def checked(run: Run, message: HistoryMessage, queued_id: str | None) -> HistoryMessage:
    """The message as it is to join the history. A refused one leaves its queue."""
    if not (isinstance(message, UserMessage) and run.team.checks_input):
        return message
    async with run.input_lock:
        try:
            if queued_id in run.refused_input:
                raise run.refused_input.pop(queued_id)
            # Another task may have checked and replaced it meanwhile.
            queued = run.conversation.queued.get(queued_id or "")
            return await _check(run, queued.message if queued else message, queued_id)
        except GuardrailError:
            if queued_id in run.conversation.queued:
                _record(run, queued_id, QueuedRefused(queued_id))
            raise


async def check_queued(run: Run, raises: bool = False) -> None:
    """Check the queued messages that cannot be saved until they have passed."""
    conversation = run.conversation
    for id, queued in list(conversation.queued.items()):
        try:
            if raises and id in conversation.held_back:
                await checked(run, queued.message, id)
            elif not raises:
                async with run.input_lock:
                    if id in conversation.held_back and id not in run.refused_input:
                        await _check(run, queued.message, id)
        except RunAborted:
            if raises:
                raise
            return
        except Exception as error:
            if raises:
                raise
            run.refused_input[id] = error


async def _check(run: Run, message: Any, queued_id: str | None) -> HistoryMessage:
    conversation = run.conversation
    passed = conversation.checked_by.get(queued_id or "", [])
    recipients, layers = run.team.input_checks(run)
    with Interruptible(run.token):
        for layer in (layer for layer in layers if layer.agent_key not in passed):
            if new := await layer.call("check_input", message, returns=(UserMessage,)):
                # The replacement is no more trusted than the original, since it is made from it.
                taint = tuple(sorted({*message.taint, *new.taint}))
                is_synthetic = message.synthetic or new.synthetic
                message = new.model_copy(update={"taint": taint, "synthetic": is_synthetic})
    if queued_id is not None and (agents := [key for key in recipients if key not in passed]):
        with conversation.lock:
            queued = conversation.queued.get(queued_id)
            replaced = [Queued(queued_id, queued.queue, message)] if queued else []
            _record(run, queued_id, *replaced, QueuedChecked(queued_id, [*passed, *agents]))
    return message


def _record(run: Run, queued_id: str, *changes: Change) -> None:
    conversation = run.conversation
    with conversation.lock:
        for change in changes:
            conversation.record(change)
        for change in conversation.held_back.pop(queued_id, ()):
            conversation.save_later(change)
