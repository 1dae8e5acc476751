"""Reading the arguments of a tool call."""

import json
import math
from typing import Any

from cyclops.core._data.messages import Json

_MAX_DEPTH = 100


def parse_arguments(text: str) -> tuple[Json, str | None]:
    """The arguments, or why they are unusable. Repairing them could make half a call look whole."""
    if not text.strip():
        return {}, None
    try:
        value = _decode(text)
    except (ValueError, RecursionError) as error:
        return {}, f"The arguments are not valid JSON ({error}), so the tool was not run."
    if value is not None and not isinstance(value, dict):
        return {}, "The arguments must be a JSON object, so the tool was not run."
    if text.count("{") + text.count("[") > _MAX_DEPTH and _is_too_deep(value):
        return {}, f"The arguments are nested over {_MAX_DEPTH} deep, so the tool was not run."
    return value or {}, None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(_MAX_DEPTH):
        inner = (item.values() if isinstance(item, dict) else item for item in level)
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
    return bool(level)


_decode = json.JSONDecoder(strict=False, parse_constant=_finite, parse_float=_finite).decode
