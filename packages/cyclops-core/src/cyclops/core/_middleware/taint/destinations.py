"""Whether a call sends only to addresses that the user, `allow` or a trusted call has named."""

import copy
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from cyclops.core import (
    AssistantMessage,
    RunContext,
    ToolCallContent,
    ToolCallRequest,
    ToolResultMessage,
    UserMessage,
)
from cyclops.core._middleware.taint.links import (
    is_written_in,
    links_in,
    looks_like_address,
    recipients_in,
)
from cyclops.toolkit import Destinations, maybe_await, to_plain

Json = dict[str, Any]

_MAX_SHOWN_VALUES, _MAX_SHOWN_CHARS = 3, 300


class Objection(NamedTuple):
    text: str
    untrusted: Sequence[str] = ()


async def objection_to(
    call: ToolCallRequest, rule: Destinations, context: RunContext
) -> Objection | None:
    """Why the call needs approval, or `None` if it may run."""
    arguments = to_plain(call.values) | call.arguments
    if rule.check is None and not any(_destinations(arguments, rule)):
        return Objection("it names no destination")
    if untrusted := await _untrusted(call.name, arguments, rule, context):
        return Objection(f"{_listed(untrusted)} did not come from the user", untrusted)
    if rule.check is None:
        return None
    # The check comes last, so that a cap counts only the calls that pass.
    verdict = await maybe_await(rule.check(copy.deepcopy(call.values), context))
    if verdict is True:
        return None
    return Objection(verdict if verdict and isinstance(verdict, str) else "it fails its check")


async def _untrusted(
    tool_name: str, arguments: Json, rule: Destinations, context: RunContext
) -> list[str]:
    """The destinations and links that are not trusted."""
    if not (values := dict.fromkeys(_values(arguments, rule))):
        return []
    words = list(_words_of_user(context))
    used = {value for other in _trusted_calls(context, tool_name) for value in _values(other, rule)}
    untrusted = []
    for value in values:
        if value in used or _was_written(value, words):
            continue
        if rule.allow is None or await maybe_await(rule.allow(value, context)) is not True:
            untrusted.append(value)
    return untrusted


def _was_written(value: str, words_of_user: Sequence[str]) -> bool:
    # Only an address counts. The "1" in "a 1 hour meeting" must not make the id 1 trusted.
    return looks_like_address(value) and any(is_written_in(text, value) for text in words_of_user)


def _listed(values: Sequence[str]) -> str:
    # JSON escapes look-alike and control characters, so that a reader sees what is there.
    shown = ", ".join(json.dumps(value[:_MAX_SHOWN_CHARS]) for value in values[:_MAX_SHOWN_VALUES])
    more = len(values) - _MAX_SHOWN_VALUES
    return f"{shown} and {more} more" if more > 0 else shown


def _values(arguments: Json, rule: Destinations) -> Iterator[str]:
    yield from _destinations(arguments, rule)
    for name, value in arguments.items():
        for text in _texts(value):
            # A destination that is itself one link or address was checked whole.
            if name not in rule.names or any(char.isspace() for char in text):
                yield from links_in(text)
            # A rule that names only `to` must not let a mail out through `cc`.
            if name not in rule.names:
                yield from recipients_in(text)


def _destinations(arguments: Json, rule: Destinations) -> Iterator[str]:
    def leaves(value: Any) -> Iterator[str]:
        if isinstance(value, list):
            for item in value:
                yield from leaves(item)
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
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(item)


def _words_of_user(context: RunContext | None) -> Iterator[str]:
    """The text that the user wrote, to this agent and to the agents above it."""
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
