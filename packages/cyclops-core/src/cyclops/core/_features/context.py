"""What a request holds of the history: `transform_context`, `convert_to_llm`, an app's messages."""

import dataclasses
from typing import Any

from cyclops.core._data.callbacks import ConvertToLlm, TransformContext
from cyclops.core._data.chat_dicts import to_message
from cyclops.core._data.errors import ConfigurationError
from cyclops.core._data.messages import (
    AgentMessage,
    AssistantMessage,
    ToolResultMessage,
    UserMessage,
)
from cyclops.core._loop.feature import Feature
from cyclops.core._loop.run import Run
from cyclops.core._models.reply_builder import OnEvent
from cyclops.core._models.request import CallModel, ModelRequest
from cyclops.toolkit import maybe_await

_MESSAGE_TYPES = frozenset(AgentMessage.__args__)


class ContextEdits(Feature):
    def __init__(self, run: Run, transform: TransformContext | None, convert: ConvertToLlm | None):
        self._run, self._transform, self._convert = run, transform, convert

    async def call_model(
        self, request: ModelRequest, on_event: OnEvent, inner: CallModel
    ) -> AssistantMessage:
        if request.purpose != "turn":
            return await inner(request, on_event)
        messages: Any = request.messages
        if self._transform is not None:
            messages = await maybe_await(self._transform(list(messages), self._run.token))
        if self._convert is not None:
            messages = await maybe_await(self._convert(list(messages)))
        if messages is None:
            raise ConfigurationError(
                "transform_context and convert_to_llm must return the messages."
            )
        if not _MESSAGE_TYPES.issuperset(map(type, messages)):
            messages = [typed for each in messages if (typed := _for_model(each)) is not None]
        if self._transform is not None:
            messages = _widen_to_whole_rounds(messages, self._run.messages)
        if messages is not request.messages:
            request = dataclasses.replace(request, messages=messages)
        return await inner(request, on_event)


def _widen_to_whole_rounds(kept: list[Any], history: list[Any]) -> list[Any]:
    """Undo a cut through a round, and bring back the last prompt if none is left."""
    if kept and isinstance(kept[0], ToolResultMessage):
        start = end = next((i for i, each in enumerate(history) if each is kept[0]), 0)
        while start and isinstance(history[start], ToolResultMessage):
            start -= 1
        kept = history[start:end] + kept
    if not any(isinstance(each, UserMessage) for each in kept):
        kept = [each for each in history if isinstance(each, UserMessage)][-1:] + kept
    return kept


def _for_model(value: Any) -> AgentMessage | None:
    """An app's own message is sent only if it has the role and the fields of one of ours."""
    message = to_message(value)
    if isinstance(message, AgentMessage):
        return message
    for kind in _MESSAGE_TYPES:
        if getattr(message, "role", None) == kind.model_fields["role"].default:
            return kind.model_validate(message, from_attributes=True)  # type: ignore[no-any-return]
    return None
