"""What `Runner.events` yields: an agent's own events, each with a cursor to reconnect from."""

import hashlib
import re
from dataclasses import dataclass
from typing import NamedTuple

from cyclops import core
from cyclops.core import ConfigurationError
from cyclops.runner._tables.rows import Status


@dataclass(kw_only=True)
class _HasCursor:
    cursor: str = ""


@dataclass(kw_only=True)
class _OfMessage(_HasCursor):
    index: int  # The message's place in the history.


@dataclass
class AgentStart(_HasCursor, core.AgentStartEvent):
    """An attempt begins: the run's first, or one after a pause or a crash."""


@dataclass
class MessageStart(_OfMessage, core.AgentMessageStartEvent):
    """A reply begins, or begins again after a crash or a reconnection."""


@dataclass
class MessageUpdate(_OfMessage, core.AgentMessageUpdateEvent):
    """A reply's text or reasoning has grown."""


@dataclass
class MessageEnd(_OfMessage, core.AgentMessageEndEvent):
    """A message is saved."""


@dataclass
class ToolStart(_HasCursor, core.ToolExecutionStartEvent):
    """A tool starts to run."""


@dataclass
class ToolUpdate(_HasCursor, core.ToolExecutionUpdateEvent):
    """A tool that runs in this process has reported progress."""


@dataclass
class ToolEnd(_HasCursor, core.ToolExecutionEndEvent):
    """A call that had started has its result."""


@dataclass
class ApprovalNeeded(_HasCursor, core.ApprovalRequiredEvent):
    """The run is paused, and this call can be answered."""


@dataclass(kw_only=True)
class AgentEnd(_HasCursor, core.AgentEndEvent):
    """The run has ended or paused. This event comes last."""

    run_id: str
    status: Status
    error: str | None = None


RunEvent = (
    AgentStart
    | MessageStart
    | MessageUpdate
    | MessageEnd
    | ToolStart
    | ToolUpdate
    | ToolEnd
    | ApprovalNeeded
    | AgentEnd
)


class Cursor(NamedTuple):
    entries: int  # How many entries it is into the session, counting the one that it is in.
    events: int  # How many events of that entry have been sent.
    check: str  # It ties the cursor to the session and to that entry.

    def __str__(self) -> str:
        return f"{self.entries}.{self.events}.{self.check}"


def parse_cursor(text: str) -> Cursor:
    parts = isinstance(text, str) and re.fullmatch(
        r"([0-9]{1,9})\.([0-9]{1,9})\.([0-9a-f]{12})", text
    )
    if not parts:
        raise ConfigurationError("after takes the cursor of an event, or None.")
    return Cursor(int(parts[1]), int(parts[2]), parts[3])


def check_of(session_id: str, entry: str) -> str:
    """An entry may be huge. Its ends tell it apart, since they have its ids and times."""
    ends = f"{session_id}\0{len(entry)}\0{entry[:2000]}\0{entry[-2000:]}"
    return hashlib.sha256(ends.encode()).hexdigest()[:12]
