"""Models from Hugging Face. Once a model is in the cache, nothing here uses the network."""

import json
import re
from pathlib import Path

from filelock import FileLock
from huggingface_hub import (
    cached_assets_path,
    errors,
    hf_hub_download,
    list_repo_files,
    try_to_load_from_cache,
)

from cyclops.core import ConfigurationError, ProviderError
from cyclops.toolkit import CyclopsError
from cyclops.toolkit._errors import describe_error

_PREFERRED_QUANTIZATIONS = ("q4_k_m", "q4_k_s", "q4_0", "q5_k_m", "q6_k", "q8_0")
_SHARD = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$")
_CONVERTED_NAME = "q8_0-v1.gguf"  # A change to the conversion takes a new name.


def fetch(repo: str, file: str | None) -> Path:
    try:
        return _download_gguf(repo, file) if file else _from_repository(repo)
    except CyclopsError:
        raise
    except errors.GatedRepoError:
        raise ConfigurationError(
            f"{repo} is gated. Accept its terms on Hugging Face, and set HF_TOKEN."
        ) from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise ConfigurationError(
            f"Hugging Face has no model {repo}. Check the name; a private one needs HF_TOKEN."
        ) from None
    except errors.RemoteEntryNotFoundError:
        raise ConfigurationError(
            f"{repo} lacks {file or 'a file that it lists'}. Check the name on its Files page."
        ) from None
    except Exception as error:  # The hub's client lets its HTTP library's errors through.
        cause = describe_error(error).strip().splitlines()[0].rstrip(".")
        raise ProviderError(
            f"Cannot fetch {repo}: {cause}. The first use needs the network and free disk space."
        ) from error


def _from_repository(repo: str) -> Path:
    folder = cached_assets_path("cyclops", repo)
    converted, choice = folder / _CONVERTED_NAME, folder / "choice.txt"
    if converted.is_file():
        return converted
    with FileLock(folder / "lock"):
        if converted.is_file():  # Another process made it meanwhile.
            return converted
        if choice.is_file() and (chosen := choice.read_text("utf-8")):
            return _download_gguf(repo, chosen)
        files = list_repo_files(repo)
        if chosen := _choose_gguf(repo, files):
            path = _download_gguf(repo, chosen)
            choice.write_text(chosen, "utf-8")
            return path
        _convert(repo, files, converted)
        return converted


def _choose_gguf(repo: str, files: list[str]) -> str:
    models = sorted(
        name
        for name in files
        if name.lower().endswith(".gguf")
        and "mmproj" not in name.lower()
        and ((shard := _SHARD.search(name)) is None or int(shard[1]) == 1)
    )
    preferred = [
        name for kind in _PREFERRED_QUANTIZATIONS for name in models if kind in name.lower()
    ]
    if len(models) > 1 and not preferred:
        raise ConfigurationError(
            f"{repo} has several GGUF files. Name one, as in local/{repo}/{models[0]}."
        )
    return next(iter(preferred or models), "")


def _download_gguf(repo: str, file: str) -> Path:
    """llama.cpp is given the first part of a split model, and finds the rest beside it."""
    names = [file]
    if shard := _SHARD.search(file):
        stem, count = file[: shard.start()], int(shard[2])
        names = [f"{stem}-{part:05}-of-{count:05}.gguf" for part in range(1, count + 1)] or names
    paths = [_download(repo, name) for name in names]
    return paths[0]


def _download(repo: str, file: str) -> Path:
    cached = try_to_load_from_cache(repo, file)
    return Path(cached if isinstance(cached, str) else hf_hub_download(repo, file))


def _convert(repo: str, files: list[str], target: Path) -> None:
    from cyclops.local import _smollm

    def download_json(name: str) -> _smollm.Json:
        value: _smollm.Json = json.loads(_download(repo, name).read_bytes())
        return value

    # The small files decide, so that no weights are downloaded only to be refused.
    if not (
        {"config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"} <= {*files}
        and _smollm.supports_config(config := download_json("config.json"))
        and _smollm.supports_tokenizer(tokenizer := download_json("tokenizer.json"))
    ):
        raise ConfigurationError(
            f"{repo} has no GGUF file, and only SmolLM2's safetensors can be converted. "
            "Use a GGUF of this model: local/<owner>/<repo>/<file>.gguf."
        )
    template = download_json("tokenizer_config.json").get("chat_template")
    if not template and "chat_template.jinja" in files:
        template = _download(repo, "chat_template.jinja").read_text("utf-8")
    if not isinstance(template, str):
        raise ConfigurationError(f"{repo} has no chat template. Use its Instruct version.")
    weights, partial = _download(repo, "model.safetensors"), target.with_suffix(".partial")
    try:
        _smollm.convert(weights, config, tokenizer, template, partial)
        partial.replace(target)
    except (ValueError, KeyError) as error:
        raise ProviderError(
            f"Cannot convert {weights}: {describe_error(error)}. Use a GGUF of this model."
        ) from error
    finally:
        partial.unlink(missing_ok=True)
