"""LiteLLM's table of prices and capabilities, read without importing LiteLLM."""

import importlib.util
import json
import mmap
import re
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

_MAX_ROW_BYTES = 32_768
_OPENING = re.compile(rb"\s*:\s*(?=\{)")


def find_row(provider: str, model_id: str) -> dict[str, Any]:
    """A model's row, or an empty one. Do not change it: it is shared."""
    family = "ollama" if provider == "ollama_chat" else provider
    if family and (row := _row(f"{family}/{model_id}")):
        return row
    row = _row(model_id)
    return row if row.get("litellm_provider", "").startswith(family) else {}


@lru_cache(maxsize=1024)
def _row(key: str) -> dict[str, Any]:
    path = _table_path()
    if path is None:
        return {}
    # Searching for the one row takes a tenth of the time and memory of parsing all 5 MB.
    name = json.dumps(key).encode()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as table:
        start = 0
        while (start := table.find(name, start) + 1) > 0:
            if opening := _OPENING.match(table[start + len(name) - 1 : start + _MAX_ROW_BYTES]):
                text = opening.string[opening.end() :].decode(errors="ignore")
                row: dict[str, Any] = json.JSONDecoder().raw_decode(text)[0]
                if "alias_of" in row:
                    return _row(row["alias_of"])
                if "litellm_provider" in row:
                    return row
    return {}


@cache
def _table_path() -> Path | None:
    spec = importlib.util.find_spec("litellm")
    if spec is None or spec.origin is None:
        return None
    path = Path(spec.origin).with_name("model_prices_and_context_window_backup.json")
    return path if path.exists() else None
