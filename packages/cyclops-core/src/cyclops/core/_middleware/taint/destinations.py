"""Whether a call goes only where the user, the operator or an earlier trusted call has sent."""

import json
from collections.abc import Iterator
from typing import Any

from cyclops.core import (
    AssistantMessage,
    RunContext,
    ToolCallContent,
    ToolCallRequest,
    ToolResultMessage,
    UserMessage,
)
from cyclops.core._middleware.taint.links import has_token, links_in
from cyclops.toolkit import Destinations, maybe_await, to_plain

Json = dict[str, Any]


async def first_untrusted(
    call: ToolCallRequest, rule: Destinations, context: RunContext
) -> str | None:
    """The first destination or link that is not trusted, or "" if the call has no destination."""
    arguments = to_plain(call.values) | call.arguments
    if not any(_destinations(arguments, rule)):
        return ""
    words = list(_words_of_user(context))
    used = {value for other in _trusted_calls(context, call.name) for value in _values(other, rule)}
    for value in dict.fromkeys(_values(arguments, rule)):
        if value in used or any(has_token(text, value) for text in words):
            continue
        if rule.allow is None or await maybe_await(rule.allow(value, context)) is not True:
            return value
    return None


def _values(arguments: Json, rule: Destinations) -> Iterator[str]:
    yield from _destinations(arguments, rule)
    for name, value in arguments.items():
        for text in _texts(value):
            # A destination that is itself one link or address was checked whole.
            if name not in rule.names or any(each.isspace() for each in text):
                yield from links_in(text)


def _destinations(arguments: Json, rule: Destinations) -> Iterator[str]:
    def leaves(value: Any) -> Iterator[str]:
        if isinstance(value, list):
            for each in value:
                yield from leaves(each)
        elif isinstance(value, dict):
            yield from leaves(list(value.values()))
            yield from (key for key in value if "@" in key or any(links_in(key)))
        elif value is not None and value != "":
            yield value if isinstance(value, str) else json.dumps(value)

    return leaves([arguments.get(name) for name in rule.names])


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(each)


def _words_of_user(context: RunContext | None) -> Iterator[str]:
    """For a sub-agent, what the user wrote to the agents above it."""
    while context is not None:
        for message in context.messages:
            if isinstance(message, UserMessage) and not (message.taint or message.synthetic):
                yield message.text
        context = context.parent


def _trusted_calls(context: RunContext, tool_name: str) -> Iterator[Json]:
    """The arguments of this tool's calls that were approved, or that ran before any taint."""
    yield from (args for name, args in context.approved_calls if name == tool_name)
    calls: dict[str, ToolCallContent] = {}
    is_tainted = False
    for message in context.messages:
        is_tainted = is_tainted or bool(getattr(message, "taint", ()))
        if isinstance(message, AssistantMessage):
            if is_tainted:
                return
            calls = {call.id: call for call in message.tool_calls if call.name == tool_name}
        elif isinstance(message, ToolResultMessage) and message.tool_call_id in calls:
            ran_as_written = not message.is_error and message.edited_arguments is None
            if ran_as_written:
                yield calls[message.tool_call_id].arguments
