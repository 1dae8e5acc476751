"""What a model's name and generation say about the parameters that it takes."""

import re
from functools import lru_cache

from cyclops.core import Model, ModelRequest

Version = tuple[int, int]
DEFAULT_TEMPERATURE = 0.1
# An id or an ARN, which may follow the name of an endpoint and of a region.
BEDROCK_NAME = re.compile(r"(?:converse/|mantle/)?(?:[a-z]+(?:-[a-z]+)+-\d+/)?(arn:.+|[^/]+)")


def id_to_send(model: Model) -> str:
    if model.provider.startswith("bedrock") and (name := BEDROCK_NAME.fullmatch(model.id)):
        return model.id if model.transport == "litellm" else name[1]
    return model.id


def is_openai_address(url: str | None) -> bool:
    """Also that of a region, such as `eu.api.openai.com`."""
    return bool(re.match(r"https://(\w+\.)?api\.openai\.com(/|$)", url or ""))


def is_google_api_key(key: object) -> bool:
    """As opposed to an access token."""
    return isinstance(key, str) and key.startswith(("AIza", "AQ."))


@lru_cache(maxsize=256)
def claude_generation(model_id: str) -> tuple[str, Version]:
    """`("opus", (4, 7))` for `claude-opus-4-7`, with any cloud's prefix and date."""
    found = re.search(r"claude-([a-z]+)-(?:(\d\d?)(?!\d)(?:[-.](\d)(?!\d))?|preview)", model_id)
    return (found[1], (int(found[2] or 5), int(found[3] or 0))) if found else ("", (0, 0))


@lru_cache(maxsize=256)
def gemini_generation(model_id: str) -> Version:
    """A name with no number, such as `gemini-flash-latest`, stands for a current model."""
    if found := re.search(r"gemini-(\d+)(?:\.(\d+))?", model_id):
        return int(found[1]), int(found[2] or 0)
    return (2, 0) if "gemma" in model_id else (3, 7)


def is_openai_reasoner(model: Model) -> bool:
    if model.provider.startswith("bedrock"):
        return bool(re.search(r"openai\.gpt-[5-9]", model.id))
    return model.provider in ("openai", "azure") and bool(re.match(r"o\d|gpt-[5-9]", model.id))


def sends_temperature(request: ModelRequest, thinks: bool = False) -> bool:
    """The default is sent only where it is known to do no harm. Any other value is tried."""
    model, known = request.model, request.model.capabilities
    if request.temperature != DEFAULT_TEMPERATURE:
        return request.temperature is not None
    # A router would hide a refusal by asking another deployment.
    if model.router or known.get("supports_sampling_params") is False or (thinks and known):
        return False
    # Google advises against lowering the temperature from Gemini 3 on.
    is_gemini_3 = "gemini" in model.id and gemini_generation(model.id) >= (3, 0)
    return not (is_gemini_3 or is_openai_reasoner(model))
