"""What one model call is asked to do, and the interface of a provider's protocol."""

from collections.abc import Awaitable, Callable, Sequence, Set
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from cyclops.core._data.callbacks import OnPayload
from cyclops.core._data.errors import ProviderError
from cyclops.core._data.messages import AssistantMessage, HistoryMessage, Json
from cyclops.core._data.model import Model, ThinkingLevel
from cyclops.core._models.reply_builder import OnEvent, ReplyBuilder
from cyclops.toolkit import BaseTool


@dataclass(frozen=True, eq=False, repr=False)  # A repr would show the key.
class ModelOptions:
    """How to call a model. The agent's settings of the same names describe each field."""

    thinking_level: ThinkingLevel | None  # `None` leaves it to the model.
    set_by_user: Set[str]  # The names of the settings that were not left to their defaults.
    api_base: str | None
    api_key: str | None
    transport: str
    router: Any
    timeout: float | None
    max_retries: int
    max_retry_delay_ms: float | None
    temperature: float | None
    max_tokens: int | None
    model_params: Json
    thinking_budgets: dict[str, int] | None
    send_reasoning: bool | None
    think_tags: str
    session_id: str | None
    on_payload: OnPayload | None
    tool_mode: str
    prompt_cache: bool | Literal["1h"]
    provider_tools: Sequence[str | Json]
    fallback_models: Sequence[str | Model]
    limiter: AbstractAsyncContextManager[Any] | None


@dataclass(frozen=True, eq=False, repr=False)
class ModelRequest:
    model: Model
    system_prompt: str
    messages: Sequence[HistoryMessage]  # By the time that a wire gets them, Cyclops's own only.
    tools: Sequence[BaseTool]
    options: ModelOptions
    may_call_tools: bool = True
    output_schema: Json | None = None
    purpose: Literal["turn", "aside"] = "turn"  # An aside, such as a summary, joins no history.


CallModel = Callable[[ModelRequest, OnEvent], Awaitable[AssistantMessage]]


@dataclass(frozen=True)
class Endpoint:
    """A Chat Completions server that a `cyclops.providers` entry point has started.

    The entry point is named for the prefix, and is an `async (model_id) -> Endpoint`.
    """

    base_url: str
    api_key: str | None = field(repr=False)
    supports_tools: bool
    context_window: int


@dataclass(eq=False, repr=False, kw_only=True)
class Route:
    wire: str  # `MODULE.CLASS`, inside the folder `wires`.
    base_url: str | None
    api_key: str | None
    headers: dict[str, str] = field(default_factory=dict)  # With the key, for a direct wire.
    endpoint: Endpoint | None = None


class Wire(Protocol):
    """One provider protocol. An instance serves one model, and may remember what it refused."""

    api: str  # The value of `Model.api`.
    accepts: frozenset[str]  # The kinds of file that it can carry.

    async def send(self, request: ModelRequest, route: Route, reply: ReplyBuilder) -> None:
        """Write into `reply`, up to its `finish` or `pause`, or raise `ProviderError`."""

    def adapt(self, error: ProviderError) -> bool:
        """Whether to try the last request again, without something that the error refuses."""
