"""Whether the user has accepted a project's settings file, which a stranger may have written."""

import asyncio
import contextlib
import hashlib
import json
import os
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from platformdirs import user_data_path

from cyclops.cli._failures import UsageError
from cyclops.cli._terminal.output import escape_unprintable, note

_WARNING = "Settings can run programs, and send your prompts and keys to any server."
_MAX_SHOWN_BYTES = 64 * 1024


def is_accepted(path: Path, data: bytes, mcp_files: Sequence[Path], checks: Sequence[str]) -> bool:
    """Ask the user to accept the file, unless it and the files that it names are unchanged."""
    programs = {file: _programs_of_servers(file, path.parent) for file in mcp_files}
    scripts = _in_project(_programs_of_checks(checks, path.parent), path.parent)
    fingerprints = {file: _fingerprint([file, *programs[file]]) for file in mcp_files}
    named = "".join([*fingerprints.values(), _fingerprint(scripts)])
    marker_file = _marker_file(os.fsencode(path) + b"\0" + data + named.encode())
    if not marker_file.exists():
        lines = [f"{path}, or a file that it names, is new or has changed:", *_quoted(data)]
        for file in mcp_files:
            lines += [f"{file}:", *_quoted(_start_of(file))]
        others = [*scripts, *(program for file in mcp_files for program in programs[file])]
        if not _ask(path, [*lines, *(f"It also uses {file}" for file in others)]):
            return False
        marker_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        marker_file.touch()
    for file, fingerprint in fingerprints.items():
        # A saved session names the MCP file by itself, so `resume` needs a record of its own.
        record, text = _marker_file(os.fsencode(file)), f"{fingerprint}\n{path.parent}"
        if not record.exists() or os.fsdecode(record.read_bytes()) != text:
            record.write_bytes(os.fsencode(text))
    return True


def require_unchanged(mcp_file: Path) -> None:
    """Raise if a project's settings named this file, and it is no longer as it was accepted."""
    if not (marker_file := _marker_file(os.fsencode(mcp_file))).exists():
        return
    accepted, _, project = os.fsdecode(marker_file.read_bytes()).partition("\n")
    if _fingerprint([mcp_file, *_programs_of_servers(mcp_file, Path(project))]) != accepted:
        raise UsageError(
            f"{mcp_file}, or a program that it names, has changed since you accepted it. Read it, "
            f"and then add --mcp {shlex.quote(str(mcp_file))}."
        )


async def allow_unconfined(project: Path, checks: Sequence[str], obstacle: str) -> None:
    """Ask once for each project and its checks. Raises unless the answer is yes."""
    from cyclops.cli._terminal.approval import can_ask, read_line

    marker_file = _marker_file(os.fsencode("\0".join(["unconfined", str(project), *checks])))
    if marker_file.exists():
        return
    problem = f"The check runs code that the model writes, and cannot be confined: {obstacle}."
    answer = ""
    if can_ask():
        with contextlib.suppress(EOFError):
            lines = [problem, *(escape_unprintable(f"  {check}") for check in checks)]
            answer = await read_line(lines, "Run it with your rights in this project? [y/N] ")
    if answer.strip().lower() not in ("y", "yes"):
        raise UsageError(f"{problem} To run it with your rights, add --unconfined-check.")
    marker_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    marker_file.touch()


def _ask(path: Path, lines: list[str]) -> bool:
    from cyclops.cli._terminal.approval import can_ask, read_line

    if not can_ask():
        note(f"Skipped {path}: you have not accepted it as it is. At a terminal, you are asked.")
        return False
    shown = [*map(escape_unprintable, lines), _WARNING]
    try:
        answer = asyncio.run(read_line(shown, "Use this file? [y/N] "))
    except EOFError:
        answer = ""
    if not (is_yes := answer.strip().lower() in ("y", "yes")):
        note(f"Skipped {path}.")
    return is_yes


def _programs_of_servers(mcp_file: Path, project: Path) -> list[Path]:
    from cyclops.mcp._addons import files_named_in
    from cyclops.toolkit import ToolDefinitionError

    try:
        return _in_project(files_named_in(mcp_file), project) if mcp_file.is_file() else []
    except ToolDefinitionError:  # Starting its servers will say what is wrong.
        return []


def _programs_of_checks(checks: Iterable[str], project: Path) -> Iterable[Path]:
    """Each check's program and shell scripts. Its other arguments are source, which may change."""
    for check in checks:
        with contextlib.suppress(ValueError):
            words = shlex.split(check)
            scripts = [word for word in words[1:] if word.endswith(".sh")]
            yield from (project / word for word in [*words[:1], *scripts])


def _in_project(files: Iterable[Path], project: Path) -> list[Path]:
    """Keep the project's own files. The system's programs are trusted, and change with updates."""
    paths = dict.fromkeys(Path(os.path.normpath(file)) for file in files)
    return [path for path in paths if path.is_relative_to(project) and os.path.isfile(path)]  # noqa: PTH113


def _fingerprint(files: Iterable[Path]) -> str:
    digests = []
    for path in files:
        digest = "unreadable"
        with contextlib.suppress(OSError):
            if path.is_file():
                with path.open("rb") as file:
                    digest = hashlib.file_digest(file, "sha256").hexdigest()
        digests.append(digest)
    return " ".join(digests)


def _start_of(path: Path) -> bytes:
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(_MAX_SHOWN_BYTES + 1)
    return b""


def _quoted(data: bytes) -> list[str]:
    text = data.decode(json.detect_encoding(data), "replace").replace("\r\n", "\n")
    lines = [f"  | {line}" for line in text.split("\n") if line.strip()]
    if len(data) > _MAX_SHOWN_BYTES:
        lines.append("  It goes on, past what can be shown here. Read the rest before you accept.")
    return lines


def _marker_file(key: bytes) -> Path:
    folder = user_data_path("cyclops", appauthor=False) / "accepted"
    return folder / hashlib.sha256(key).hexdigest()
