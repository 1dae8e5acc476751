"""Finding the programs that Cyclops itself runs beside a workspace."""

import os
import shutil
from pathlib import Path


def find_program(name: str, root: Path) -> str | None:
    """Find a program on PATH, but not inside `root`, where a model could have written it."""
    for folder in os.get_exec_path():
        found = shutil.which(name, path=folder) if Path(folder).is_absolute() else None
        if found and not any(Path(path).resolve().is_relative_to(root) for path in (folder, found)):
            return found
    return None
