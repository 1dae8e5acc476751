"""The events that listeners get. Every start event has its end, and `agent_end` comes last."""

from dataclasses import dataclass
from typing import Any, Literal

from cyclops.core._data.messages import AssistantMessage, ToolResultMessage
from cyclops.core._data.stream_events import AssistantMessageEvent, Event
from cyclops.toolkit import AgentToolResult, PendingApproval


@dataclass(slots=True)
class AgentStartEvent(Event):
    """A run begins."""

    type: Literal["agent_start"] = "agent_start"


@dataclass(slots=True)
class TurnStartEvent(Event):
    """A turn begins: one model call and the tool calls in its reply."""

    type: Literal["turn_start"] = "turn_start"


@dataclass(slots=True)
class AgentMessageStartEvent(Event):
    """A message begins."""

    message: Any
    type: Literal["message_start"] = "message_start"


@dataclass(slots=True)
class AgentMessageUpdateEvent(Event):
    """The model's reply grew. `message` is the live, partial reply."""

    message: AssistantMessage
    assistant_message_event: AssistantMessageEvent
    type: Literal["message_update"] = "message_update"


@dataclass(slots=True)
class AgentMessageEndEvent(Event):
    """A message is complete: it is in the history, and saved if there is a session."""

    message: Any
    type: Literal["message_end"] = "message_end"


@dataclass(slots=True)
class ToolExecutionStartEvent(Event):
    """A tool call begins. `args` are as the model wrote them."""

    tool_call_id: str
    tool_name: str
    args: dict[str, Any]
    type: Literal["tool_execution_start"] = "tool_execution_start"


@dataclass(slots=True)
class ToolExecutionUpdateEvent(Event):
    """A running tool reported progress."""

    tool_call_id: str
    tool_name: str
    args: dict[str, Any]
    partial_result: AgentToolResult
    type: Literal["tool_execution_update"] = "tool_execution_update"


@dataclass(slots=True)
class ToolExecutionEndEvent(Event):
    """A tool call has its result."""

    tool_call_id: str
    tool_name: str
    result: AgentToolResult
    is_error: bool
    type: Literal["tool_execution_end"] = "tool_execution_end"


@dataclass(slots=True)
class ApprovalRequiredEvent(Event):
    """A tool call waits for approval, so the run will pause after this turn."""

    call: PendingApproval
    type: Literal["approval_required"] = "approval_required"


@dataclass(slots=True)
class TurnEndEvent(Event):
    """A turn is over."""

    message: AssistantMessage
    tool_results: list[ToolResultMessage]
    type: Literal["turn_end"] = "turn_end"


@dataclass(slots=True)
class AgentEndEvent(Event):
    """The run is over. `messages` are those that it added."""

    messages: list[Any]
    type: Literal["agent_end"] = "agent_end"


AgentEvent = (
    AgentStartEvent
    | TurnStartEvent
    | AgentMessageStartEvent
    | AgentMessageUpdateEvent
    | AgentMessageEndEvent
    | ToolExecutionStartEvent
    | ToolExecutionUpdateEvent
    | ToolExecutionEndEvent
    | ApprovalRequiredEvent
    | TurnEndEvent
    | AgentEndEvent
)
