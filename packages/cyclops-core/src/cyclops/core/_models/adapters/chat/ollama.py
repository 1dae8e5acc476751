"""The context window that Ollama has given a model. Ollama silently drops what does not fit."""

import contextlib
from typing import Any

from cyclops.core import Model
from cyclops.core._models.adapters.common.http import bearer, headers_for, request_json

_USUAL_URL = "http://localhost:11434"


async def window_of_ollama(model: Model, timeout: float | None) -> int | None:
    """Ask the server. Returns `None` if it does not say, as a hosted one may not."""
    headers = headers_for(model, bearer(model))
    chosen = model.model_params.get("num_ctx")
    if chosen and model.transport == "litellm":  # The `/v1` routes ignore it.
        return int(chosen)
    root = (model.base_url or _USUAL_URL).removesuffix("/v1")

    loaded = await request_json(f"{root}/api/ps", None, headers, timeout)
    if isinstance(loaded, dict) and "models" in loaded and not _window_in(loaded, model):
        # The window is set when the model is loaded, which a request with no prompt does.
        load = {"model": model.id, "stream": False}
        await request_json(f"{root}/api/generate", load, headers, timeout)
        loaded = await request_json(f"{root}/api/ps", None, headers, timeout)
    return _window_in(loaded, model)


def _window_in(loaded: Any, model: Model) -> int | None:
    with contextlib.suppress(LookupError, TypeError, ValueError):
        for entry in loaded["models"]:
            if entry["name"].lower() in (model.id.lower(), f"{model.id.lower()}:latest"):
                return int(entry["context_length"])
    return None
