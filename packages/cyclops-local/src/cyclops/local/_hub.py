"""Models from Hugging Face. Once a model is in the cache, nothing here uses the network."""

import errno
import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout
from huggingface_hub import cached_assets_path, constants, errors, list_repo_files

from cyclops.core import ConfigurationError, ProviderError
from cyclops.local._download import ProgressBar, download, require_free_space
from cyclops.toolkit import CyclopsError
from cyclops.toolkit._addons import describe_error

if TYPE_CHECKING:
    from cyclops.local._convert import Checkpoint

_PREFERRED_QUANTIZATIONS = ("q4_k_m", "q4_k_s", "q4_0", "q5_k_m", "q6_k", "q8_0")
_SHARD = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$")
_CONVERTED_NAME = "q8_0-v1.gguf"  # A change to the conversion takes a new name.
_SINGLE_FILE, _SHARD_INDEX = "model.safetensors", "model.safetensors.index.json"
_STORAGE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)
_log = logging.getLogger("cyclops.local")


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
        raise ProviderError(_describe_failure(repo, error)) from error


def _describe_failure(repo: str, error: Exception) -> str:
    cause = describe_error(error).strip().splitlines()[0].rstrip(".")
    if isinstance(error, OSError) and error.errno in _STORAGE_ERRORS:
        return (
            f"Cannot save {repo} under {constants.HF_HOME}: {error.strerror}. Make room there, or "
            "set HF_HOME to a writable folder with room, and try again."
        )
    if constants.HF_HUB_OFFLINE:
        return f"{repo} is not on this machine, and HF_HUB_OFFLINE is set. Unset it for one run."
    return (
        f"Cannot download {repo} ({cause}). Its first use needs the network: connect and try "
        "again, or name a GGUF file that you have, as in local/~/models/name.gguf."
    )


@contextmanager
def _locked(repo: str, folder: Path) -> Iterator[None]:
    """Lock a repository's folder. The system releases the lock if this process dies."""
    lock = FileLock(folder / "lock")
    try:
        lock.acquire(timeout=1)
    except Timeout:
        _log.warning("Waiting for another program, which is preparing %s", repo)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _from_repository(repo: str) -> Path:
    folder = cached_assets_path("cyclops", repo)
    converted, choice = folder / _CONVERTED_NAME, folder / "choice.txt"
    if converted.is_file():
        return converted
    with _locked(repo, folder):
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
    """Download all parts of a model, and return the first, from which llama.cpp finds the rest."""
    names = [file]
    if shard := _SHARD.search(file):
        stem, count = file[: shard.start()], int(shard[2])
        names = [f"{stem}-{part:05}-of-{count:05}.gguf" for part in range(1, count + 1)] or names
    paths = [download(repo, name) for name in names]
    return paths[0]


def _convert(repo: str, files: list[str], target: Path) -> None:
    """Call with the repository's lock held. `target` appears only when it is whole."""
    from cyclops.local._convert import Conversion

    partial = target.with_suffix(".partial")
    partial.unlink(missing_ok=True)  # Left by a program that was interrupted.
    try:
        conversion = Conversion(_download_checkpoint(repo, files))
        require_free_space(target.parent, conversion.byte_count)
        with ProgressBar(desc=f"Converting {repo}", total=conversion.byte_count) as bar:
            conversion.write(partial, bar.update)
        partial.replace(target)
    except (ValueError, KeyError) as error:
        if isinstance(error, OSError):  # The hub's errors for a missing file are both.
            raise
        raise ProviderError(
            f"Cannot convert {repo}: {describe_error(error)}. If a file is damaged, delete it "
            f"from {constants.HF_HUB_CACHE} and try again. Otherwise use a GGUF of this model."
        ) from error
    finally:
        partial.unlink(missing_ok=True)


def _download_checkpoint(repo: str, files: list[str]) -> "Checkpoint":
    from cyclops.local._convert import Checkpoint
    from cyclops.local._families import FAMILIES, find_family

    def download_json(name: str) -> Any:
        return json.loads(download(repo, name).read_bytes())

    # The small files are checked first, so that no weights are downloaded only to be refused.
    if not (
        {"config.json", "tokenizer.json"} <= {*files}
        and {_SINGLE_FILE, _SHARD_INDEX} & {*files}
        and (family := find_family(config := download_json("config.json")))
        and family.matches_tokenizer(tokenizer := download_json("tokenizer.json"))
    ):
        raise ConfigurationError(
            f"{repo} has no GGUF file, and only the safetensors of these can be converted: "
            f"{', '.join(known.name for known in FAMILIES)}. "
            "Use a GGUF of this model: local/<owner>/<repo>/<file>.gguf."
        )
    template = None
    if "tokenizer_config.json" in files:
        template = download_json("tokenizer_config.json").get("chat_template")
    if not template and "chat_template.jinja" in files:
        template = download(repo, "chat_template.jinja").read_text("utf-8")
    if not isinstance(template, str):
        raise ConfigurationError(f"{repo} has no chat template. Use its Instruct version.")
    if family.own_template:
        template = Path(__file__).with_name(family.own_template).read_text("utf-8")
    names = [_SINGLE_FILE]
    if _SINGLE_FILE not in files:
        names = sorted(set(download_json(_SHARD_INDEX)["weight_map"].values()))
    shards = [download(repo, name) for name in names]
    return Checkpoint(
        family=family, config=config, tokenizer=tokenizer, template=template, shards=shards
    )
