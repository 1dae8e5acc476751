"""Reading a model's generation from its name. Each generation takes other parameters."""

import re
from functools import lru_cache

Version = tuple[int, int]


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
