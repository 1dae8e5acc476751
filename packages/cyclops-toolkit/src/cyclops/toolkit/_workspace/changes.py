"""Learning from the kernel that a tree is unchanged, which is far quicker than walking it."""

import contextlib
import ctypes
import os
import weakref

# From inotify(7): modify, attrib, moved_from, moved_to, create, delete, delete_self and move_self.
_EVENTS = 0x2 | 0x4 | 0x40 | 0x80 | 0x100 | 0x200 | 0x400 | 0x800


class ChangeWatcher:
    """Linux only. Where it cannot be sure, it reports a change."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._fd = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._process = os.getpid()
        self._is_blind = self._fd < 0
        if not self._is_blind:
            weakref.finalize(self, os.close, self._fd)

    def watch(self, folder: str) -> None:
        """Call this before reading the folder, so that no change falls in between."""
        if self._is_blind:
            return
        # A file system with no device of its own, such as NFS, can change unseen by this kernel.
        has_device = os.major(os.stat(folder).st_dev) != 0  # noqa: PTH116
        if (
            not has_device
            or self._libc.inotify_add_watch(self._fd, os.fsencode(folder), _EVENTS) < 0
        ):
            self._is_blind = True

    def has_seen_changes(self) -> bool:
        """Since the last call."""
        if self._is_blind or self._process != os.getpid():
            return True
        has_events = False
        with contextlib.suppress(BlockingIOError):
            while os.read(self._fd, 2**16):
                has_events = True
        return has_events
