"""The files that a model has made."""

import itertools
import mimetypes
from pathlib import Path

from cyclops.cli._terminal.output import note
from cyclops.core import AgentResponse, FileContent

_SUFFIXES = {"audio/wav": ".wav", "audio/mp3": ".mp3"}  # `mimetypes` knows other names for these.


def save_files(response: AgentResponse) -> None:
    """Save each file in the current folder, and print its path."""
    for file in response.files:
        if not file.data:
            note(f"The provider keeps {file.name or 'a file'} as {file.url or file.file_id}")
            continue
        try:
            note(f"Saved {_write_new(file)}")
        except OSError as error:
            note(f"warning: Cannot save the model's file in the current folder: {error.strerror}.")


def _write_new(file: FileContent) -> Path:
    """Write under a new name, ignoring the model's, because a name like AGENTS.md has an effect."""
    mime_type = file.mime_type.partition(";")[0]
    suffix = _SUFFIXES.get(mime_type) or mimetypes.guess_extension(mime_type, False) or ".bin"
    paths = (Path.cwd() / f"cyclops-{number}{suffix}" for number in itertools.count(1))
    while True:
        path = next(paths)
        try:
            with path.open("xb") as opened:
                opened.write(file.read_bytes())
        except FileExistsError:
            continue
        return path
