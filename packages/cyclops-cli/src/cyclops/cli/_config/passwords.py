"""The options that contain a password, and so are never saved or printed."""

import re

from cyclops.cli._config.options import Options

_PASSWORD = re.compile(r"://[^/]*:.*@|https?://[^/]*@|(?i:[?&][^=&]*(pass|key|token|secret|sig))")
_SECRET_WORD = re.compile(r"(pass|key|token|secret)\w*=", re.IGNORECASE)
_URL_OPTIONS = ("api_base", "memory")


def contains_password(url: str | None) -> bool:
    return bool(url and _PASSWORD.search(url))


def options_with_passwords(options: Options) -> list[str]:
    """The options that are neither saved nor printed."""
    names = [name for name in _URL_OPTIONS if contains_password(getattr(options, name))]
    if any(
        contains_password(command) or _SECRET_WORD.search(command)
        for command in options.check or ()
    ):
        names.append("check")
    return names


def password_hint(name: str) -> str:
    variable = f", or set CYCLOPS_{name.upper()}" if name != "check" else ""
    return (
        f"a password in --{name.replace('_', '-')}, which is never saved or printed. "
        f"Give that option again{variable}."
    )
