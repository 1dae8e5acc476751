"""A history as valid rounds, and caches so that each message and tool is encoded only once."""

import hashlib
import json
import operator
import re
import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, Generic, TypeVar

from pydantic_core import PydanticSerializationError, to_json

from cyclops.core._data.messages import (
    AgentMessage,
    AssistantMessage,
    Json,
    ToolResultMessage,
    error_result,
    has_failed,
)
from cyclops.toolkit import BaseTool

T = TypeVar("T")
Round = tuple[AgentMessage, list[ToolResultMessage]]
_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def encode(value: Any) -> bytes:
    try:
        return to_json(value)
    except PydanticSerializationError:  # It is several times faster, but takes no lone surrogate.
        return _dumps(value).encode(errors="replace")


def cache_key(session_id: str) -> str:
    """OpenAI takes at most 64 characters."""
    return session_id if len(session_id) <= 64 else hashlib.sha256(encode(session_id)).hexdigest()


@lru_cache(maxsize=4096)
def wire_name(name: str) -> str:
    """A stable alias for a tool name that providers would refuse."""
    if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        return name
    safe, mark = re.sub(r"[^A-Za-z0-9_-]", "_", name), f"{zlib.crc32(encode(name)):08x}"
    # A long name's start is a prefix that many tools share. Its end says what the tool does.
    return f"{safe}_{mark}" if len(safe) <= 55 else f"{safe[:6]}_{mark}_{safe[-48:]}"


def valid_rounds(messages: Sequence[AgentMessage]) -> Iterator[Round]:
    """Each message with exactly one result per call. Failed, empty and stray messages drop out."""
    for position, message in enumerate(messages):
        if isinstance(message, ToolResultMessage) or has_failed(message):
            continue
        if not isinstance(message, AssistantMessage):
            yield message, []
        elif calls := message.tool_calls:
            found: dict[str, ToolResultMessage] = {}
            for index in range(position + 1, len(messages)):
                later = messages[index]
                if isinstance(later, ToolResultMessage):
                    found.setdefault(later.tool_call_id, later)
                elif isinstance(later, AssistantMessage) and not has_failed(later):
                    break
            yield message, [found.get(c.id) or error_result(c, "No result provided") for c in calls]
        elif message.text.strip():
            yield message, []


class RoundCache(Generic[T]):
    """Remembers the last history that it converted, and converts only what has been added."""

    def __init__(self) -> None:
        self._variant: object = None
        self._seen: list[AgentMessage] = []
        self._converted: list[T] = []
        self._call_ids: set[str] = set()

    def convert(
        self,
        messages: Sequence[AgentMessage],
        write: Callable[[Round], list[T]],
        variant: object,
        append: Callable[[list[T], T], None] = list.append,
    ) -> list[T]:
        """`variant` is whatever else decides what `write` gives. A new one empties the cache."""
        count = len(self._seen)
        is_extension = (
            variant == self._variant
            and len(messages) >= count
            and all(map(operator.is_, self._seen, messages))
            and not (len(messages) > count and isinstance(messages[count], ToolResultMessage))
        )
        if not is_extension:
            self._seen, self._converted, self._call_ids, count = [], [], set(), 0
        added, self._variant = messages[count:], None  # If `write` raises, nothing is reused.
        for each in valid_rounds(added):
            for item in write(each):
                append(self._converted, item)
        self._seen += added
        self._variant = variant
        return self._converted

    def call_id(self, id: str, allowed: re.Pattern[str]) -> str:
        """For `write`: the id, or a stable stand-in if it is not `allowed` or was used before."""
        while id in self._call_ids or not allowed.fullmatch(id):
            id = hashlib.sha256(encode([id, len(self._call_ids)])).hexdigest()[:9]
        self._call_ids.add(id)
        return id


class ToolCache:
    """Each tool in one protocol's form, encoded once for all the agents that use it."""

    def __init__(self, write: Callable[[str, str, Json], Json]) -> None:
        self._write = write
        # By the tool's parameters, because a user's own tool class may not be hashable.
        self._encoded = weakref.WeakKeyDictionary[object, dict[str, tuple[str, bytes]]]()

    def get(self, tool: BaseTool) -> bytes:
        if (by_name := self._encoded.get(tool._parameters)) is None:
            by_name = self._encoded[tool._parameters] = {}
        known = by_name.get(tool.name)
        if known is None or known[0] != tool.description:
            entry = self._write(wire_name(tool.name), tool.description, tool._parameters.schema)
            known = by_name[tool.name] = tool.description, encode(entry)
        return known[1]
