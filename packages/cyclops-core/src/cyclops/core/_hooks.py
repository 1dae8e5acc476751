"""Callbacks around a run, its model calls and its tool calls."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cyclops.core._messages import AssistantMessage, ToolCallContent
from cyclops.toolkit import AgentToolResult, ImageContent, TextContent

if TYPE_CHECKING:
    from cyclops.core._run import Run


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
        """When a model call has failed, retries included."""

    def on_tool_start(self, tool_name: str, args: dict[str, Any]) -> Any:
        """Before each tool call. Return `"deny"` to block it."""

    def on_tool_end(self, tool_name: str, args: dict[str, Any], result: str) -> Any:
        """After a tool has returned."""

    def on_tool_error(self, tool_name: str, args: dict[str, Any], error: Exception) -> Any:
        """After a tool has raised."""

    def _attach(self, run: "Run") -> None:
        """Lets built-in hooks listen to a run's events."""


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

    content: list[TextContent | ImageContent] | None = None
    details: Any = None
    is_error: bool | None = None
