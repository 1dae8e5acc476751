"""State that a forked child must not use: it has its parent's objects, but not its threads."""

import atexit
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

T = TypeVar("T")

ProcessKey = tuple[int, int]

_fork_depth = 0


def process_key() -> ProcessKey:
    """A value that differs between a process and those forked from it.

    The process id catches a fork in native code, which runs no Python hooks. The depth catches a
    descendant that was given the id of an ancestor which has ended.
    """
    return os.getpid(), _fork_depth


class WeakRegistry(Generic[T]):
    """A weak set that one thread can iterate while others add to it, with no lock to inherit."""

    def __init__(self) -> None:
        self._references: set[weakref.ref[T]] = set()

    def add(self, item: T) -> None:
        self._references.add(weakref.ref(item, self._references.discard))

    def __iter__(self) -> Iterator[T]:
        items = [reference() for reference in self._references.copy()]
        return (item for item in items if item is not None)


class PerProcess(Generic[T]):
    """One value for each process, made at its first use there.

    A child never uses or frees its parent's value, whose finalisers would close connections and
    unregister sockets that the two processes share.
    """

    def __init__(self, create: Callable[[], T]) -> None:
        self._create = create
        self._values: dict[ProcessKey, T] = {}
        # One lock a process: a lock that was held during a fork is never released in the child.
        self._locks: dict[ProcessKey, threading.Lock] = {}
        _instances.add(self)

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


_instances: WeakRegistry[PerProcess[Any]] = WeakRegistry()
_inherited: list[object] = []


def _keep_inherited_values() -> None:
    key = process_key()
    for instance in _instances:
        _inherited.extend(value for owner, value in instance._values.copy().items() if owner != key)


def _after_fork_in_child() -> None:
    global _fork_depth
    _fork_depth += 1
    _keep_inherited_values()


@atexit.register
def _leak_inherited_values() -> None:
    """Leak the parent's values, since Python would otherwise free them when this child exits."""
    _keep_inherited_values()  # A fork in native code ran no hook.
    if _inherited:
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(_inherited))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
