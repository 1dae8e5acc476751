"""Any Python value as JSON data."""

import dataclasses
import json
from collections import UserString
from collections.abc import Mapping, Sequence, Set, ValuesView
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

_MAX_DEPTH = 100
_encode_strictly = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


def to_plain(value: Any) -> Any:
    """Any value as JSON data. Only the parts that have no JSON form become their `str()`."""
    if isinstance(value, str):
        return clean_text(value)
    try:
        return to_jsonable_python(value, fallback=_as_builtin)
    except Exception:  # Such as a cycle, bytes that are not text, or a `__str__` that raises.
        return _FallbackConverter().convert(value, 0)


def to_json_text(plain: Any) -> str:
    """JSON has no NaN and no infinity, so they are written as text."""
    try:
        return _encode_strictly(plain)
    except ValueError:
        return json.dumps(json.loads(json.dumps(plain), parse_constant=str), ensure_ascii=False)


def clean_text(text: str) -> str:
    """Text that UTF-8 can hold: surrogate pairs are joined and lone halves replaced."""
    return (
        text
        if text.isascii()
        else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    )


def _as_builtin(value: Any) -> Any:
    """Convert a type that pydantic does not know, since `str()` would cut an array or a table."""
    kind = type(value)
    if kind.__module__.partition(".")[0] == "pandas":
        if hasattr(kind, "columns"):
            return value.to_dict("split")
        if hasattr(kind, "to_frame") and hasattr(kind, "to_dict"):
            return {"index": value.index.tolist(), "data": value.tolist()}
    if hasattr(kind, "tolist"):  # NumPy's arrays and scalars, tensors, `array.array`.
        if getattr(getattr(value, "dtype", None), "kind", "") in ("M", "m"):
            # `tolist()` would give times in nanoseconds as bare integers.
            return list(value) if value.ndim else str(value)
        if type(listed := value.tolist()) is not kind:
            return listed
    members = _members_of(value)
    return str(value) if members is None else members


def _members_of(value: Any) -> dict[Any, Any] | list[Any] | None:
    """What a container of any class holds. `None` for any other value."""
    kind = type(value)
    if isinstance(value, SimpleNamespace):
        return vars(value)
    # A database's row has a mapping's methods. So has a table, which has a better form of its own.
    is_row = hasattr(kind, "keys") and hasattr(kind, "__getitem__") and not hasattr(kind, "to_dict")
    if is_row or isinstance(value, Mapping):
        return dict(value)
    is_text_or_range = isinstance(value, bytes | bytearray | UserString | range)
    is_collection = isinstance(value, Sequence | ValuesView | Set) and not is_text_or_range
    return list(value) if is_collection else None


class _FallbackConverter:
    """Converts each part separately, so that one bad part does not spoil the rest. It is slow."""

    def __init__(self) -> None:
        # The containers around the current value, and those that were found to lead to a cycle.
        self._entered: dict[int, object] = {}
        self._cycles = 0

    def convert(self, value: Any, depth: int) -> Any:
        if id(value) in self._entered:
            self._cycles += 1
            return "[circular reference]"
        if depth > _MAX_DEPTH:
            return "[nested too deeply]"
        try:
            parts = _parts_of(value)
        except Exception:
            return f"[{type(value).__name__} that cannot be shown]"
        if not isinstance(parts, dict | list):
            return parts
        self._entered[id(value)], cycles_before, depth = value, self._cycles, depth + 1
        if isinstance(parts, list):
            parts = [self.convert(item, depth) for item in parts]
        else:
            parts = {str(self.convert(k, depth)): self.convert(v, depth) for k, v in parts.items()}
        # A member of a cycle is written only once: a graph has too many paths to write them all.
        if self._cycles == cycles_before:
            del self._entered[id(value)]
        return parts


def _parts_of(value: Any) -> Any:
    """A container as a dict or a list of its unconverted parts. Anything else as JSON data."""
    if isinstance(value, str):
        return clean_text(value)
    if isinstance(value, BaseModel):
        return value.model_dump(by_alias=True, warnings=False)  # It leaves out excluded fields.
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if (members := _members_of(value)) is not None:
        return members
    try:
        return to_jsonable_python(value, fallback=_as_builtin)
    except (ValueError, TypeError):  # Pydantic takes pandas's NaT for a datetime, and fails.
        builtin = _as_builtin(value)
        return clean_text(builtin) if isinstance(builtin, str) else builtin
