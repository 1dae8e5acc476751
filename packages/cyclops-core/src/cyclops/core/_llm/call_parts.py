"""Putting tool calls together from deltas, whichever of id and index a server leaves out."""

import json
import math
import os
from dataclasses import dataclass, field
from typing import Any

from cyclops.core._chat import Json
from cyclops.core._messages import ToolCallContent

CUT_OFF = (
    "The call was cut off by the output token limit and was not run. "
    "Send shorter arguments, or split the work over several calls."
)
_KNOWN_KEYS = frozenset({"id", "index", "type", "function"})
_MAX_DEPTH = 100


@dataclass(slots=True)
class CallParts:
    given_id: str
    index: Any
    id: str
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    opaque: Json = field(default_factory=dict)
    position: int = -1

    @property
    def is_whole(self) -> bool:
        # Asked on every delta where a server repeats the name, so most answers must be cheap.
        last = next(filter(None, map(str.rstrip, reversed(self.pieces))), "")
        return last.endswith("}") and _parse("".join(self.pieces))[1] is None

    def finished(self, names: dict[str, str], cut_off: bool) -> ToolCallContent:
        arguments, error = ({}, CUT_OFF) if cut_off else _parse("".join(self.pieces))
        google = self.opaque.get("extra_content")
        google = google.get("google") if isinstance(google, dict) else None
        return ToolCallContent(
            id=self.id,
            name=names.get(self.name, self.name) or "unnamed",
            arguments=arguments,
            error=error,
            provider_data=self.opaque or None,
            thought_signature=(google or {}).get("thought_signature"),
        )


class CallCollector:
    def __init__(self) -> None:
        self.calls: list[CallParts] = []

    def add(self, delta: Json) -> tuple[CallParts, str]:
        """The call that the delta belongs to, and the argument text that it added."""
        function = delta.get("function") or {}
        given_id, index = str(delta.get("id") or ""), delta.get("index")
        name, piece = function.get("name") or "", function.get("arguments")
        if not isinstance(piece, str):
            piece = "" if piece is None else json.dumps(piece)
        call = self._continued(given_id, index, name, piece)
        if call is None:
            is_free = given_id and all(other.id != given_id for other in self.calls)
            # Nine letters and digits is the one form that every provider accepts.
            call = CallParts(given_id, index, given_id if is_free else os.urandom(5).hex()[:9])
            self.calls.append(call)
        if name != call.name:  # Some servers repeat the name, others send it in pieces.
            call.name += name
        call.pieces.append(piece)
        call.opaque.update({k: v for k, v in delta.items() if v and k not in _KNOWN_KEYS})
        return call, piece

    def _continued(self, given_id: str, index: Any, name: str, piece: str) -> CallParts | None:
        at_index = [call for call in self.calls if index is None or call.index in (index, None)]
        same = [call for call in at_index if not given_id or call.given_id == given_id]
        if not same:
            # A few servers put a fresh id on every piece of one call.
            is_piece = at_index and piece and not name and not at_index[-1].is_whole
            return at_index[-1] if is_piece else None
        call = same[-1]
        if name and call.name and call.is_whole and (piece.strip() or not given_id):
            return None
        if name and call.name and name != call.name and not given_id and index is None:
            return None
        return call


def _parse(text: str) -> tuple[Json, str | None]:
    """Never repaired: a repair can turn half of the arguments into a call that looks valid."""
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
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
    return bool(level)


_decode = json.JSONDecoder(strict=False, parse_constant=_finite, parse_float=_finite).decode
