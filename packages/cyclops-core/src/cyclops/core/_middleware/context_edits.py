"""What a request holds of the history: `transform_context`, `convert_to_llm`, an app's messages."""

from collections.abc import Callable
from typing import Any

from cyclops.core import (
    AssistantMessage,
    CallModel,
    ConfigurationError,
    Middleware,
    ModelRequest,
    RunContext,
    ToolResultMessage,
    UserMessage,
)
from cyclops.toolkit import maybe_await

_BY_ROLE: dict[str, Any] = {
    "user": UserMessage,
    "assistant": AssistantMessage,
    "toolResult": ToolResultMessage,
}
_READABLE = frozenset(_BY_ROLE.values())


class ContextEdits(Middleware):
    reaches_sub_agents = False

    def __init__(self, transforms: list[Callable[..., Any]], convert: Callable[..., Any] | None):
        self._transforms, self._convert = transforms, convert

    async def wrap_model_call(
        self, request: ModelRequest, call_next: CallModel, context: RunContext
    ) -> AssistantMessage:
        has_edits = self._transforms or self._convert
        is_readable = _READABLE.issuperset(map(type, request.messages))
        # Compaction calls `edit` itself, before it flattens the messages into a summary request.
        if request.purpose == "turn" and (has_edits or not is_readable):
            messages = await self.edit(request, context)
            if self._transforms:
                messages = _widen_to_whole_rounds(messages, context.messages)
            request = request.replace(messages=messages)
        return await call_next(request)

    async def edit(self, request: ModelRequest, context: RunContext) -> list[Any]:
        """The request's messages as the model is to read them."""
        messages = list(request.messages)
        for transform in self._transforms:
            messages = _as_list(await maybe_await(transform(messages, context.cancellation)))
        if self._convert is not None:
            messages = _as_list(await maybe_await(self._convert(messages)))
        typed = request.replace(messages=messages).messages  # Text and chat dicts count too.
        return [readable for message in typed if (readable := _readable(message)) is not None]


def _as_list(returned: Any) -> list[Any]:
    if returned is None:
        raise ConfigurationError("transform_context and convert_to_llm must return the messages.")
    return list(returned)


def _widen_to_whole_rounds(kept: list[Any], history: list[Any]) -> list[Any]:
    """Undo a cut through a round, and bring back the last prompt if none is left."""
    if kept and isinstance(kept[0], ToolResultMessage):
        start = end = next((i for i, message in enumerate(history) if message is kept[0]), 0)
        while start and isinstance(history[start], ToolResultMessage):
            start -= 1
        kept = history[start:end] + kept
    if not any(isinstance(message, UserMessage) for message in kept):
        kept = [message for message in history if isinstance(message, UserMessage)][-1:] + kept
    return kept


def _readable(message: Any) -> Any:
    """An app's own message is sent only if it has the role and the fields of one of ours."""
    kind = _BY_ROLE.get(getattr(message, "role", ""))
    if kind is None or isinstance(message, kind):
        return kind and message
    return kind.model_validate(message, from_attributes=True)
