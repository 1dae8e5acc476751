"""What a request costs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from cyclops.core._data.model import Model, ModelCost
from cyclops.core._data.model_table import find_row
from cyclops.core._data.usage import Cost

Tokens = Mapping[str, int]  # By the names of the fields of `Usage`.
Row = Mapping[str, Any]

_PRICE_KEYS = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cache_read": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
}
_SHORTEST_LONG_PROMPT = 32_000  # Long prompts cost more on some models, from this length or later.
_SERVICE_TIERS = ("priority", "flex", "ultrafast")


@dataclass
class Billing:
    """What decides a request's price besides its token counts."""

    searches: int = 0
    """How often the provider's own web search ran."""
    fees: float | None = 0
    """US dollars for the provider's other tools. `None` makes the whole cost unknown."""
    hour_long_cache_writes: int = 0
    """How many of the tokens written to the cache are kept for an hour, at a higher price."""
    media_tokens: dict[tuple[str, str], int] = field(default_factory=dict)
    """How many of the tokens were not text: `{("output", "image"): 1290}`."""
    tokens_by_model: Sequence[tuple[str, Tokens]] = ()
    """Where several model calls served the request, the model's id and the tokens of each."""
    service_tier: str | None = None
    factor: float = 1
    """What the table's token prices are multiplied by, as for a fast mode."""
    reported_cost: float | None = None
    """US dollars, where the provider says what the request cost. It wins over all the rest."""


def standard_price(row: Row) -> ModelCost | None:
    rates = {kind: row[key] * 1e6 for kind, key in _PRICE_KEYS.items() if row.get(key) is not None}
    return ModelCost(**rates) if "input" in rates and "output" in rates else None


def cost_of(model: Model, tokens: Tokens, billing: Billing) -> Cost | None:
    """The request's cost, or `None` if the price of any part is unknown."""
    cost = _computed_cost(model, tokens, billing)
    if (reported := billing.reported_cost) is None:
        return cost
    if not (cost and cost.total):
        return Cost(total=reported)
    shares = {kind: part * reported / cost.total for kind, part in cost}
    return Cost(**shares | {"total": reported})


def _computed_cost(model: Model, tokens: Tokens, billing: Billing) -> Cost | None:
    fees = _fees(model, billing)
    if model.cost is None or fees is None:
        return None
    dollars = dict.fromkeys(tokens, 0.0)
    for model_id, counts in billing.tokens_by_model or [(model.id, tokens)]:
        if (rates := _rates(model, model_id, counts, billing)) is None:
            return None
        for kind, count in counts.items():
            dollars[kind] += count * rates[kind]
    if billing.hour_long_cache_writes and rates:
        extra = 2 * rates["input"] - rates["cache_write"]
        dollars["cache_write"] += billing.hour_long_cache_writes * extra
    for (kind, medium), count in billing.media_tokens.items():
        if rates and (rate := rates.get(f"{kind} {medium}")) is not None:
            dollars[kind] += count * (rate - rates[kind])
    return Cost(**dollars, total=sum(dollars.values()) + fees)


def _fees(model: Model, billing: Billing) -> float | None:
    if billing.fees is None or not billing.searches:
        return billing.fees
    price = model.cost.search if model.cost else None
    if price is None:
        listed = model.capabilities.get("search_context_cost_per_query") or {}
        price = listed.get("search_context_size_medium")
    return None if price is None else billing.fees + billing.searches * price


def _rates(
    model: Model, model_id: str, tokens: Tokens, billing: Billing
) -> dict[str, float] | None:
    """US dollars for a token of each kind, and for those of a medium: `"output image"`."""
    if model_id == model.id and model.cost != _listed_price(model.provider, model.id):
        own = vars(model.cost)  # The user's own price has no tiers.
        return {kind: own["input" if own[kind] is None else kind] / 1e6 for kind in _PRICE_KEYS}
    through_litellm = model.transport == "litellm"
    row, uplift = _row_at(model.provider, model_id, model.base_url or "", through_litellm)
    tier = f"_{billing.service_tier}" if billing.service_tier in _SERVICE_TIERS else ""
    if not (f"input_cost_per_token{tier}" in row and "output_cost_per_token" in row):
        return None
    length = _long_prompt_suffix(row, sum(tokens.values()) - tokens["output"])
    keys = _PRICE_KEYS
    if billing.media_tokens:
        keys = keys | {" ".join(pair): _media_key(*pair) for pair in billing.media_tokens}
    # Where the table lacks a tier's price for one kind of token, it changes as the input's does.
    tier_ratio = row[f"input_cost_per_token{tier}"] / (row["input_cost_per_token"] or 1)
    rates = {}
    for kind, key in keys.items():
        if (standard := row.get(key + length, row.get(key))) is not None:
            rate = row.get(key + length + tier, standard * tier_ratio) if tier else standard
            rates[kind] = rate * uplift * billing.factor
    return dict.fromkeys(_PRICE_KEYS, rates["input"]) | rates


def _media_key(kind: str, medium: str) -> str:
    return _PRICE_KEYS[kind].replace("_token", f"_{medium}_token")


def _long_prompt_suffix(row: Row, prompt_tokens: int) -> str:
    if prompt_tokens <= _SHORTEST_LONG_PROMPT:
        return ""
    lengths = re.findall(r"input_cost_per_token_above_(\d+)k_tokens\b", " ".join(row))
    passed = [int(length) for length in lengths if prompt_tokens > int(length) * 1000]
    return f"_above_{max(passed)}k_tokens" if passed else ""


@lru_cache(maxsize=256)
def _listed_price(provider: str, model_id: str) -> ModelCost | None:
    return standard_price(find_row(provider, model_id))


@lru_cache(maxsize=256)
def _row_at(provider: str, model_id: str, url: str, through_litellm: bool) -> tuple[Row, float]:
    """The model's prices at this address, and the factor by which its region costs more."""
    row = find_row(provider, model_id, through_litellm)
    if region := re.search(r"bedrock-[\w-]+\.([\w-]+)\.", url):
        return find_row(provider, f"{region[1]}/{model_id}") or row, 1
    if region := re.match(r"https://(\w+)\.api\.openai\.com", url):
        return row, row.get(f"regional_processing_uplift_multiplier_{region[1]}", 1)
    is_regional = re.search(r"/locations/(?!global/)", url)
    return row, row.get("regional_endpoint_uplift_multiplier", 1) if is_regional else 1
