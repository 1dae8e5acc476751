"""What one model call is asked to do."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from cyclops.core._llm.model import Model, ThinkingLevel
from cyclops.core._stream_events import AssistantMessageEvent
from cyclops.toolkit import BaseTool

OnEvent = Callable[[AssistantMessageEvent], Awaitable[None]]


@dataclass(slots=True)
class Request:
    model: Model
    system_prompt: str
    messages: list[Any]
    tools: list[BaseTool]
    thinking_level: ThinkingLevel = "off"
    may_call_tools: bool = True
    output_schema: dict[str, Any] | None = None
    api_key: str | None = field(default=None, repr=False)
    max_tokens: int | None = None


@dataclass
class ToolSchema:
    name: str
    description: str
    parameters: dict[str, Any]


@dataclass
class Context:
    """What a `stream_fn` is to send. Each tool has `name`, `description` and `parameters`."""

    system_prompt: str
    messages: list[Any]
    tools: list[ToolSchema]


@dataclass
class StreamOptions:
    """How a `stream_fn` is to send it. `reasoning` is `None` when thinking is off."""

    temperature: float | None = None
    max_tokens: int | None = None
    api_key: str | None = field(default=None, repr=False)
    cancel_event: asyncio.Event | None = None
    reasoning: ThinkingLevel | None = None
    thinking_budgets: dict[str, int] | None = None
    cache_retention: str | None = None
    session_id: str | None = None
    on_payload: Callable[..., Any] | None = None
    headers: dict[str, str] | None = field(default=None, repr=False)
    max_retry_delay_ms: float | None = None
    metadata: dict[str, Any] | None = None
    tool_choice: str | None = None
    output_schema: dict[str, Any] | None = None
