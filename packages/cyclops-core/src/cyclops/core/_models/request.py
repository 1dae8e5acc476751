"""What one model call is asked to do, and the interface of whatever sends it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, Self

from cyclops.core._data.callbacks import OnPayload
from cyclops.core._data.chat_dicts import to_message
from cyclops.core._data.errors import ConfigurationError
from cyclops.core._data.messages import MESSAGE_TYPES, Json
from cyclops.core._data.model import Model, ThinkingLevel
from cyclops.core._models.catalog import as_model
from cyclops.core._models.reply_writer import ReplyWriter
from cyclops.toolkit import BaseTool


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelRequest:
    """One model call. It is immutable: `request.replace(temperature=0)` gives a changed copy.

    The agent's settings of the same names describe the fields from `temperature` on.
    """

    model: Model
    """With its address and key, so replacing the model replaces those too."""
    system_prompt: str = ""
    messages: Sequence[Any] = ()
    tools: Sequence[BaseTool] = ()
    """The tools on offer. A call of any other tool is refused."""
    purpose: Literal["turn", "summary"] = "turn"
    """The reply to a `"summary"` reaches no listener, and joins no history."""
    may_call_tools: bool = True
    """When false, the tools are still described, since the history may hold calls of them."""
    output_schema: Json | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    thinking_level: ThinkingLevel | None = None
    thinking_budgets: dict[str, int] | None = None
    provider_tools: Sequence[str | Json] = field(default=(), repr=False)  # One may hold a token.
    prompt_cache: bool | Literal["1h"] = True
    session_id: str | None = None
    send_reasoning: bool | None = None
    think_tags: Literal["pair", "closing", "off"] = "pair"
    tool_mode: Literal["auto", "native", "naive"] = "auto"
    timeout: float | None = None
    max_retries: int = 0
    max_retry_delay_ms: float | None = None
    on_payload: OnPayload | None = None

    def replace(self, **fields: Any) -> Self:
        """A copy with these fields. `model` may be a string, and a message text or a chat dict."""
        if unknown := fields.keys() - vars(self).keys():
            raise ConfigurationError(f"A ModelRequest has no field {unknown.pop()!r}.")
        if "model" in fields:
            fields["model"] = as_model(fields["model"])
        if "messages" in fields:
            fields["messages"] = messages = tuple(fields["messages"])
            if not MESSAGE_TYPES.issuperset(map(type, messages)):
                fields["messages"] = tuple(map(to_message, messages))
        if "tools" in fields:
            fields["tools"] = tuple(fields["tools"])
            if not all(isinstance(tool, BaseTool) for tool in fields["tools"]):
                raise ConfigurationError("A ModelRequest takes tools such as @tool makes.")
        return self._with(**fields)

    def _with(self, **fields: Any) -> Self:
        """Like `replace`, but with no conversion or checks."""
        changed = object.__new__(type(self))
        changed.__dict__.update(self.__dict__, **fields)
        return changed


class ModelAdapter(Protocol):
    """Speaks one protocol. Give it to a model: `get_model("acme", "large", adapter=Acme())`.

    Retries, the timeout, the limiter, prices, fallback and prompted tools are added around it. It
    may also have `recover(error) -> bool`, which is asked after a `ProviderError`. `True` means
    that it will now leave out what the server refused, and the request is sent again at once.
    """

    async def send(self, request: ModelRequest, reply: ReplyWriter) -> None:
        """Write the model's reply, up to `reply.finish(...)`, or raise `ProviderError`."""


@dataclass(frozen=True)
class Endpoint:
    """A Chat Completions server that a `cyclops.providers` entry point has started.

    The entry point is named for the prefix, and is an `async (model_id) -> Endpoint`.
    """

    base_url: str
    api_key: str | None = field(repr=False)
    supports_tools: bool
    context_window: int
