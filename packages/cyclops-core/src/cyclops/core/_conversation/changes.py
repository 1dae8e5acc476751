"""One record for each change to a conversation. Its fields are the keys that a session stores."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple, Self, dataclass_transform

from cyclops.core._conversation.decisions import decision_from_json, decision_to_json
from cyclops.core._data.chat_dicts import to_message
from cyclops.core._data.messages import HistoryMessage, Json, ToolCallContent, ToolResultMessage
from cyclops.core._data.usage import Spending
from cyclops.toolkit import PendingApproval
from cyclops.toolkit._addons import Decision

QueueName = Literal["steering", "follow_up"]
WAITING_PROMPT = "prompt:"  # The prefix of the id of a prompt that was queued during a pause.
CHANGE_BY_KIND: dict[str, type["Change"]] = {}


class _Reader(NamedTuple):
    read: Callable[[Any], object]


def _read_with(read: Callable[[Any], object]) -> Any:
    """A field whose stored JSON has to be turned back into its type."""
    return _Reader(read)


@dataclass_transform(frozen_default=True, field_specifiers=(_read_with,))
class Change:
    """Subclasses list their fields as dataclasses do. Real dataclasses would slow the import."""

    kind: ClassVar[str]
    _fields: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        CHANGE_BY_KIND[cls.kind], cls._fields = cls, tuple(cls.__annotations__)

    def __init__(self, *values: Any, **named: Any) -> None:
        vars(self).update(zip(self._fields, values, strict=False), **named)

    def to_json(self) -> Json:
        return {"kind": self.kind} | {name: getattr(self, name) for name in self._fields}

    @classmethod
    def from_json(cls, saved: Json) -> Self:
        if unknown := saved.keys() - cls._fields:
            raise KeyError(*unknown)
        values = {}
        for name in cls._fields:
            declared = vars(cls).get(name, _Reader(lambda value: value))
            is_required = isinstance(declared, _Reader)
            values[name] = declared.read(saved[name]) if is_required else saved.get(name, declared)
        return cls(**values)


def change_from_json(saved: Json) -> Change:
    return CHANGE_BY_KIND[saved.pop("kind")].from_json(saved)


class MessageAdded(Change):
    kind = "message"
    message: HistoryMessage = _read_with(to_message)
    # If it is set, the same change removes the message from its queue.
    queued_id: str | None = None


class HistoryReplaced(Change):
    kind = "history"
    messages: list[HistoryMessage] = _read_with(lambda saved: list(map(to_message, saved)))


class HistoryAppended(Change):
    kind = "appended"
    messages: list[HistoryMessage] = _read_with(lambda saved: list(map(to_message, saved)))


class Rewound(Change):
    """The history goes back to its first `count` messages, to be answered anew."""

    kind = "rewound"
    count: int


class Reset(Change):
    kind = "reset"


class Queued(Change):
    kind = "queued"
    id: str
    queue: QueueName
    message: HistoryMessage = _read_with(to_message)


class QueuedChecked(Change):
    """A queued message has passed the input checks of these agents."""

    kind = "checked"
    id: str
    agents: list[str]  # By the names of their handoffs. The first agent's is empty.


class QueuedRefused(Change):
    kind = "refused"
    id: str


class QueueCleared(Change):
    kind = "cleared"
    queue: QueueName


class Claimed(Change):
    kind = "claim"
    resumes: bool


class Spent(Change):
    kind = "spent"
    spent: Spending = _read_with(lambda saved: Spending(**saved))

    def to_json(self) -> Json:
        keys = ("tokens", "dollars", "uncounted_calls", "unpriced_calls", "seconds")
        return {"kind": self.kind, "spent": {key: getattr(self.spent, key) for key in keys}}


class CallHeld(Change):
    kind = "held"
    approval: PendingApproval = _read_with(PendingApproval.model_validate)


class CallDecided(Change):
    kind = "decided"
    call_id: str
    decision: Decision = _read_with(decision_from_json)

    def to_json(self) -> Json:
        return super().to_json() | {"decision": decision_to_json(self.decision)}


class AlwaysWithdrawn(Change):
    """An `Approve(always=True)` covers no further calls."""

    kind = "withdrawn"
    approval_id: str


class CallAsked(Change):
    """A call that has passed its gates waits for an `Answer`."""

    kind = "asked"
    question: PendingApproval = _read_with(PendingApproval.model_validate)
    arguments: Json  # What the tool is invoked with once it has the answer.
    state: Any


class CallStarted(Change):
    kind = "started"
    call_id: str
    idempotency_key: str = ""  # Releases before 0.3 saved neither of these.
    timestamp: int = 0


class CallPostponed(Change):
    """The call did not start after all: saving its start failed, or `reconcile` found no effect."""

    kind = "postponed"
    call_id: str


class CallRemembered(Change):
    """A value that a replay of the call has to find again."""

    kind = "remembered"
    call_id: str
    key: str
    value: Any


class InnerCallMade(Change):
    """A tool calls another. The id is the outer call's, a slash and a number."""

    kind = "inner_call"
    call: ToolCallContent = _read_with(ToolCallContent.model_validate)


class InnerCallEnded(Change):
    kind = "inner_result"
    result: ToolResultMessage = _read_with(to_message)
    is_json: bool  # Whether the text is the JSON of the value, and not the value itself.


class InSubAgent(Change):
    """A change to the conversation of the sub-agent that answers a call."""

    kind = "sub_agent"
    call_id: str
    change: Change = _read_with(change_from_json)

    def to_json(self) -> Json:
        return super().to_json() | {"change": self.change.to_json()}


class CallEnded(Change):
    kind = "ended"
    result: ToolResultMessage = _read_with(to_message)


class CallRan(Change):
    """The tool has ended. Its result is not saved until the middleware around it has seen it."""

    kind = "ran"
    call_id: str
    taint: list[str]
    is_error: bool


class StateChanged(Change):
    """The keys that a middleware has set in, or removed from, its `context.state`."""

    kind = "state"
    agent: str  # The name of its handoff. The first agent's is empty.
    middleware: str
    values: Json
    removed: list[str]


class Summarised(Change):
    kind = "summary"
    covers: int  # How many messages, from the first on, the text stands for.
    text: str


class Noted(Change):
    kind = "note"  # A record that a Cyclops package keeps with the conversation.
    key: str
    value: Any
