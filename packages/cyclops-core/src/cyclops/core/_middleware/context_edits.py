"""Which messages of the history a request sends.

It applies `transform_context` and `convert_to_llm`, and drops what a content filter has refused.
"""

from collections.abc import Callable
from typing import Any

from cyclops.core import (
    AssistantMessage,
    CallModel,
    ConfigurationError,
    Middleware,
    ModelRequest,
    RunContext,
    TextContent,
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
        # A refusal ends the run, so one search of the history is enough.
        self._refused: set[int] | None = None

    async def wrap_model_call(
        self, request: ModelRequest, call_next: CallModel, context: RunContext
    ) -> AssistantMessage:
        has_edits = self._transforms or self._convert or self._refused_in(context)
        is_readable = _READABLE.issuperset(map(type, request.messages))
        # Compaction calls `edit` itself, before it flattens the messages into a summary request.
        if request.purpose == "turn" and (has_edits or not is_readable):
            messages = await self.edit(request, context)
            if self._transforms:
                for missing in (_start_of_cut_round, _last_prompt_if_none_is_left):
                    # Restored messages are edited too, because a transform may mask as well as
                    # trim.
                    if restored := missing(messages, context.messages):
                        messages[:0] = await self.edit(request.replace(messages=restored), context)
            request = request.replace(messages=messages)
        return await call_next(request)

    async def edit(self, request: ModelRequest, context: RunContext) -> list[Any]:
        """The request's messages as the model is to read them."""
        messages = list(request.messages)
        if refused := self._refused_in(context):
            messages = [
                _without_content(message) if id(message) in refused else message
                for message in messages
                if id(message) not in refused or isinstance(message, ToolResultMessage)
            ]
        for transform in self._transforms:
            messages = _as_list(await maybe_await(transform(messages, context.cancellation)))
        if self._convert is not None:
            messages = _as_list(await maybe_await(self._convert(messages)))
        # `replace` turns text and chat dicts into messages.
        typed = request.replace(messages=messages).messages
        return [readable for message in typed if (readable := _readable(message)) is not None]

    def _refused_in(self, context: RunContext) -> set[int]:
        if self._refused is None:
            self._refused = _refused_messages(context.messages)
        return self._refused


def _refused_messages(history: list[Any]) -> set[int]:
    """The `id()` of each message that was new in a refused request, if a prompt has followed."""
    refused: set[int] = set()
    unanswered: list[int] = []
    was_refused = False
    for message in history:
        if not isinstance(message, AssistantMessage):
            if was_refused:
                refused.update(unanswered)
                unanswered, was_refused = [], False
            unanswered.append(id(message))
        elif message.has_failed:
            was_refused |= message.refused
        else:
            unanswered, was_refused = [], False
    return refused


def _without_content(result: ToolResultMessage) -> ToolResultMessage:
    note = TextContent(text="[The result is left out, because a content filter refused it.]")
    return result.model_copy(update={"content": [note]})


def _as_list(returned: Any) -> list[Any]:
    if returned is None:
        raise ConfigurationError("transform_context and convert_to_llm must return the messages.")
    return list(returned)


def _start_of_cut_round(kept: list[Any], history: list[Any]) -> list[Any]:
    if not (kept and isinstance(first := kept[0], ToolResultMessage)):
        return []
    same = (
        position
        for position, message in enumerate(history)
        if isinstance(message, ToolResultMessage)
        and (message.tool_call_id, message.timestamp) == (first.tool_call_id, first.timestamp)
    )
    start = end = max(same, default=0)
    while start and isinstance(history[start], ToolResultMessage):
        start -= 1
    return history[start:end]


def _last_prompt_if_none_is_left(kept: list[Any], history: list[Any]) -> list[Any]:
    if any(isinstance(message, UserMessage) for message in kept):
        return []
    return [message for message in history if isinstance(message, UserMessage)][-1:]


def _readable(message: Any) -> Any:
    """An app's own message is sent only if it has the role and the fields of one of ours."""
    kind = _BY_ROLE.get(getattr(message, "role", ""))
    if kind is None or isinstance(message, kind):
        return kind and message
    return kind.model_validate(message, from_attributes=True)
