"""A description of a model."""

from typing import Literal

from pydantic import ConfigDict, Field

from cyclops.toolkit._addons import Record

ThinkingLevel = Literal["off", "minimal", "low", "medium", "high", "xhigh"]

CHAT_API = "openai-completions"
RESPONSES_API = "openai-responses"
MESSAGES_API = "anthropic-messages"
GEMINI_API = "google-generative-ai"


class ModelCost(Record):
    """US dollars per million tokens. Cached tokens with no price of their own cost `input`."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None


class Model(Record):
    """A model and where to reach it. `get_model` fills one in."""

    model_config = ConfigDict(hide_input_in_errors=True)

    id: str
    name: str = ""
    api: str = ""
    provider: str = ""
    base_url: str | None = Field(default=None, repr=False)
    reasoning: bool = False
    input_types: list[str] = Field(default_factory=lambda: ["text"])
    cost: ModelCost | None = None
    context_window: int = Field(default=128_000, gt=0)
    max_tokens: int = Field(default=16_384, gt=0)
    headers: dict[str, str] | None = Field(default=None, repr=False, exclude=True)

    def __str__(self) -> str:
        return f"{self.provider}/{self.id}" if self.provider else self.id
