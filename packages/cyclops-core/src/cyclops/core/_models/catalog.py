"""What is known about a model."""

from functools import lru_cache
from typing import Any

from cyclops.core._data.errors import ConfigurationError
from cyclops.core._data.model import MESSAGES_API, RESPONSES_API, Model
from cyclops.core._data.model_table import find_row
from cyclops.core._models.pricing import standard_price


def get_model(provider: str, model_id: str, **overrides: Any) -> Model:
    """Describe a model from the built-in table, offline. Any field of `Model` can be overridden.

    `get_model("openai", "my-model", base_url=url, cost=ModelCost(input=1, output=2))`
    """
    row = find_row(provider, model_id)
    provider = provider or row.get("litellm_provider", "").partition("-")[0]
    provider = provider.removesuffix("_converse")  # The table's name for most of Bedrock.
    api = MESSAGES_API if provider == "anthropic" else ""
    known: dict[str, Any] = {
        "id": model_id,
        "name": model_id,
        "api": RESPONSES_API if row.get("mode") == "responses" else api,
        "provider": provider,
        # A model that the table lacks may well reason, so a level that the user sets is sent.
        "reasoning": row.get("supports_reasoning", not row),
        "input_types": ["text", "image"] if row.get("supports_vision") else ["text"],
        "cost": standard_price(row),
        "context_window": row.get("max_input_tokens"),
        "max_tokens": row.get("max_output_tokens"),
    }
    return Model(**{key: value for key, value in known.items() if value is not None} | overrides)


def as_model(model: str | Model) -> Model:
    return model if isinstance(model, Model) else _parse(model)


@lru_cache(maxsize=256)
def _parse(text: str) -> Model:
    if not isinstance(text, str) or not text.strip("/ "):
        raise ConfigurationError(f"A model is named like 'openai/gpt-5.4-mini', not {text!r}.")
    provider, slash, model_id = text.strip().partition("/")
    return get_model(provider, model_id) if slash else get_model("", provider)
