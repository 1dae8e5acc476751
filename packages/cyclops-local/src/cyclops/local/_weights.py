"""From a model's name to a GGUF file on this machine."""

import os
import re
from pathlib import Path

from cyclops.core import ConfigurationError

_NAME_FORMS = "local/<owner>/<repo>, local/<owner>/<repo>/<file>.gguf or local/<path>.gguf"


def find_weights(model_id: str) -> Path:
    """Find or download the weights. An existing file wins over a repository of the same name."""
    parts = model_id.split("/")
    starts_with_repo = len(parts) >= 2 and all(
        re.fullmatch(r"\w[\w.-]*", part) for part in parts[:2]
    )
    if model_id.lower().endswith(".gguf"):
        # Path.expanduser would raise on a ~name that is no user's.
        path = Path(os.path.expanduser(model_id)).absolute()  # noqa: PTH111
        if path.is_file():
            return _require_gguf(path)
        if len(parts) > 2 and starts_with_repo and not Path(parts[0], parts[1]).is_dir():
            from cyclops.local._hub import fetch

            return fetch("/".join(parts[:2]), "/".join(parts[2:]))
        raise ConfigurationError(
            f"There is no file {path}. A relative path starts at the working directory; "
            "an absolute one is written local//models/name.gguf."
        )
    if len(parts) == 2 and starts_with_repo:
        from cyclops.local._hub import fetch

        return fetch(model_id, None)
    raise ConfigurationError(f"'local/{model_id}' names no model. Write {_NAME_FORMS}.")


def _require_gguf(path: Path) -> Path:
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise ConfigurationError(f"Cannot read {path}: {error.strerror}.") from None
    if magic != b"GGUF":
        raise ConfigurationError(
            f"{path} is not a GGUF file. It may be a web page or a Git LFS pointer: "
            "download it again."
        )
    return path
