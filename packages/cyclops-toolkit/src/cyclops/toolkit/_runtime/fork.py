"""State that a forked child must not use: it has its parent's objects, but not its threads."""

import os
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

ProcessKey = tuple[int, int]

_fork_depth = 0


def process_key() -> ProcessKey:
    """A value that differs between a process and those forked from it.

    The process id catches a fork in native code, which runs no Python hooks. The depth catches a
    descendant that was given the id of an ancestor which has ended.
    """
    return os.getpid(), _fork_depth


class PerProcess(Generic[T]):
    """One value for each process, made at its first use there.

    A child keeps its parent's value unused, since dropping it could close the parent's connections.
    """

    def __init__(self, create: Callable[[], T]) -> None:
        self._create = create
        self._values: dict[ProcessKey, T] = {}
        # One lock a process: a lock that was held during a fork is never released in the child.
        self._locks: dict[ProcessKey, threading.Lock] = {}

    def get(self) -> T:
        key = process_key()
        if key not in self._values:
            with self._locks.setdefault(key, threading.Lock()):
                if key not in self._values:
                    self._values[key] = self._create()
        return self._values[key]

    def existing(self) -> T | None:
        """This process's value, if it was made. Takes no lock, so a finaliser may call it."""
        return self._values.get(process_key())


def _count_fork() -> None:
    global _fork_depth
    _fork_depth += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_count_fork)
