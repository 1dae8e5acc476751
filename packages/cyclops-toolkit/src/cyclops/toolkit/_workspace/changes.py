"""Learning from the kernel what changed in a tree, which is far quicker than walking it."""

import contextlib
import ctypes
import os
import struct
import weakref

# From inotify(7): modify, attrib, moved_from, moved_to, create, delete, delete_self and move_self.
_EVENTS = 0x2 | 0x4 | 0x40 | 0x80 | 0x100 | 0x200 | 0x400 | 0x800
_HEADER = struct.Struct("iIII")


class ChangeWatcher:
    """Watches folders with inotify, on Linux only. When it cannot be sure, it reports a change."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._fd = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._folders: dict[int, str] = {}
        self._process = os.getpid()
        self._may_miss_changes = self._fd < 0
        if not self._may_miss_changes:
            weakref.finalize(self, os.close, self._fd)

    def watch(self, folder: str) -> None:
        """Watch a folder. Call this before reading it, so that no change falls in between."""
        if self._may_miss_changes:
            return
        # A file system with no device of its own, such as NFS, can change unseen by this kernel.
        has_device = os.major(os.stat(folder).st_dev) != 0  # noqa: PTH116
        number = self._libc.inotify_add_watch(self._fd, os.fsencode(folder), _EVENTS)
        self._folders[number] = folder
        self._may_miss_changes = not has_device or (number < 0 and os.access(folder, os.R_OK))

    def changed_entries(self) -> set[tuple[str, str]] | None:
        """The folder and name of each entry that changed since the last call, or None if any may.

        The name is empty for a change to the folder itself.
        """
        if self._may_miss_changes or self._process != os.getpid():
            return None
        events = bytearray()
        with contextlib.suppress(BlockingIOError):
            while block := os.read(self._fd, 2**16):
                events += block
        changed, at = set[tuple[str, str]](), 0
        while at < len(events):
            number, _, _, length = _HEADER.unpack_from(events, at)
            at += _HEADER.size + length
            name = os.fsdecode(bytes(events[at - length : at]).rstrip(b"\0"))
            if number < 0:  # The queue has overflowed.
                return None
            changed.add((self._folders[number], name))
        return changed
