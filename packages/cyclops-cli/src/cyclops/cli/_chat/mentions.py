"""`@path` and `!command`, which put a file or a command's output beside a prompt."""

import contextlib
import os
import re
import shutil
from collections.abc import Collection
from pathlib import Path

from cyclops.cli._failures import UsageError
from cyclops.cli._terminal.output import LiveLines, note
from cyclops.cli._terminal.prompt import read_attachment
from cyclops.core import FileContent
from cyclops.toolkit._addons import mask_credentials
from cyclops.toolkit._workspace.jail import Jail, WorkspaceEscapeError
from cyclops.toolkit._workspace.output import Output
from cyclops.toolkit._workspace.process import Command, run_command
from cyclops.toolkit._workspace.secret_files import SecretFiles

_MENTION = re.compile(r'(?<![^\s(])@(?:"([^"\n]+)"|(\S+))')
_MAX_OUTPUT_BYTES = 30_000


def mentioned_files(text: str, root: Path, allow_files: Collection[str]) -> list[FileContent]:
    """The files of the workspace that the text names. Any other @word is only text.

    Pasted text may have an @ too, so it opens only what the file tools would.
    """
    jail, files = Jail(root), dict[str, FileContent]()
    for quoted, word in _MENTION.findall(text):
        spellings = [quoted] if quoted else [word, word.rstrip(".,;:!?)")]
        name = next((name for name in spellings if os.path.isfile(root / name)), None)  # noqa: PTH113
        if name is None or name in files:
            continue
        with contextlib.suppress(WorkspaceEscapeError), jail.locate(name) as place:
            if kind := SecretFiles(jail, allow_files).kind_of(place):
                raise UsageError(f"@{name} is {kind}. To send it, use /file or --file.")
            if place.resolved.stat().st_size:
                files[name] = read_attachment(place.resolved).model_copy(update={"name": name})
    for name in files:
        note(f"Attached {name}")
    return list(files.values())


async def run_typed_command(line: str, folder: Path) -> FileContent:
    """Run a `!command` with the user's own rights and variables, and show its output live."""
    shell = [os.environ.get("SHELL") or shutil.which("sh") or "sh", "-c"]
    if os.name == "nt":
        shell = [os.environ.get("COMSPEC", "cmd"), "/c"]
    output, shown = Output(_MAX_OUTPUT_BYTES), LiveLines(prefix="", max_lines=200)

    def read(data: bytes) -> None:
        output.feed(data)
        shown.add(data.decode(errors="replace"))

    try:
        status = await run_command(Command([*shell, line], os.environ), folder, None, read)
    except (OSError, ValueError) as error:
        raise UsageError(f"The command could not start: {error}.") from None
    finally:
        shown.end()
    note(f"Exit code {status}. The output goes with your next line.")
    text = mask_credentials(f"$ {line}\n{output.text.rstrip()}\n[exit code {status}]")
    return FileContent(text.replace("\0", "").encode(errors="replace"), "text/plain", "output.txt")
