"""`Middleware`, and the values that it gets and returns."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

from cyclops.core._data.chat_dicts import to_message
from cyclops.core._data.errors import ConfigurationError
from cyclops.core._data.events import AgentEvent
from cyclops.core._data.messages import (
    AssistantMessage,
    ToolCallContent,
    ToolResultMessage,
    UserMessage,
)
from cyclops.core._loop.context import RunContext
from cyclops.core._loop.results import MAX_WHOLE_RESULT_CHARS, is_json
from cyclops.core._models.request import ModelRequest
from cyclops.toolkit import BaseTool, Deny, RequireApproval
from cyclops.toolkit._addons import to_result

# These methods also apply to the calls of sub-agents.
CALL_METHODS = frozenset({"wrap_model_call", "check_tool_call", "wrap_tool_call"})
METHODS = (*CALL_METHODS, "for_run", "wrap_run", "check_input", "after_turn", "on_event")


@dataclass(eq=False, kw_only=True)
class ToolCallRequest:
    """A tool call whose arguments are valid, on its way to the tool."""

    id: str
    name: str
    arguments: dict[str, Any]
    """As JSON data. To change them, return `ChangeArguments` from `check_tool_call`."""
    tool: BaseTool
    reply: AssistantMessage = field(repr=False)
    """The model's reply that led to the call."""
    is_inner: bool
    """Whether a script or another tool made the call, so that a program reads the result."""
    taint: frozenset[str]
    """The untrusted sources that the model had read when it wrote the call."""
    as_written: ToolCallContent = field(repr=False)
    is_recheck: bool = False
    """Whether this check has already seen the call, before a `ChangeArguments`."""
    value: Any = None
    """After `call_next`, what the tool returned."""
    error: Exception | None = None
    """After `call_next`, what the tool raised."""
    _raw_arguments: dict[str, Any] = field(repr=False)  # The tool is invoked with these.
    _parsed: Any = field(repr=False)
    _checked_arguments: dict[str, Any] = field(repr=False)  # A copy, to detect edits in place.

    @property
    def values(self) -> dict[str, Any]:
        """The arguments as the tool will get them: in their Python types, and with defaults."""
        parsed = self._parsed or self.tool._parameters.parse(self._raw_arguments)
        return self.tool._parameters.values(parsed)

    async def is_sensitive(self) -> bool:
        """What the tool's `sensitive` option, which may be a predicate, says of this call."""
        return await self.tool._flag_is_set(self.tool.sensitive, self._parsed)

    def result(self, value: Any, *, is_error: bool = False) -> ToolResultMessage:
        """A result for a wrapper to return, as if the tool had returned `value`."""
        made = to_result(value, MAX_WHOLE_RESULT_CHARS)
        return ToolResultMessage(
            tool_call_id=self.id,
            tool_name=self.name,
            content=made.content,
            details=made.details,
            is_error=is_error,
            is_json=is_json(value),
        )


class ChangeArguments(NamedTuple):
    """From `check_tool_call`: validate and check the call again, with these arguments instead."""

    arguments: dict[str, Any]


class Continue:
    """From `after_turn`: take another turn. The model first reads `messages`, if there are any."""

    def __init__(self, *messages: str | UserMessage | list[str | UserMessage]) -> None:
        self.messages: list[UserMessage] = []
        for given in messages:
            for message in map(to_message, given if isinstance(given, list) else [given]):
                if not isinstance(message, UserMessage):
                    raise ConfigurationError("Continue takes text or a UserMessage.")
                # The user did not write it, so an address in it earns no trust.
                self.messages.append(message.model_copy(update={"synthetic": True}))


class Stop(NamedTuple):
    """From `after_turn`: end the run. `reason` becomes the response's `stop_reason`."""

    reason: str = "stopped"


class Turn(NamedTuple):
    """A reply and the results of its calls. `outcome` is what follows unless it is overridden."""

    reply: AssistantMessage
    results: Sequence[ToolResultMessage]
    outcome: Continue | Stop


class CallModel(Protocol):
    """The `call_next` of `wrap_model_call`. With `stream=False`, listeners get no part of it."""

    def __call__(
        self, request: ModelRequest, *, stream: bool = True
    ) -> Awaitable[AssistantMessage]: ...


CallTool = Callable[[ToolCallRequest], Awaitable[ToolResultMessage]]


class Middleware:
    """Subclass this, override what you need, and pass it as `AgentConfig(middleware=[...])`.

    Any method may be sync or async. The first middleware in the list is the outermost.
    """

    name: str
    """The key under which `context.state` is saved. By default, the class's name."""
    tools: Sequence[BaseTool] = ()
    """Tools that it adds to the agent."""
    reaches_sub_agents: bool = True
    """Whether the model calls and tool calls of sub-agents pass through it too."""

    _overridden: frozenset[str] = frozenset()  # The loop calls only these methods.

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" not in vars(cls) and "name" not in cls.__annotations__:
            cls.name = cls.__name__
        cls._overridden = frozenset(
            name for name in METHODS if getattr(cls, name) is not getattr(Middleware, name)
        )

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in METHODS:
            self._overridden |= {name}

    def for_run(self) -> Self:
        """The object that serves one run and its sub-agents. Return a copy for unsaved state."""
        return self

    async def wrap_run(self, call_next: Callable[[], Awaitable[None]], context: RunContext) -> None:
        """Await `call_next()` once. It raises the run's failure, and returns at a pause."""
        await call_next()

    async def check_input(self, message: UserMessage, context: RunContext) -> UserMessage | None:
        """Before a user's message is saved. Return a replacement, or raise `GuardrailError`."""

    async def wrap_model_call(
        self, request: ModelRequest, call_next: CallModel, context: RunContext
    ) -> AssistantMessage:
        """Around every model call. To change the reply's text, use `stream=False`."""
        return await call_next(request)

    async def check_tool_call(
        self, call: ToolCallRequest, context: RunContext
    ) -> Deny | RequireApproval | ChangeArguments | None:
        """Before a call is approved. Raising denies it, and `GuardrailError` ends the run."""

    def may_require_approval(self, tool: BaseTool, taint: frozenset[str]) -> bool:
        """Whether `check_tool_call` might ask. If not, the start event comes before it."""
        return True

    async def wrap_tool_call(
        self, call: ToolCallRequest, call_next: CallTool, context: RunContext
    ) -> ToolResultMessage:
        """Around a call that has passed its checks. Only the result that is returned is saved."""
        return await call_next(call)

    async def after_turn(self, turn: Turn, context: RunContext) -> Continue | Stop | None:
        """After a turn that neither failed nor paused. The outermost middleware is asked last."""

    async def on_event(self, event: AgentEvent, context: RunContext) -> None:
        """Every event of the run, after the agent's listeners."""
