"""A description of a model."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal

from pydantic import ConfigDict, Field, field_validator

from cyclops.core._data.model_table import find_row
from cyclops.core._data.secret_params import ModelParams, ServerUrl
from cyclops.toolkit._addons import Record, optional_field

Transport = Literal["auto", "direct", "litellm"]
ThinkingLevel = Literal["off", "minimal", "low", "medium", "high", "xhigh"]

CHAT_API = "openai-completions"
RESPONSES_API = "openai-responses"
MESSAGES_API = "anthropic-messages"
GEMINI_API = "google-generative-ai"
CONVERSE_API = "bedrock-converse-stream"


class ModelCost(Record):
    """US dollars per million tokens. Cached tokens with no price of their own cost `input`."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    search: float | None = optional_field(None)
    """US dollars for one search by the provider's own tool, where the table has no price."""


class Model(Record):
    """A model, where to reach it, and the key for that address. `get_model` fills one in.

    The key, the headers, the adapter and the router are in no repr and no dump. Nor are the
    secrets in `model_params`, such as `aws_secret_access_key`, or a password or key in `base_url`.
    """

    model_config = ConfigDict(hide_input_in_errors=True)

    id: str
    name: str = ""
    api: str = ""
    """The protocol, where it is not the provider's usual one: `openai-responses`, for example."""
    provider: str = ""
    base_url: ServerUrl | None = Field(default=None, repr=False)
    reasoning: bool = False
    input_types: list[str] = Field(default_factory=lambda: ["text"])
    cost: ModelCost | None = None
    context_window: int = Field(default=128_000, gt=0)
    max_tokens: int = Field(default=16_384, gt=0)
    headers: dict[str, str] | None = Field(default=None, repr=False, exclude=True)
    api_key: str | Callable[[], str | Awaitable[str | None] | None] | None = Field(
        default=None, repr=False, exclude=True
    )
    """A function is asked before each attempt, and an adapter gets the text that it returned."""
    model_params: ModelParams = Field(default={}, repr=False)
    """Added to each request as they are, so they are in the spelling of the protocol in use."""
    adapter: Any = Field(default=None, repr=False, exclude=True)
    """A `ModelAdapter` that sends this model's requests, in place of a built-in protocol."""
    transport: Transport = "auto"
    router: Any = Field(default=None, repr=False, exclude=True)

    @field_validator("adapter")
    @classmethod
    def _require_send(cls, adapter: Any) -> Any:
        if isinstance(adapter, type) or not (adapter is None or hasattr(adapter, "send")):
            raise ValueError("give an instance of a class with `async def send(request, reply)`")
        return adapter

    @property
    def capabilities(self) -> Mapping[str, Any]:
        """What the table of models says, such as `supports_vision`. Empty for an unknown model."""
        return find_row(self.provider, self.id, self.transport == "litellm")

    def __str__(self) -> str:
        return f"{self.provider}/{self.id}" if self.provider else self.id
