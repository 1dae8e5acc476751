"""Settling a call that a crash cut off, by asking the service what happened."""

import enum
from collections.abc import Callable
from typing import Any, Final

from cyclops.toolkit._context import ToolContext


class _NotDone(enum.Enum):
    NOT_DONE = enum.auto()


NOT_DONE: Final = _NotDone.NOT_DONE
"""What a `reconcile` function returns if the call had no effect, so that it can run."""

Reconcile = Callable[[dict[str, Any], ToolContext[Any]], Any]
