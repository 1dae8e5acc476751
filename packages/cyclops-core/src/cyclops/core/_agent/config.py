"""An agent's settings."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, InstanceOf, SkipValidation, field_validator

from cyclops.core._data import callbacks
from cyclops.core._data.callbacks import AgentHooks, MaybeAwaitable
from cyclops.core._data.errors import ConfigurationError
from cyclops.core._data.messages import UserMessage
from cyclops.core._data.model import Model, ThinkingLevel, Transport
from cyclops.core._data.secret_params import ModelParams, ServerUrl
from cyclops.core._loop.context import Deps, RunContext
from cyclops.core._loop.middleware import Middleware
from cyclops.core._middleware.budget import Budget
from cyclops.core._middleware.compaction import Compaction
from cyclops.core._recording.recording import Recording
from cyclops.toolkit._addons import MAX_RESULT_CHARS, Approver

QueueMode = Literal["one-at-a-time", "all"]
SystemPrompt: TypeAlias = Callable[[RunContext[Deps]], MaybeAwaitable[str]]
SelectTools: TypeAlias = Callable[[list[Any], RunContext[Deps]], MaybeAwaitable[Sequence[Any]]]
InputGuardrail: TypeAlias = Callable[
    [UserMessage, RunContext[Deps]], MaybeAwaitable[str | UserMessage | None]
]
OutputGuardrail: TypeAlias = Callable[[Any, RunContext[Deps]], object]

if TYPE_CHECKING:

    class _GenericInDeps(BaseModel, Generic[Deps]): ...

else:

    class _GenericInDeps(BaseModel):
        """Lets `Settings[Deps]` be written without pydantic building a class for each type."""

        model_config = ConfigDict(defer_build=True)

        def __class_getitem__(cls, deps: Any) -> Any:
            return cls


class Settings(_GenericInDeps[Deps]):
    """What `AgentConfig` and `AgentOptions` share."""

    model_config = ConfigDict(
        extra="forbid", defer_build=True, validate_assignment=True, hide_input_in_errors=True
    )

    name: str | None = None
    """Shown in spans, and to callbacks as `context.agent_name`."""
    middleware: list[InstanceOf[Middleware]] = Field(default=[])
    """Wraps the run, its model calls and its tool calls. The first is outermost."""
    api_base: ServerUrl | None = Field(default=None, repr=False)
    """The server's URL, where it is not the provider's usual one."""
    api_key: str | None = Field(default=None, repr=False, exclude=True)
    """By default, the provider's usual environment variable.

    Like `api_base` and `model_params`, it is only for the first model's provider and address.
    """
    get_api_key: callbacks.GetApiKey | None = None
    """Gets the provider's name before each attempt at a model call, and returns a key or `None`."""
    transport: Transport = "auto"
    router: Any = Field(default=None, repr=False, exclude=True)
    """A LiteLLM `Router`. The model's name is then the name of a group."""
    fallback_models: list[str | Model] = Field(default=[])
    """Tried in order when a model has failed, its retries included, before any of its reply."""
    limiter: InstanceOf[AbstractAsyncContextManager[Any]] | None = Field(
        default=None, repr=False, exclude=True
    )
    """Entered around each attempt at a model call: an `asyncio.Semaphore`, for example."""
    prompt_cache: bool | Literal["1h"] = True
    """Asks providers that cache only on request, such as Anthropic, to cache the conversation."""
    provider_tools: list[Literal["web_search", "code_execution"] | dict[str, Any]] = Field(
        default=[]
    )
    """Tools that the provider runs: by name, or as the provider's own dicts."""
    timeout: float | None = Field(default=300, gt=0)
    """Seconds for which the server may stay silent."""
    max_retries: int = Field(default=2, ge=0)
    max_retry_delay_ms: float | None = Field(default=60_000, ge=0)
    """A server that asks for a longer wait fails the call at once."""
    temperature: float | None = Field(default=None, ge=0)
    max_tokens: int | None = Field(default=None, gt=0)
    model_params: ModelParams = Field(default={}, repr=False)
    """Added to each request as they are."""
    thinking_budgets: dict[str, int] | None = None
    """Tokens by thinking level, for Claude and Gemini models that take a budget."""
    send_reasoning: bool | None = None
    """Whether `reasoning_content` goes back to the server. By default, decided by provider."""
    think_tags: Literal["pair", "closing", "off"] = "pair"
    """Reads a leading `<think>...</think>` as reasoning. `closing` needs no opening tag."""
    session_id: str | None = None
    """The provider's prompt cache key."""
    on_payload: callbacks.OnPayload | None = None
    """Gets each request and the model, and may return another request."""
    stream_fn: callbacks.StreamFn | None = None
    """An adapter as a function: `(model, context, options)` to a stream of events."""
    recording: InstanceOf[Recording] | None = None
    """Saves the model's replies, those of sub-agents too, or replays them."""
    transform_context: callbacks.TransformContext | None = None
    """`(messages, cancellation)` to the messages for this one request."""
    convert_to_llm: callbacks.ConvertToLlm | None = None
    """Turns an app's own messages into ones that a model can read."""
    compaction: bool | Compaction | None = None
    """With `None`, it summarises only after an overflow. A sub-agent follows its parent."""

    tool_mode: Literal["auto", "native", "naive"] = "auto"
    tool_execution: Literal["parallel", "sequential"] = "parallel"
    max_result_chars: int = Field(default=MAX_RESULT_CHARS, gt=0)
    long_results: Literal["cut", "page"] = "cut"
    """With `page`, the model reads past `max_result_chars` through a `read_result` tool."""
    select_tools: SelectTools[Deps] | None = None
    """`(tools, context)` to the tools that are offered in this turn."""
    before_tool_call: callbacks.BeforeToolCall | None = None
    after_tool_call: callbacks.AfterToolCall | None = None
    approver: Approver | None = None
    """Answers approvals inline. Without one, the run pauses."""
    while_paused: Literal["deny", "queue"] = "deny"
    """Whether a new prompt denies the pending calls, or waits behind them."""
    taint_policy: Literal["track", "ask", "block"] | None = None
    """`None` is `"ask"`, or inherits in a sub-agent or handoff target. The strictest applies."""
    input_guardrails: list[InputGuardrail[Deps]] = Field(default=[])
    """Each gets `(message, context)`, and returns `None` or a replacement, or raises."""
    output_guardrails: list[OutputGuardrail[Deps]] = Field(default=[])
    """Each gets `(answer, context)`, and may raise `ModelRetry` or `GuardrailError`."""

    max_iterations: int | None = Field(default=500, ge=0)
    """Tool rounds in one run. `None` lifts the limit."""
    output_retries: int = Field(default=2, ge=0)
    """How often an answer goes back to the model, for `response_model` or for a guardrail."""
    budget: Budget | None = None
    steering_mode: QueueMode = "one-at-a-time"
    follow_up_mode: QueueMode = "one-at-a-time"
    hooks: InstanceOf[AgentHooks] | list[InstanceOf[AgentHooks]] | None = None

    @field_validator("middleware", "hooks", "budget", "compaction", mode="before")
    @classmethod
    def _refuse_classes(cls, value: Any) -> Any:
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, type):
                name = item.__name__
                raise ConfigurationError(f"{name} is a class. Pass an instance of it: {name}().")
        return value


class AgentConfig(Settings[Deps]):
    """Settings, with the starting state as flat fields: `AgentConfig(model="openai/...")`."""

    model: str | Model
    system_prompt: str | SystemPrompt[Deps] | None = None
    """Text, or a function of the context that is called when a run starts."""
    thinking_level: ThinkingLevel | None = None
    """`None` leaves it to the provider."""
    temperature: float | None = Field(default=0.1, ge=0)
    max_iterations: int | None = Field(default=10, ge=0)


class InitialAgentState(BaseModel):
    """The state that an agent starts in."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    system_prompt: str | SystemPrompt[Any] = ""
    model: Model | str | None = None
    thinking_level: ThinkingLevel | None = None
    """`None` leaves it to the provider."""
    tools: SkipValidation[list[Any] | None] = None
    messages: SkipValidation[list[Any] | None] = None


class AgentOptions(Settings[Deps]):
    """Settings, with the starting state in `initial_state`."""

    initial_state: InitialAgentState | None = None
