"""Counting the tokens, money and time of a run."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from cyclops.core._data.usage import NOTHING_SPENT, Spending, Usage


class Meter:
    """What a sub-agent uses also counts on the meter of its `parent`."""

    def __init__(self, parent: "Meter | None") -> None:
        self.spent, self._parent, self._last_read = NOTHING_SPENT, parent, time.monotonic()

    def add(self, usage: Usage) -> None:
        self.spent = self.spent.plus(usage)
        if self._parent is not None:
            self._parent.add(usage)

    def read(self) -> Spending:
        """What was spent, with the seconds brought up to now."""
        since, self._last_read = self._last_read, time.monotonic()
        self.spent = self.spent._replace(seconds=self.spent.seconds + self._last_read - since)
        return self.spent

    @contextmanager
    def paused(self) -> Iterator[None]:
        """The time inside this block does not count."""
        self.read()
        try:
            with self._parent.paused() if self._parent else nullcontext():
                yield
        finally:
            self._last_read = time.monotonic()
