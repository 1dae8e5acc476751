"""Finding the programs that Cyclops itself runs beside a workspace."""

import os
import shutil
from pathlib import Path


def find_program(name: str, root: Path) -> str | None:
    """Passes over the folders of PATH inside `root`, such as .venv/bin, which a model can write."""
    for folder in os.get_exec_path():
        found = shutil.which(name, path=folder) if Path(folder).is_absolute() else None
        if found and not any(Path(path).resolve().is_relative_to(root) for path in (folder, found)):
            return found
    return None
