"""A conversation as the turns that `learn` shows to the model."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from cyclops.core import ConfigurationError, ToolResultMessage, UserMessage
from cyclops.core._addons import AgentMessage, to_message
from cyclops.memory._records.types import now

PART_CHARS = 8000  # With the known facts, a part fits a context of 8,000 tokens.
_MAX_CHARS = 2_000_000
_RESULT_CHARS = 2000
_MEMORY_TOOLS = ("memory_search", "remember")


@dataclass(frozen=True)
class Turn:
    speaker: str
    text: str
    time: datetime  # In the user's time zone.
    digest: str  # This covers the whole conversation up to and including this turn.


def read_conversation(
    messages: Iterable[Any], timezone: str | tzinfo | None
) -> tuple[list[Turn], set[str]]:
    """The turns to learn from, and the taint of all messages, which any reply may repeat."""
    if isinstance(messages, str | Mapping | AgentMessage):
        raise ConfigurationError("learn takes a list of messages, such as agent.state.messages.")
    zone = _zone_of(timezone)
    turns, taint, digest = list[Turn](), set[str](), hashlib.sha256()
    for given in messages:
        if isinstance(given, Mapping) and given.get("role") in ("system", "developer"):
            continue
        message = to_message(given)
        taint.update(getattr(message, "taint", ()))
        if not isinstance(message, AgentMessage) or not _is_learnable(message):
            continue
        speaker, text = message.role, message.text.strip()
        is_result = isinstance(message, ToolResultMessage)
        is_dated = given is message or (isinstance(given, Mapping) and "timestamp" in given)
        time = datetime.fromtimestamp(message.timestamp / 1000, UTC) if is_dated else now()
        time = time.astimezone(zone)
        for start in range(0, min(len(text), 1) if is_result else len(text), PART_CHARS):
            piece = text[:_RESULT_CHARS] if is_result else text[start : start + PART_CHARS]
            digest.update(json.dumps([speaker, piece, is_dated and message.timestamp]).encode())
            turns.append(Turn("tool" if is_result else speaker, piece, time, digest.hexdigest()))
    if sum(len(turn.text) for turn in turns) > _MAX_CHARS:
        raise ConfigurationError(f"learn reads at most {_MAX_CHARS:,} characters at a time.")
    return turns, taint


def parts(turns: list[Turn], start: int) -> Iterator[range]:
    """The turns from `start` on, in groups that each fit one request."""
    size = 0
    for position in range(start, len(turns)):
        if size and size + len(turns[position].text) > PART_CHARS:
            yield range(start, position)
            start, size = position, 0
        size += len(turns[position].text) + 50  # The number, date and speaker take room too.
    if size:
        yield range(start, len(turns))


def _zone_of(timezone: str | tzinfo | None) -> tzinfo | None:
    if isinstance(timezone, tzinfo | None):
        return timezone
    try:
        return ZoneInfo(timezone)
    except (KeyError, ValueError, TypeError, OSError):
        raise ConfigurationError(
            f"There is no time zone {timezone!r}. Give an IANA name, such as 'Europe/Zurich'."
        ) from None


def _is_learnable(message: AgentMessage) -> bool:
    if isinstance(message, ToolResultMessage):
        return not message.is_error and message.tool_name not in _MEMORY_TOOLS
    return not (isinstance(message, UserMessage) and message.synthetic)
