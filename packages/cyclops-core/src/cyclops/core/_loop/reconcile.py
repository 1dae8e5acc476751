"""Settling a call that a crash cut off, with its tool's `reconcile` function."""

from typing import Any, NamedTuple

from cyclops.core._conversation.changes import CallPostponed, CallRemembered
from cyclops.core._conversation.conversation import Conversation
from cyclops.core._data.messages import Json, ToolCallContent
from cyclops.toolkit import NOT_DONE, BaseTool, ToolContext, to_plain
from cyclops.toolkit._addons import describe_error, log

_ARGUMENTS = "arguments"


class Settled(NamedTuple):
    """The call had taken effect."""

    arguments: Json
    value: Any


def remember_arguments(conversation: Conversation, call: ToolCallContent, arguments: Json) -> None:
    """Save arguments that a check or a person changed, since `reconcile` needs those that ran."""
    if arguments != call.arguments or _ARGUMENTS in conversation.journal.calls[call.id].remembered:
        conversation.record(CallRemembered(call.id, _ARGUMENTS, to_plain(arguments)))


async def reconcile(
    conversation: Conversation, call: ToolCallContent, tool: BaseTool, context: ToolContext
) -> Settled | None:
    """Ask the tool whether the call took effect. If it did not, mark it as not started."""
    state = conversation.journal.calls[call.id]
    arguments = state.remembered.get(_ARGUMENTS, call.arguments)
    try:
        value = await tool._reconcile(arguments, context)
    except Exception as error:
        log.warning("reconcile of %r failed: %s", call.name, describe_error(error))
        return None
    if value is None:  # A forgotten return, or a look-up that found nothing, is no result.
        log.warning("reconcile of %r returned None. Return the result, or NOT_DONE.", call.name)
        return None
    if value is not NOT_DONE:
        return Settled(arguments, value)
    if not state.ran:  # If the tool is known to have run, the service only lags behind.
        conversation.record(CallPostponed(call.id))
    return None
