"""The window that an Ollama server has given a model. It drops what is past it, with no error."""

import contextlib

from cyclops.core import Model
from cyclops.core._models.adapters.common.http import bearer, headers_for, request_json

_USUAL_URL = "http://localhost:11434"


async def window_of_ollama(model: Model, timeout: float | None) -> int:
    """The model's own window, where the server does not say: a hosted one, for example."""
    headers = headers_for(model, bearer(model))
    chosen = model.model_params.get("num_ctx")
    if chosen and model.transport == "litellm":  # The `/v1` routes ignore it.
        return int(chosen)
    root = (model.base_url or _USUAL_URL).removesuffix("/v1")

    async def loaded_window() -> int | None:
        loaded = await request_json(f"{root}/api/ps", None, headers, timeout)
        with contextlib.suppress(LookupError, TypeError, ValueError):
            for each in loaded["models"]:
                if each["name"].lower() in (model.id.lower(), f"{model.id.lower()}:latest"):
                    return int(each["context_length"])
        return None

    if (window := await loaded_window()) is None:
        # The window is set when the model is loaded, which a request with no prompt does.
        load = {"model": model.id, "stream": False}
        await request_json(f"{root}/api/generate", load, headers, timeout)
        window = await loaded_window()
    return window or model.context_window
