"""Marks that ask a provider to cache a request's prefix, for those that cache only when asked."""

from collections.abc import Iterator
from typing import Any

from cyclops.core import AssistantMessage, ModelRequest
from cyclops.core._models.adapters.common.types import Json

_MAX_MARKS = 4


def cache_mark(request: ModelRequest) -> Json | None:
    """The `cache_control` to use, if any. A write costs extra, so a lone question gets none."""
    if not request.prompt_cache or request.purpose != "turn":
        return None
    has_earlier_turns = any(isinstance(each, AssistantMessage) for each in request.messages)
    if not (request.tools or request.provider_tools or has_earlier_turns):
        return None
    return (
        {"type": "ephemeral", "ttl": "1h"}
        if request.prompt_cache == "1h"
        else {"type": "ephemeral"}
    )


def may_have_own_marks(request: ModelRequest) -> bool:
    given = request.model.model_params, request.provider_tools
    return request.on_payload is not None or (any(given) and "'cache_control" in repr(given))


def add_marks(payload: Json, mark: Json, *, on_tool_messages: bool = False) -> Json:
    """A Messages or Chat payload with as many of our marks as the user's own leave room for.

    They go on its end, on the end of the previous request, and on the system prompt. The second
    matters after many parallel calls, since a provider looks back only 20 blocks for a hit.
    """
    own = list(_holders([payload.get(key) for key in ("tools", "system", "messages")]))
    room = _MAX_MARKS - len(own) - ("cache_control" in payload)
    messages = list(payload.get("messages") or ())
    roles = [message.get("role") for message in messages]
    previous_end = max((i - 1 for i, role in enumerate(roles) if role == "assistant"), default=-1)
    for index in dict.fromkeys([len(roles) - 1, previous_end, 0 if "system" in roles[:1] else -1]):
        if room <= 0 or index < 0 or roles[index] == "assistant" or any(_holders(messages[index])):
            continue
        message, room = messages[index], room - 1
        if on_tool_messages and roles[index] == "tool":
            messages[index] = message | {"cache_control": mark}
        else:
            messages[index] = message | {"content": _marked(message["content"], mark)}
    marked = payload | {"messages": messages}
    if room > 0 and (system := payload.get("system")) and not any(_holders(system)):
        marked["system"] = _marked(system, mark)
    return marked


def _marked(content: str | list[Json], mark: Json) -> list[Json]:
    *earlier, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [*earlier, last | {"cache_control": mark}]


def _holders(value: Any) -> Iterator[Json]:
    if isinstance(value, list):
        for item in value:
            yield from _holders(item)
    elif isinstance(value, dict):
        if value.get("cache_control"):
            yield value
        yield from _holders(value.get("content"))
