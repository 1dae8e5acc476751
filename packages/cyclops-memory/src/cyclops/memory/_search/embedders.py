"""Turning text into vectors."""

import functools
import math
import os
import threading
from collections.abc import Awaitable, Callable, Sequence
from importlib.util import find_spec
from typing import Any

from cyclops.core import ConfigurationError
from cyclops.core._addons import (
    NO_KEY,
    borrows_openai_key,
    from_litellm_error,
    key_for_litellm,
    keys_in_env,
    load_litellm,
)
from cyclops.toolkit import ToolDefinitionError, maybe_await, run_in_thread
from cyclops.toolkit._addons import PerProcess, is_async

Embed = Callable[[str], Sequence[float] | Awaitable[Sequence[float]]]

EMBED_BATCH = 64
_MINI_LM = "Xenova/all-MiniLM-L6-v2"
_TIMEOUT_S = 60
_model_load_lock = PerProcess(threading.Lock)


class _BatchEmbedder:
    """An `Embed` that can also take many texts at once."""

    def __init__(
        self, model: str, embed_batch: Callable[[list[str]], Awaitable[list[list[float]]]]
    ) -> None:
        self.model = model
        self.embed_batch = embed_batch

    async def __call__(self, text: str) -> list[float]:
        return (await self.embed_batch([text]))[0]


def litellm_embedder(model: str, **options: Any) -> Callable[[str], Awaitable[list[float]]]:
    """Any of LiteLLM's embedding models. `options`, such as `api_key`, go to its `aembedding`."""

    async def embed_batch(texts: list[str]) -> list[list[float]]:
        litellm, arguments = await load_litellm(), {"timeout": _TIMEOUT_S} | options
        prefix = model.partition("/")[0] if "/" in model else "openai"
        is_elsewhere = not options.get("api_key") and key_for_litellm(
            prefix, options.get("api_base")
        )
        if is_elsewhere or borrows_openai_key(litellm, options | {"model": model}):
            arguments["api_key"] = NO_KEY
        try:
            response = await litellm.aembedding(model=model, input=texts, **arguments)
            return [row["embedding"] for row in sorted(response.data, key=lambda r: r["index"])]
        except Exception as caught:
            error = from_litellm_error(caught, _TIMEOUT_S)
        error.without_secrets(options.get("api_key"), *keys_in_env())
        raise error

    return _BatchEmbedder(model, embed_batch)


def local_embedder(model: str = _MINI_LM) -> Callable[[str], Awaitable[list[float]]]:
    """A model on this machine, downloaded at its first use. Any of fastembed's names works too."""
    if find_spec("fastembed") is None:
        raise ConfigurationError("local_embedder needs the extra cyclops-memory[embeddings].")

    def compute(texts: list[str]) -> list[list[float]]:
        with _model_load_lock.get():
            loaded = _load(model)
        return [vector.tolist() for vector in loaded.embed(texts)]

    return _BatchEmbedder(model, lambda texts: run_in_thread(lambda: compute(texts)))


@functools.cache
def _load(model: str) -> Any:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub.constants import HF_HUB_CACHE

    known = [entry["model"] for entry in TextEmbedding.list_supported_models()]
    if model == _MINI_LM and model not in known:
        TextEmbedding.add_custom_model(
            model, PoolingType.MEAN, normalization=True, sources=ModelSource(hf=model), dim=384
        )
    try:
        # fastembed's own default is a temporary folder, which a restart empties.
        return TextEmbedding(model, cache_dir=os.environ.get("FASTEMBED_CACHE_PATH", HF_HUB_CACHE))
    except (ValueError, OSError) as error:
        raise ConfigurationError(f"Cannot load the embedding model {model}: {error}") from error


def require_embedder(embed: Embed | None) -> None:
    if embed is not None and not callable(embed):
        raise ToolDefinitionError(
            "embed= takes a function, such as litellm_embedder(MODEL) or local_embedder()."
        )


def model_of(embed: Embed) -> str:
    """The model's name without its provider, since several may serve it. Empty for a function."""
    return embed.model.rpartition("/")[2] if isinstance(embed, _BatchEmbedder) else ""


async def embed_all(embed: Embed, texts: list[str]) -> list[list[float]]:
    vectors: list[Any]
    if isinstance(embed, _BatchEmbedder):
        vectors = await embed.embed_batch(texts)
    elif is_async(embed):
        vectors = [await maybe_await(embed(text)) for text in texts]
    else:
        vectors = [
            await maybe_await(await run_in_thread(functools.partial(embed, text))) for text in texts
        ]
    try:
        floats = [[float(value) for value in vector] for vector in vectors]
        if len(floats) == len(texts) and all(v and all(map(math.isfinite, v)) for v in floats):
            return floats
    except (TypeError, ValueError):
        pass
    raise ConfigurationError("embed must return one list of finite numbers for a text.")
