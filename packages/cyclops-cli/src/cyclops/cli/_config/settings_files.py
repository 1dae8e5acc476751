"""The options' defaults, from the user's TOML file and from the project's."""

import contextlib
import difflib
import json
import math
import tomllib
from pathlib import Path
from typing import Any

from platformdirs import user_config_path

from cyclops.cli._failures import UsageError

_PROJECT_FILE = "cyclops.toml"
_MAX_BYTES = 64 * 1024
_TAINT_POLICIES = ("ask", "block", "track")
_TEXTS = ("model", "api_base", "system", "memory", "store", "workspace", "taint")
_LISTS = ("tools", "mcp", "allow_file", "readable", "check", "check_env")
_FLAGS = ("shell", "shell_network", "check_network", "unconfined_check")
_SMALLEST_WHOLE_NUMBERS = {"max_rounds": 0, "check_timeout": 1, "context_window": 1}
# `disposable` is left out, because it would turn approvals off in whatever folder is opened.
_NAMES = (*_TEXTS, *_LISTS, *_FLAGS, *_SMALLEST_WHOLE_NUMBERS, "max_cost")


def load_defaults() -> dict[str, Any]:
    """The defaults by parameter name. The project's file wins over the user's."""
    defaults: dict[str, Any] = {}
    user_file = user_config_path("cyclops", appauthor=False) / "config.toml"
    if user_file.is_file():
        defaults |= _parse(user_file, _read(user_file), workspace_base=Path.cwd())
    if project := _find_project_file():
        from cyclops.cli._config.trust import is_accepted

        # The file is read once, so that it cannot change between being accepted and being used.
        data, named = _read(project), {}
        # A mistake is reported only once the file is accepted.
        with contextlib.suppress(UsageError):
            named = _parse(project, data, workspace_base=project.parent)
        mcp_files = [Path(file) for file in named.get("mcp", ())]
        if is_accepted(project, data, mcp_files, named.get("check", ())):
            defaults |= _parse(project, data, workspace_base=project.parent)
    return defaults


def _find_project_file() -> Path | None:
    """Look in the current folder and, inside a repository, in its parents up to the root."""
    folders = [Path.cwd(), *Path.cwd().parents]
    depth = next((n for n, folder in enumerate(folders) if (folder / ".git").exists()), 0)
    return next(
        filter(Path.is_file, (folder / _PROJECT_FILE for folder in folders[: depth + 1])), None
    )


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def _parse(path: Path, data: bytes, workspace_base: Path) -> dict[str, Any]:
    if len(data) > _MAX_BYTES:
        raise UsageError(f"{path} is over the limit of {_MAX_BYTES // 1024} KiB.")
    try:
        table = tomllib.loads(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None
    defaults = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        try:
            if name not in _NAMES:
                raise ValueError(_advice_on_unknown(name, value))
            if name in defaults:
                raise ValueError("is given twice.")
            base = workspace_base if name == "workspace" else path.parent
            defaults[name] = _with_absolute_paths(name, _checked(name, value), base)
        except ValueError as error:
            raise UsageError(f"In {path}, {key!r} {error}") from None
    return defaults


def _advice_on_unknown(name: str, value: object) -> str:
    if isinstance(value, dict):
        return "is a table. Write the settings at the top, with no [heading]."
    if "key" in name.lower():
        return "is no setting. A key goes in its provider's variable, such as OPENAI_API_KEY."
    if name == "disposable":
        return "cannot be a default. Give --disposable along with the folder that it describes."
    (nearest,) = difflib.get_close_matches(name.lower(), _NAMES, n=1, cutoff=0)
    return f"is no setting. The nearest is {nearest.replace('_', '-')!r}."


def _checked(name: str, value: Any) -> Any:
    if name in _LISTS:
        texts = [value] if isinstance(value, str) else value
        if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
            raise ValueError('takes a text or a list of texts, such as ["a", "b"].')
        return ",".join(texts) if name == "tools" else texts
    if name in _FLAGS and not isinstance(value, bool):
        raise ValueError("takes true or false, without quotes.")
    if name in _TEXTS and not isinstance(value, str):
        raise ValueError("takes a text in quotes.")
    if name == "taint" and value not in _TAINT_POLICIES:
        (nearest,) = difflib.get_close_matches(value.lower(), _TAINT_POLICIES, n=1, cutoff=0)
        raise ValueError(f"takes ask, block or track. The nearest is {nearest!r}.")
    if name == "max_cost" and not (type(value) in (int, float) and 0 < value < math.inf):
        raise ValueError("takes US dollars above 0, without quotes, such as 0.50.")
    smallest = _SMALLEST_WHOLE_NUMBERS.get(name)
    if smallest is not None and not (type(value) is int and value >= smallest):
        raise ValueError(f"takes a whole number from {smallest}, without quotes.")
    return value


def _with_absolute_paths(name: str, value: Any, base: Path) -> Any:
    """Make a setting's paths absolute, so that they mean the same from any folder."""
    if name in ("mcp", "readable"):
        return [str(base / Path(file).expanduser()) for file in value]
    if name == "workspace":
        if not (folder := base / Path(value).expanduser()).is_dir():
            raise ValueError(f"names {folder}, which is not a folder.")
        return str(folder)
    if name in ("memory", "store") and value.startswith("sqlite:///"):
        file = value.removeprefix("sqlite:///")
        return value if file == ":memory:" else f"sqlite:///{base / Path(file).expanduser()}"
    return value
