"""The files of a workspace that hold credentials, which no model is shown."""

import contextlib
import os
import re
from collections.abc import Collection
from pathlib import PurePosixPath

from cyclops.toolkit._errors import ToolDefinitionError, ToolError
from cyclops.toolkit._workspace.folder import READ
from cyclops.toolkit._workspace.glob import glob_matcher
from cyclops.toolkit._workspace.ignore import SKIP_DIRS, is_ignored
from cyclops.toolkit._workspace.jail import CheckedPath, Jail
from cyclops.toolkit._workspace.text import marked_encoding
from cyclops.toolkit._workspace.tracked import TrackedFiles

# These count even where no .gitignore says so, as in a folder that is no repository.
_CREDENTIALS = re.compile(
    r"\.env(?!.*\.(example|sample|template|dist)$)(\..*)?"
    r"|\.(envrc|netrc|pgpass|pypirc|npmrc|git-credentials|aws|ssh|gnupg|kube)",
    re.IGNORECASE,
)
KEY_NAME = re.compile(r"id_(rsa|dsa|ecdsa|ed25519)(_sk)?|.*\.(p12|pfx|ppk|jks)", re.IGNORECASE)
# A header alone counts only at the start, because source code that parses keys has one too.
_KEY_HEADER = rb"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
_KEY = re.compile(
    rb"\A\W{0,8}%s|%s(?:\s|\\[rn]){1,80}[A-Za-z0-9+/]{32}" % (_KEY_HEADER, _KEY_HEADER)
)
_SNIFFED_BYTES = 64 * 1024


class SecretFiles:
    """Ignored dotfiles and private keys, except for those that match a glob in `allow_files`."""

    def __init__(self, jail: Jail, allow_files: Collection[str] = ()) -> None:
        if isinstance(allow_files, str):
            raise ToolDefinitionError(f"allow_files is a list of globs, such as [{allow_files!r}].")
        self._jail, self._allowed = jail, [glob_matcher(glob) for glob in allow_files]

    def refuse(self, place: CheckedPath) -> None:
        """Raise `ToolError` if the file is secret."""
        if kind := self.kind_of(place):
            raise ToolError(
                f"{place.given!r} is {kind}, so it is closed to you. Go on without it, or ask the "
                "user to allow it (allow_files, or --allow-file in the CLI)."
            )

    def includes(self, path: str) -> bool:
        try:
            with self._jail.locate(path) as place:
                return self.kind_of(place) is not None
        except ToolError:
            return True

    def kind_of(self, place: CheckedPath) -> str | None:
        """What makes the file secret, in words, if anything does."""
        if self.is_allowed(place.inside):
            return None
        if self.is_secret_at(place.inside):
            return "a dotfile that git does not track, and may hold credentials"
        return "a private key" if KEY_NAME.fullmatch(place.name) or _holds_key(place) else None

    def is_secret_at(self, path: str, tracked: TrackedFiles | None = None) -> bool:
        """Whether a file would be secret by this path from the root, whatever it holds."""
        parts = PurePosixPath(path).parts
        if self.is_allowed(path) or not any(part.startswith(".") for part in parts):
            return False
        # A virtual environment may be called .env too, and a library's source is no secret.
        is_dependency = any(part in SKIP_DIRS for part in parts[:-1])
        if not any(map(_CREDENTIALS.fullmatch, parts[-1:] if is_dependency else parts)):
            # Some file systems open .TOKEN as .token.
            spellings = {path, path.lower()}
            if is_dependency or not any(is_ignored(self._jail.root, text) for text in spellings):
                return False
        return not (tracked or TrackedFiles(self._jail.root)).has_file(path)

    def is_allowed(self, path: str) -> bool:
        return any(matches(path) for matches in self._allowed)


def _holds_key(place: CheckedPath) -> bool:
    if not place.resolved.is_file():
        return False
    with contextlib.suppress(OSError), os.fdopen(place.folder.open(place.name), "rb") as file:
        return is_key(file.read(_SNIFFED_BYTES) or b"")
    return False


def holds_key(path: str) -> bool:
    with contextlib.suppress(OSError), os.fdopen(os.open(path, READ), "rb", buffering=0) as file:
        return is_key(file.read(_SNIFFED_BYTES) or b"")
    return False


def is_key(data: bytes) -> bool:
    start = data[:_SNIFFED_BYTES]
    if (encoding := marked_encoding(start)) not in (None, "utf-8"):
        start = start.decode(encoding or "", "replace").encode()
    return b"PRIVATE KEY" in start and _KEY.search(start) is not None
