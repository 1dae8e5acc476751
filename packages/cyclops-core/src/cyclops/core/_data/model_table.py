"""Prices and capabilities: core's own table, and LiteLLM's, which is read without importing it."""

import contextlib
import importlib.util
import json
import mmap
import re
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

OWN_TABLE = Path(__file__).with_name("model_table.tsv")

_MAX_ROW_BYTES = 32_768
_OPENING = re.compile(rb"\s*:\s*(?=\{)")


@lru_cache(maxsize=1024)
def find_row(provider: str, model_id: str, through_litellm: bool = False) -> dict[str, Any]:
    """A model's row, or an empty one. Do not change it: it is shared."""
    family = "ollama" if provider == "ollama_chat" else provider
    names = [model_id]
    if family == "bedrock":  # The name may follow an endpoint, a region or the start of an ARN.
        names.append(model_id.rpartition("/")[2])
    for look_up in (_litellm_row, _own_row) if through_litellm else (_own_row, _litellm_row):
        for name in names:
            if family and (row := look_up(f"{family}/{name}")):
                return row
            if (row := look_up(name)) and row["litellm_provider"].startswith(family):
                return row
    return {}


def _own_row(name: str) -> dict[str, Any]:
    with _mapped(OWN_TABLE) as table:
        if (start := table.find(f"\t{name}\t".encode(errors="replace"))) < 0:
            return {}
        line = table[start : table.find(b"\n", start)]
    row: dict[str, Any] = json.loads(line.rpartition(b"\t")[2])
    return row


def _litellm_row(key: str) -> dict[str, Any]:
    path = litellm_table()
    if path is None:
        return {}
    name = json.dumps(key).encode()
    with _mapped(path) as table:
        start = 0
        while (start := table.find(name, start) + 1) > 0:
            if opening := _OPENING.match(table[start + len(name) - 1 : start + _MAX_ROW_BYTES]):
                text = opening.string[opening.end() :].decode(errors="ignore")
                row: dict[str, Any] = json.JSONDecoder().raw_decode(text)[0]
                if "alias_of" in row:
                    return _litellm_row(row["alias_of"])
                if "litellm_provider" in row:
                    return row
    return {}


@contextlib.contextmanager
def _mapped(path: Path) -> Iterator[mmap.mmap]:
    """Map the file, since searching for one row takes a tenth of the cost of parsing them all."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as table:
        yield table


@cache
def litellm_table() -> Path | None:
    spec = importlib.util.find_spec("litellm")
    if spec is None or spec.origin is None:
        return None
    path = Path(spec.origin).with_name("model_prices_and_context_window_backup.json")
    return path if path.exists() else None
