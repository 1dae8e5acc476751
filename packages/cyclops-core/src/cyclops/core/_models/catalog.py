"""What is known about a model."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from cyclops.core._data.errors import ConfigurationError
from cyclops.core._data.model import MESSAGES_API, RESPONSES_API, Model, ModelCost
from cyclops.core._data.model_table import find_row
from cyclops.core._data.usage import Cost

_PRICE_KEYS = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cache_read": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
}


def get_model(provider: str, model_id: str, **overrides: Any) -> Model:
    """Describe a model from LiteLLM's table, offline. Any field of `Model` can be overridden.

    `get_model("openai", "my-model", base_url=url, cost=ModelCost(input=1, output=2))`
    """
    row = find_row(provider, model_id)
    provider = provider or row.get("litellm_provider", "").partition("-")[0]
    api = MESSAGES_API if provider == "anthropic" else ""
    known: dict[str, Any] = {
        "id": model_id,
        "name": model_id,
        "api": RESPONSES_API if row.get("mode") == "responses" else api,
        "provider": provider,
        # A model that the table lacks may well reason, so a level that the user sets is sent.
        "reasoning": row.get("supports_reasoning", not row),
        "input_types": ["text", "image"] if row.get("supports_vision") else ["text"],
        "cost": _price(row, ""),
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


def cost_of(model: Model, tokens: dict[str, int], hour_writes: int, fees: float) -> Cost | None:
    """The price of `tokens`, which are keyed like the fields of `ModelCost`, plus `fees`.

    `hour_writes` of the tokens written to the cache are kept for an hour, at twice the input price.
    """
    price = model.cost
    if price is None:
        return None
    prompt = sum(tokens.values()) - tokens["output"]
    if prompt > 32_000:  # Long prompts cost more on some models, from this length at the least.
        row = model.capabilities
        tiers = re.findall(r"input_cost_per_token_above_(\d+)k_tokens\b", " ".join(row))
        passed = [int(tier) for tier in tiers if prompt > int(tier) * 1000]
        if passed and price == _price(row, ""):
            price = _price(row, f"_above_{max(passed)}k_tokens") or price
    dollars = {}
    for kind, count in tokens.items():
        rate = getattr(price, kind)
        dollars[kind] = count * (price.input if rate is None else rate) / 1e6
    if hour_writes:
        short_rate = price.input if price.cache_write is None else price.cache_write
        dollars["cache_write"] += hour_writes * (2 * price.input - short_rate) / 1e6
    return Cost(**dollars, total=sum(dollars.values()) + fees)


def search_price(model: Model) -> float:
    """US dollars for one search by the provider's own tool."""
    prices = model.capabilities.get("search_context_cost_per_query") or {}
    return float(prices.get("search_context_size_medium", 0))


def _price(row: Mapping[str, Any], tier: str) -> ModelCost | None:
    rates = {kind: row.get(key + tier, row.get(key)) for kind, key in _PRICE_KEYS.items()}
    if rates["input"] is None or rates["output"] is None:
        return None
    return ModelCost(**{kind: rate * 1e6 for kind, rate in rates.items() if rate is not None})
