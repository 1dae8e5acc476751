"""What each generation of models is sent for a `thinking_level`."""

import re

from cyclops.core import Model, ModelRequest
from cyclops.core._models.adapters.common.generations import claude_generation, gemini_generation
from cyclops.core._models.adapters.common.types import Json

_CLAUDE_BUDGETS = {"minimal": 1024, "low": 1024, "medium": 2048, "high": 4096, "xhigh": 8192}
_GEMINI_BUDGETS = {"minimal": 512, "low": 1024, "medium": 4096, "high": 16384, "xhigh": 24576}
_LEAST_PRO_BUDGET = 128
_THINKS_UNASKED = re.compile(r"(^|[/.])(o\d|gpt-[5-9](?!.*chat)|gpt-oss|grok|gemini-[2-9])")


def reasoning_effort(model: Model, level: str | None) -> str | None:
    """The level nearest to the one asked for that the model supports. `None` for no thinking."""
    if level is None or level == "off" or not model.reasoning:
        return None
    row = model.capabilities
    if row.get("reasoning_effort_levels") == ["high"]:
        return "high"
    if level == "xhigh" and not row.get("supports_xhigh_reasoning_effort"):
        return "high"
    lacks_minimal = row.get("supports_minimal_reasoning_effort") is False
    if level == "minimal" and (lacks_minimal or model.provider == "groq"):
        level = "low"
    if level == "low" and row.get("supports_low_reasoning_effort") is False:
        return "medium"
    return level


def openai_effort(model: Model, level: str | None) -> str | None:
    """OpenAI's spelling. For `off` it has `none`, or the lowest level where there is no switch."""
    if level != "off":
        return reasoning_effort(model, level)
    row = model.capabilities
    has_switch = row.get("supports_none_reasoning_effort") or model.provider.startswith("ollama")
    if has_switch:
        return "none"
    # To any other model, a level would turn thinking on.
    if not (row.get("thinking_always_on") or _THINKS_UNASKED.search(model.id)):
        return None
    return reasoning_effort(
        model, "minimal" if row.get("supports_minimal_reasoning_effort") else "low"
    )


def claude_thinking(request: ModelRequest) -> Json:
    """The fields of a Messages request. Another vendor's model gets the oldest form, a budget."""
    model = request.model
    family, version = claude_generation(model.id)
    if request.thinking_level == "off" and model.reasoning:
        if family in ("fable", "mythos") or (family == "opus" and version >= (5, 5)):
            return {"output_config": {"effort": "low"}}  # These cannot be turned off.
        is_between_tools = family == "sonnet" and version >= (5, 5)
        return {"thinking": {"type": "between_tools" if is_between_tools else "disabled"}}
    level = request.thinking_level
    if level is None or level == "off" or not model.reasoning:
        return {}
    if version < (4, 6):
        budget = max((_CLAUDE_BUDGETS | (request.thinking_budgets or {}))[level], 1024)
        return {"thinking": {"type": "enabled", "budget_tokens": budget}}
    effort = {"minimal": "low", "xhigh": "xhigh" if version >= (4, 7) else "high"}.get(level, level)
    thinking = {"type": "adaptive", "display": "summarized"}
    return {"thinking": thinking, "output_config": {"effort": effort}}


def gemini_thinking(request: ModelRequest) -> Json:
    """A `thinkingConfig`: a budget before Gemini 3, and from then on a level with no off switch."""
    model = request.model
    level, version, is_pro = request.thinking_level, gemini_generation(model.id), "pro" in model.id
    if level is None or not model.reasoning or version < (2, 5):
        return {}
    if version < (3, 0):
        if level == "off":
            return {"thinkingBudget": _LEAST_PRO_BUDGET if is_pro else 0}
        budget = (_GEMINI_BUDGETS | (request.thinking_budgets or {}))[level]
        return {"thinkingBudget": budget, "includeThoughts": True}
    effort = reasoning_effort(model, "minimal" if level == "off" else level) or level
    if effort == "minimal" and (is_pro or version >= (3, 7)):
        effort = "low"
    shown = {} if level == "off" else {"includeThoughts": True}
    return {"thinkingLevel": effort.upper(), **shown}
