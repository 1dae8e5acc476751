"""What a user's callbacks are given, and what they give back."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from typing_extensions import TypeVar

from cyclops.core._data.events import AgentEvent
from cyclops.core._data.messages import AssistantMessage, Json, ToolCallContent
from cyclops.core._data.model import Model, ThinkingLevel
from cyclops.core._data.stream_events import AssistantMessageEvent
from cyclops.toolkit import AgentToolResult, CancellationToken
from cyclops.toolkit._addons import Content

T = TypeVar("T")
MaybeAwaitable: TypeAlias = T | Awaitable[T]
OnPayload = Callable[[Json, Model], MaybeAwaitable[Json | None]]


class AgentHooks:
    """Subclass this and override what you need. Any method may be async."""

    def on_run_start(self, input_message: str) -> Any:
        """At the start of `run`, `arun`, their `_with_response` forms, `stream` and `astream`."""

    def on_run_end(self, content: str) -> Any:
        """When `run`, `arun`, their `_with_response` forms or `resume` have their answer."""

    def on_llm_start(self, messages: list[dict[str, Any]]) -> Any:
        """Before each model call, with the conversation as chat dicts."""

    def on_llm_end(self, response: Any) -> Any:
        """After each model call. `response` has `.choices[0].message`, `.usage` and `.model`."""

    def on_llm_error(self, error: Exception) -> Any:
        """When a model call has failed, retries included, or was aborted."""

    def on_tool_start(self, tool_name: str, args: dict[str, Any]) -> Any:
        """Before each tool call. Return `"deny"` to block it."""

    def on_tool_end(self, tool_name: str, args: dict[str, Any], result: str) -> Any:
        """After a tool has returned."""

    def on_tool_error(self, tool_name: str, args: dict[str, Any], error: Exception) -> Any:
        """After a tool has raised."""


@dataclass
class AgentContext:
    """The run's system prompt, messages and tools, as a tool hook sees them."""

    system_prompt: str
    messages: list[Any]
    tools: list[Any]


@dataclass
class BeforeToolCallContext:
    """What `before_tool_call` gets. `args` are validated; changes to them reach the tool."""

    assistant_message: AssistantMessage
    tool_call: ToolCallContent
    args: dict[str, Any]
    context: AgentContext
    deps: Any = field(default=None, repr=False, kw_only=True)


@dataclass
class BeforeToolCallResult:
    """Return one with `block=True` to refuse the call. The model reads `reason`."""

    block: bool = False
    reason: str | None = None


@dataclass
class AfterToolCallContext(BeforeToolCallContext):
    """What `after_tool_call` gets."""

    result: AgentToolResult
    is_error: bool


@dataclass
class AfterToolCallResult:
    """Each field that is not `None` replaces that part of the result."""

    content: Sequence[Content] | None = None
    details: Any = None
    is_error: bool | None = None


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
    on_payload: OnPayload | None = None
    headers: dict[str, str] | None = field(default=None, repr=False)
    max_retry_delay_ms: float | None = None
    metadata: dict[str, Any] | None = None
    tool_choice: str | None = None
    output_schema: dict[str, Any] | None = None


Listener = Callable[[AgentEvent, CancellationToken], object]
GetApiKey = Callable[[str], MaybeAwaitable[str | None]]
StreamFn = Callable[
    [Model, Context, StreamOptions], MaybeAwaitable[AsyncIterable[AssistantMessageEvent]]
]
TransformContext = Callable[[list[Any], CancellationToken], MaybeAwaitable[list[Any]]]
ConvertToLlm = Callable[[list[Any]], MaybeAwaitable[list[Any]]]
BeforeToolCall = Callable[
    [BeforeToolCallContext, CancellationToken], MaybeAwaitable[BeforeToolCallResult | None]
]
AfterToolCall = Callable[
    [AfterToolCallContext, CancellationToken], MaybeAwaitable[AfterToolCallResult | None]
]
