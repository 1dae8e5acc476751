"""A history as valid rounds, and caches so that each message and tool is encoded only once."""

import hashlib
import json
import operator
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, Generic, TypeVar

from pydantic_core import PydanticSerializationError, to_json

from cyclops.core import (
    AssistantMessage,
    TextContent,
    ToolCallContent,
    ToolResultMessage,
    UserMessage,
)
from cyclops.core._models.adapters.common.types import AgentMessage, Json
from cyclops.toolkit import BaseTool

_MAX_CACHED_TOOLS = 4096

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
def safe_name(name: str) -> str:
    """A stable alias for a tool name that providers would refuse."""
    if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        return name
    safe, mark = re.sub(r"[^A-Za-z0-9_-]", "_", name), f"{zlib.crc32(encode(name)):08x}"
    # A long name's start is a prefix that many tools share. Its end says what the tool does.
    return f"{safe}_{mark}" if len(safe) <= 55 else f"{safe[:6]}_{mark}_{safe[-48:]}"


def valid_rounds(messages: Sequence[AgentMessage]) -> Iterator[Round]:
    """Each message with exactly one result per call. Failed, empty and stray messages drop out."""
    for position, message in enumerate(messages):
        if isinstance(message, UserMessage):
            yield message, []
        elif not isinstance(message, AssistantMessage) or message.has_failed:
            continue
        elif calls := message.tool_calls:
            found: dict[str, ToolResultMessage] = {}
            for index in range(position + 1, len(messages)):
                later = messages[index]
                if isinstance(later, ToolResultMessage):
                    found.setdefault(later.tool_call_id, later)
                elif isinstance(later, AssistantMessage) and not later.has_failed:
                    break
            yield message, [found.get(call.id) or _missing_result(call) for call in calls]
        elif not message.is_empty:
            yield message, []


def _missing_result(call: ToolCallContent) -> ToolResultMessage:
    text = TextContent(text="No result provided")
    return ToolResultMessage(
        tool_call_id=call.id, tool_name=call.name, content=[text], is_error=True
    )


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
        for new_round in valid_rounds(added):
            for item in write(new_round):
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
        # By the identity of the schema, which the entry keeps alive. A tool may not be hashable.
        self._encoded: dict[tuple[int, str, str], tuple[Json, bytes]] = {}

    def get(self, tool: BaseTool) -> bytes:
        schema = tool.parameters_schema
        if (known := self._encoded.get(key := (id(schema), tool.name, tool.description))) is None:
            if len(self._encoded) >= _MAX_CACHED_TOOLS:
                self._encoded.clear()
            entry = self._write(safe_name(tool.name), tool.description, schema)
            known = self._encoded[key] = schema, encode(entry)
        return known[1]
