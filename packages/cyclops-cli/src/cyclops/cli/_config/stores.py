"""Opening the database that `--store` or `--memory` names."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from cyclops.cli._failures import UsageError

if TYPE_CHECKING:
    from cyclops.memory import Store


def absolute_sqlite_url(url: str) -> str:
    """A URL that names the same database from any working directory."""
    scheme, found, path = url.strip().partition("sqlite:///")
    if scheme or not found or path in ("", ":memory:"):
        return url
    return f"sqlite:///{Path(path).expanduser().absolute()}"


def open_named_store(url: str | None, *, create: bool = False, option: str = "--store") -> "Store":
    """Open the store, or the default one. A named SQLite file must exist unless `create` is set."""
    from platformdirs import user_data_path

    from cyclops.memory import open_store

    if not url:
        default = user_data_path("cyclops", appauthor=False) / "sessions.db"
        return open_store(f"sqlite:///{default}")
    url = absolute_sqlite_url(url)
    named = re.fullmatch("sqlite:///(/.*)", url)
    if named and not create and not Path(named[1]).exists():
        raise UsageError(f"There is no store at {named[1]}. Check {option}.")
    return open_store(url)
