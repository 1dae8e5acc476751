"""Importing the user's own code, and showing how it failed."""

import importlib
import logging
import sys
import traceback
from pathlib import Path
from typing import Any

from cyclops.cli._failures import UsageError
from cyclops.cli._terminal import output


class TracebacksToStderr(logging.Handler):
    """Prints the traceback of an unexpected error, whose text clients are never sent."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING and record.exc_text:
            output.note_lines(record.exc_text.splitlines())
        # This record comes from another library.
        elif record.levelno >= logging.ERROR and record.exc_info:
            output.note_lines("".join(traceback.format_exception(*record.exc_info)).splitlines())


def import_attribute(name: str, what: str, example: str) -> Any:
    module, _, attribute = name.partition(":")
    module = ".".join(Path(module.removesuffix(".py")).parts)  # A shell completes it as a path.
    if not (module and attribute) or module.startswith((".", "/")):
        raise UsageError(f"Name {what} as MODULE:ATTRIBUTE, such as {example}, not {name!r}.")
    sys.path.insert(0, str(Path.cwd()))
    try:
        loaded = importlib.import_module(module)
    except ImportError as error:
        raise UsageError(f"Cannot import {module}: {error}.") from error
    if not hasattr(loaded, attribute):
        raise UsageError(f"The module {module} has no attribute {attribute!r}.")
    return getattr(loaded, attribute)
