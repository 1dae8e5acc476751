"""Whether the user has accepted a project's settings file, which a stranger may have written."""

import asyncio
import hashlib
import json
import os
from pathlib import Path

from platformdirs import user_data_path

from cyclops.cli._terminal.output import escape_unprintable, note

_WARNING = "Settings can run programs, and send your prompts and keys to any server."


def is_accepted(path: Path, data: bytes) -> bool:
    """Asks, unless these very bytes were accepted at this path before."""
    digest = hashlib.sha256(os.fsencode(path) + b"\0" + data).hexdigest()
    marker_file = user_data_path("cyclops", appauthor=False) / "accepted" / digest
    if marker_file.exists():
        return True

    from cyclops.cli._terminal.approval import can_ask, read_line

    if not can_ask():
        note(f"Skipped {path}: you have not accepted it as it is. At a terminal, you are asked.")
        return False
    text = data.decode(json.detect_encoding(data), "replace").replace("\r\n", "\n")
    lines = [f"{path} is new or has changed:"]
    lines += [f"  | {line}" for line in text.split("\n") if line.strip()]
    shown = [*map(escape_unprintable, lines), _WARNING]
    try:
        answer = asyncio.run(read_line(shown, "Use this file? [y/N] "))
    except EOFError:
        answer = ""
    if answer.strip().lower() not in ("y", "yes"):
        note(f"Skipped {path}.")
        return False
    marker_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    marker_file.touch()
    return True
